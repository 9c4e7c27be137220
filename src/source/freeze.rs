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
use crate::chart::read::FrozenRelease;
use crate::chart::{Chart, Rendering};
use crate::error::{Error, Problem};
use crate::manifest::bootstrap::Bootstrap;
use crate::manifest::{Input, Manifest, Stage, to_yaml};

const STAGING_PREFIX: &str = ".bootapply-unfinished-";
/// A variable or a chart's values may have put a secret into any object.
const PRIVATE: u32 = 0o600;
/// How much of a stage's name goes into a file's name.
const NAME_CHARACTERS: usize = 60;

struct File {
    name: String,
    content: String,
}

/// A chart as a frozen copy holds it.
pub(crate) struct FrozenChart {
    pub crds: Vec<Manifest>,
    pub install: Rendering,
    /// None if an upgrade has the same objects.
    pub upgrade: Option<Rendering>,
    /// The overlays whose result it has, by their position among those of the input's charts.
    pub overlays: Vec<usize>,
}

/// `charts` has an entry for each chart of the input.
pub(crate) fn write_frozen(input: &Input, charts: &[FrozenChart], directory: &Path) -> Result<(), Error> {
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
            fill_existing(directory, &files(input, charts)).map_err(unwritable)
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            create(directory, &files(input, charts)).map_err(unwritable)
        }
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
        let mut handle = OpenOptions::new().write(true).create_new(true).mode(PRIVATE).open(path)?;
        handle.write_all(file.content.as_bytes())?;
        handle.sync_all()?;
    }
    Ok(staging)
}

/// The bootstrap file comes first. It names all the others, so a directory that lacks one fails to load.
fn files(input: &Input, frozen_charts: &[FrozenChart]) -> Vec<File> {
    let only_stage = [Stage::new("main")];
    let stages = if input.stages.is_empty() { &only_stage[..] } else { &input.stages };
    let mut copy = FrozenCopy { stages, files: Vec::new(), sources: vec![Vec::new(); stages.len()] };
    let used: Vec<usize> = frozen_charts.iter().flat_map(|chart| chart.overlays.iter().copied()).collect();
    let plain = input.charts.as_ref().map_or_else(|| input.manifests.clone(), |charts| charts.others_of(input, &used));
    let plain: Vec<&Manifest> = plain.iter().map(AsRef::as_ref).collect();
    let mut rest = &plain[..];
    for (chart, frozen) in input.charts().iter().zip(frozen_charts) {
        let earlier;
        (earlier, rest) = rest.split_at(rest.partition_point(|manifest| manifest.batch < chart.batch));
        copy.add_plain(earlier);
        copy.add_chart(chart, frozen);
    }
    copy.add_plain(rest);

    // A blank file stops pruning, which a copy of an incomplete input must not do either.
    let FrozenCopy { mut files, mut sources, .. } = copy;
    if input.path_without_objects.is_some() {
        let name = "source-without-objects.yaml".to_owned();
        sources[0].push(json!({ "path": name }));
        files.push(File { name, content: String::new() });
    }
    let declared: Vec<_> = stages.iter().zip(sources).map(|(stage, own)| declaration(stage, stages, &own)).collect();
    let mut bootstrap = json!({ "apiVersion": Bootstrap::API_VERSION, "kind": Bootstrap::KIND, "stages": declared });
    if input.is_selection {
        bootstrap["selection"] = true.into();
    }
    files.insert(0, File { name: Bootstrap::FILE_NAME.to_owned(), content: to_yaml(&bootstrap) });
    files
}

struct FrozenCopy<'a> {
    stages: &'a [Stage],
    files: Vec<File>,
    /// The entries of each stage's `sources`.
    sources: Vec<Vec<Value>>,
}

impl FrozenCopy<'_> {
    fn add_plain(&mut self, manifests: &[&Manifest]) {
        for group in manifests.chunk_by(|a, b| (a.stage, a.has_variables) == (b.stage, b.has_variables)) {
            let Manifest { stage, has_variables, .. } = *group[0];
            let names = self.add_objects(stage, "", group);
            // In a stage, a `path` would order the hooks that an input without stages applies as plain objects.
            if group.iter().any(|manifest| manifest.hook.is_some() && manifest.timing().is_none()) {
                self.add_source(stage, json!({ "frozen": names }), has_variables);
            } else {
                names.iter().for_each(|name| self.add_source(stage, json!({ "path": name }), has_variables));
            }
        }
    }

    fn add_chart(&mut self, chart: &Chart, FrozenChart { crds, install, upgrade, .. }: &FrozenChart) {
        let mut source = json!({ "frozen": self.add_objects(chart.stage, "", &Vec::from_iter(crds.iter().chain(&install.manifests))) });
        if let Some(upgrade) = upgrade {
            source["upgrade"] = self.add_objects(chart.stage, "-upgrade", &Vec::from_iter(&upgrade.manifests)).into();
        }
        let release = FrozenRelease {
            release: chart.release.clone(),
            crds: crds.iter().map(FrozenRelease::name_in_crds).collect(),
            generated: install.generated.clone(),
            generated_in_upgrade: upgrade.iter().flat_map(|upgrade| upgrade.generated.clone()).collect(),
        };
        source["release"] = self.add_file(chart.stage, ".release", format!("{:#}\n", json!(release))).into();
        self.add_source(chart.stage, source, chart.has_variables);
    }

    /// Returns the name of the file, if there is any object for one.
    fn add_objects(&mut self, stage: usize, suffix: &str, manifests: &[&Manifest]) -> Vec<String> {
        let content = manifests.iter().map(|manifest| format!("---\n{}", manifest.yaml())).collect();
        if manifests.is_empty() { Vec::new() } else { vec![self.add_file(stage, &format!("{suffix}.yaml"), content)] }
    }

    fn add_file(&mut self, stage: usize, ending: &str, content: String) -> String {
        let name = format!("{:03}-{}{ending}", self.files.len() + 1, file_name_part(&self.stages[stage].name));
        self.files.push(File { name: name.clone(), content });
        name
    }

    fn add_source(&mut self, stage: usize, mut source: Value, has_variables: bool) {
        if !has_variables {
            source["variables"] = false.into();
        }
        self.sources[stage].push(source);
    }
}

fn declaration(stage: &Stage, all: &[Stage], sources: &[Value]) -> Value {
    let needs: Vec<_> = stage.needs.iter().map(|&needed| &all[needed].name).collect();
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
