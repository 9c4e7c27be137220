//! Finds the files that paths stand for.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::limits;
use crate::error::{Problem, Source};

#[derive(Default)]
pub(super) struct Found {
    pub files: Vec<PathBuf>,
    pub skipped: Vec<PathBuf>,
    /// Paths that were given and do not exist.
    pub missing: Vec<Problem>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

pub(super) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub(super) fn source_of(path: &Path) -> Source {
    if is_stdin(path) { Source::file("<stdin>") } else { Source::file(path.display()) }
}

impl Found {
    pub(super) fn add(&mut self, path: &Path) {
        if is_stdin(path) {
            return self.files.push(path.to_owned());
        }
        match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => self.walk(path),
            // A file that is named outright is read whatever its extension, and may be a pipe.
            Ok(_) => self.files.push(path.to_owned()),
            Err(_) if path.is_symlink() => self.problems.push(broken_link(path)),
            Err(_) if path.to_string_lossy().contains("://") => self.problems.push(
                Problem::new("a URL was given as a path, and URLs are not fetched")
                    .remedy("download it first, or pipe it in: curl -fsSL URL | bootapply apply -"),
            ),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.missing
                    .push(Problem::new("no such file or directory").remedy("check the path").at(&source_of(path)));
            }
            Err(error) => self.problems.push(unreadable(path, &error)),
        }
    }

    fn walk(&mut self, root: &Path) {
        let walk = WalkDir::new(root).follow_links(true).sort_by_file_name();
        let mut entries = walk.into_iter().filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path()));
        let first = self.files.len();
        while let Some(entry) = entries.next() {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {
                    if let Some(problem) = needs_rendering(entry.path()) {
                        self.problems.push(problem);
                        entries.skip_current_dir();
                    }
                }
                Ok(entry) => self.add_entry(entry),
                Err(error) => self.add_failure(&error, root),
            }
        }
        // By the whole path, as bootkube sorts: `a-b.yaml` comes before `a/b.yaml`.
        self.files[first..].sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    }

    fn add_entry(&mut self, entry: DirEntry) {
        let is_file = entry.file_type().is_file();
        let path = entry.into_path();
        if !has_manifest_extension(&path) {
            self.skipped.push(path);
        } else if is_file {
            if path.to_str().is_none() {
                let problem = Problem::new("the file's name is not UTF-8; it is read all the same");
                self.warnings.push(problem.remedy("rename it, so that messages can name it").at(&source_of(&path)));
            }
            self.files.push(path);
        } else {
            let problem = Problem::new("this is a pipe, socket or device, and reading it might never end");
            self.problems
                .push(problem.remedy("move it away, or give a pipe as a PATH of its own").at(&source_of(&path)));
        }
    }

    fn add_failure(&mut self, error: &walkdir::Error, root: &Path) {
        let path = error.path().unwrap_or(root);
        if error.depth() > 0 && path != root && is_hidden(path) {
            return;
        }
        self.problems.push(match (error.loop_ancestor(), error.io_error()) {
            (Some(ancestor), _) => Problem::new(format!("the link loops back to {}", ancestor.display()))
                .remedy("remove the link")
                .at(&source_of(path)),
            (None, Some(cause)) if !path.is_symlink() => unreadable(path, cause),
            // Even without a manifest's extension it may have led to a directory of them.
            (None, _) => broken_link(path),
        });
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn has_manifest_extension(path: &Path) -> bool {
    path.extension().is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// Applying the raw parts of a kustomization or chart would skip their patches and values.
fn needs_rendering(directory: &Path) -> Option<Problem> {
    let holds = |name: &str| {
        let path = directory.join(name);
        // Flux's Kustomization is a real object, and is often saved under the same name.
        path.is_file() && !read(&path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).lines().any(declares_flux_api))
    };
    let (what, command) = if ["kustomization.yaml", "kustomization.yml", "Kustomization"].into_iter().any(holds) {
        ("a kustomization", "kustomize build")
    } else if holds("Chart.yaml") {
        ("a Helm chart", "helm template --include-crds NAME")
    } else {
        return None;
    };
    let problem = Problem::new(format!("this directory is {what}, not plain manifests"));
    let remedy = format!("render it and pipe it in: {command} {} | bootapply apply -", directory.display());
    Some(problem.remedy(remedy).at(&source_of(directory)))
}

fn declares_flux_api(line: &str) -> bool {
    line.starts_with("apiVersion:") && line.contains(".fluxcd.io/")
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    let most = limits::FILE_BYTES as u64 + 1;
    let read = if is_stdin(path) {
        io::stdin().take(most).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| {
            bytes.reserve(file.metadata()?.len().min(most) as usize + 1);
            file.take(most).read_to_end(&mut bytes)
        })
    };
    match read {
        Ok(length) if length > limits::FILE_BYTES => Err(limits::file_too_large().at(&source_of(path))),
        Ok(_) => Ok(bytes),
        Err(error) => Err(unreadable(path, &error)),
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Problem {
    Problem::new(format!("cannot be read: {error}")).remedy("check its permissions").at(&source_of(path))
}

fn broken_link(path: &Path) -> Problem {
    let target = fs::read_link(path).unwrap_or_default();
    Problem::new(format!("the link to {} cannot be followed: it dangles, loops or is out of reach", target.display()))
        .remedy("mend or remove the link")
        .at(&source_of(path))
}
