//! Writes an input as plain files and a bootstrap file, which need no other program and no network.
//!
//! A partial copy would load as a smaller input, and `--prune` would then delete the missing objects. The files are
//! therefore written to a hidden directory, which no walk reads, and renamed into place once all are on the disk.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::file::source_of;
use crate::error::{Error, Problem};
use crate::json::Json;
use crate::kinds::SECRET;
use crate::manifest::bootstrap::Bootstrap;
use crate::manifest::{Input, Manifest, Stage, to_yaml};

const STAGING_PREFIX: &str = ".bootapply-unfinished-";
const PRIVATE: u32 = 0o600;
const ORDINARY: u32 = 0o644;
/// How much of a stage's name goes into a file's name.
const NAME_CHARACTERS: usize = 60;

struct File {
    name: String,
    content: String,
    mode: u32,
}

/// Writes the input into `directory`, which must be empty or absent. Loading that directory gives the same
/// objects and stages. It appears whole or not at all, and files with Secrets get mode 0600. This blocks.
///
/// # Errors
/// [`Error::Input`] when the directory has content or cannot be written. No file is left behind.
pub fn freeze(input: &Input, directory: impl AsRef<Path>) -> Result<(), Error> {
    let directory = directory.as_ref();
    let refuse =
        |cause: String, remedy: &str| Error::input(Problem::new(cause).remedy(remedy).at(&source_of(directory)));
    let unwritable = |error: io::Error| {
        refuse(format!("cannot be written: {error}"), "check the path, its permissions and the free space")
    };
    match fs::read_dir(directory) {
        Ok(mut entries) => {
            // A run that was killed leaves its staging directory behind.
            let is_staging = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with(STAGING_PREFIX);
            if !entries.all(|entry| entry.as_ref().is_ok_and(is_staging)) {
                return Err(refuse("the directory is not empty".to_owned(), "name a new directory, or empty this one"));
            }
            fill_existing(directory, &files(input)).map_err(unwritable)
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => create(directory, &files(input)).map_err(unwritable),
        Err(error) => Err(unwritable(error)),
    }
}

fn create(directory: &Path, files: &[File]) -> io::Result<()> {
    let directory = std::path::absolute(directory)?;
    let parent = directory.parent().unwrap_or(&directory);
    fs::create_dir_all(parent)?;
    let mut staging = write_staging(parent, files)?;
    fs::rename(staging.path(), &directory)?;
    staging.disable_cleanup(true);
    Ok(())
}

/// A directory that exists may be a mount point, which no rename can replace, so the files are moved one by one.
fn fill_existing(directory: &Path, files: &[File]) -> io::Result<()> {
    let staging = write_staging(directory, files)?;
    for (moved, file) in files.iter().enumerate() {
        if let Err(error) = fs::rename(staging.path().join(&file.name), directory.join(&file.name)) {
            for file in files[..moved].iter().rev() {
                fs::remove_file(directory.join(&file.name))?;
            }
            return Err(error);
        }
    }
    Ok(())
}

fn write_staging(parent: &Path, files: &[File]) -> io::Result<TempDir> {
    let staging = TempDir::with_prefix_in(STAGING_PREFIX, parent)?;
    for file in files {
        let path = staging.path().join(&file.name);
        let mut handle = OpenOptions::new().write(true).create_new(true).mode(file.mode).open(path)?;
        handle.write_all(file.content.as_bytes())?;
        handle.sync_all()?;
    }
    Ok(staging)
}

/// The bootstrap file comes first. It names all the others, so a directory that lacks one fails to load.
fn files(input: &Input) -> Vec<File> {
    let only_stage = [Stage::new("main")];
    let stages = if input.stages.is_empty() { &only_stage[..] } else { &input.stages };
    let mut files = Vec::new();
    let mut names = vec![Vec::new(); stages.len()];
    let manifests: Vec<&Manifest> = input.manifests().collect();
    for group in manifests.chunk_by(|a, b| a.stage == b.stage && a.id.is(SECRET) == b.id.is(SECRET)) {
        let stage = group[0].stage;
        let (suffix, mode) = if group[0].id.is(SECRET) { ("-secrets", PRIVATE) } else { ("", ORDINARY) };
        let name = format!("{:03}-{}{suffix}.yaml", files.len() + 1, file_name_part(&stages[stage].name));
        let content = group.iter().map(|manifest| format!("---\n{}", document(manifest, input))).collect();
        names[stage].push(name.clone());
        files.push(File { name, content, mode });
    }
    // A blank file stops pruning, which a copy of an incomplete input must not do either.
    if input.path_without_objects.is_some() || input.unfinished_source.is_some() || input.is_selection {
        let name = if input.is_selection { "stages-left-out.yaml" } else { "source-without-objects.yaml" }.to_owned();
        names[0].push(name.clone());
        files.push(File { name, content: String::new(), mode: ORDINARY });
    }
    let declared: Vec<_> = stages.iter().zip(names).map(|(stage, names)| declaration(stage, stages, &names)).collect();
    let content =
        to_yaml(&json!({ "apiVersion": Bootstrap::API_VERSION, "kind": Bootstrap::KIND, "stages": declared }));
    files.insert(0, File { name: Bootstrap::FILE_NAME.to_owned(), content, mode: ORDINARY });
    files
}

/// Without stages, a Helm hook for upgrades is applied as a plain object. The frozen copy has a stage, which would leave
/// the hook out, and so prune it.
fn document(manifest: &Manifest, input: &Input) -> String {
    const HOOK: &str = "helm.sh/hook";
    let mut body = manifest.body();
    if input.stages.is_empty() && body.annotation(HOOK).is_some_and(|events| !events.to_lowercase().contains("install"))
    {
        body.remove_annotation(HOOK);
    }
    to_yaml(&body)
}

fn declaration(stage: &Stage, all: &[Stage], files: &[String]) -> Value {
    let needs: Vec<_> = stage.needs.iter().map(|&needed| &all[needed].name).collect();
    let sources: Vec<_> = files.iter().map(|name| json!({ "path": name })).collect();
    let mut declaration = json!({
        "name": stage.name,
        "needs": needs,
        "createNamespace": stage.create_namespace,
        "createOnly": stage.create_only,
        "wait": stage.wait,
        "sources": sources,
    });
    if let Some(namespace) = &stage.namespace {
        declaration["namespace"] = namespace.as_str().into();
    }
    declaration
}

/// A stage may have any name, such as one with a slash.
fn file_name_part(stage: &str) -> String {
    stage.chars().take(NAME_CHARACTERS).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect()
}
