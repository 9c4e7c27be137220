//! Finds the files that a path stands for.
//!
//! A walk follows links and takes each file with a manifest's extension, in path order. It leaves out hidden entries,
//! `--exclude` patterns, and what the input uses in another way. Whatever could hide a manifest, such as a dangling
//! link, is a problem: `--prune` would delete what the walk missed.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use walkdir::{DirEntry, WalkDir};

use super::file::{is_stdin, read_text, source_of, unreadable};
use crate::error::Problem;
use crate::manifest::Text;

const KUSTOMIZATION_FILES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

#[derive(Default)]
pub(super) struct Found {
    pub files: Vec<PathBuf>,
    pub skipped: Vec<PathBuf>,
    /// Set when the path does not exist.
    pub missing: Option<Problem>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

/// A directory or file, and what to leave out below it.
pub(super) struct Walk<'a> {
    pub path: &'a Path,
    /// What the patterns are relative to.
    pub root: &'a Path,
    pub exclusions: &'a Exclusions,
}

impl Walk<'_> {
    pub(super) fn find(&self) -> Found {
        let path = self.path;
        let mut found = Found::default();
        match fs::metadata(path) {
            _ if is_stdin(path) => found.files.push(path.to_owned()),
            Ok(metadata) if metadata.is_dir() => self.walk(&mut found),
            // A file that is named outright is read whatever its extension, and may be a pipe.
            Ok(_) => found.files.push(path.to_owned()),
            Err(_) if path.is_symlink() => found.problems.push(broken_link(path)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let problem = Problem::new("no such file or directory").remedy("check the path");
                found.missing = Some(problem.at(&source_of(path)));
            }
            Err(error) => found.problems.push(unreadable(path, &error)),
        }
        found
    }

    fn walk(&self, found: &mut Found) {
        let is_wanted =
            |entry: &DirEntry| entry.depth() == 0 || !self.leaves_out(entry.path(), entry.file_type().is_dir());
        let walk = WalkDir::new(self.path).follow_links(true).sort_by_file_name();
        let mut entries = walk.into_iter().filter_entry(is_wanted);
        while let Some(entry) = entries.next() {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {
                    if let Some(problem) = self.needs_rendering(entry.path()) {
                        found.problems.push(problem);
                        entries.skip_current_dir();
                    }
                }
                Ok(entry) => found.add_entry(entry),
                Err(error) if error.path().is_some_and(|path| path != self.path && self.leaves_out(path, false)) => {}
                Err(error) => found.add_failure(&error, self.path),
            }
        }
        // By the whole path, as bootkube sorts: `a-b.yaml` comes before `a/b.yaml`.
        found.files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    }

    pub(super) fn leaves_out(&self, path: &Path, is_directory: bool) -> bool {
        is_hidden(path)
            || self.exclusions.matches(self.root, path, is_directory)
            || self.exclusions.is_used_otherwise(path)
    }

    pub(super) fn is_kustomization(&self, directory: &Path) -> bool {
        KUSTOMIZATION_FILES.into_iter().any(|name| self.has_marker(directory, name))
    }

    fn has_marker(&self, directory: &Path, name: &str) -> bool {
        let path = directory.join(name);
        // Flux's Kustomization is a real object, and is often saved under the same name.
        let is_flux_object = |text: Text| text.content.lines().any(declares_flux_api);
        path.is_file() && !self.leaves_out(&path, false) && !read_text(&path).is_ok_and(is_flux_object)
    }

    /// Applying the raw parts of a kustomization or chart would skip their patches and values.
    fn needs_rendering(&self, directory: &Path) -> Option<Problem> {
        let shown = directory.display();
        let (what, remedy) = if self.is_kustomization(directory) {
            ("a kustomization", format!("build it with -k {shown}, or as a 'kustomize:' source in a bootstrap file"))
        } else if self.has_marker(directory, "Chart.yaml") {
            (
                "a Helm chart",
                format!("name it in a bootstrap file as 'chart: {shown}', with the path counted from that file"),
            )
        } else {
            return None;
        };
        let or_exclude = if directory == self.path { "" } else { "; or leave it out with --exclude" };
        let problem = Problem::new(format!("this directory is {what}, not plain manifests"));
        Some(problem.remedy(remedy + or_exclude).at(&source_of(directory)))
    }
}

impl Found {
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
        self.problems.push(match (error.loop_ancestor(), error.io_error()) {
            (Some(ancestor), _) => Problem::new(format!("the link loops back to {}", ancestor.display()))
                .remedy("remove the link")
                .at(&source_of(path)),
            (None, Some(cause)) if !path.is_symlink() => unreadable(path, cause),
            // A link without a manifest's extension may still have led to a directory of manifests.
            (None, _) => broken_link(path),
        });
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

pub(super) fn has_manifest_extension(path: &Path) -> bool {
    path.extension().is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
}

fn declares_flux_api(line: &str) -> bool {
    line.starts_with("apiVersion:") && line.contains(".fluxcd.io/")
}

fn broken_link(path: &Path) -> Problem {
    let target = fs::read_link(path).unwrap_or_default();
    Problem::new(format!("the link to {} cannot be followed: it dangles, loops or is out of reach", target.display()))
        .remedy("mend or remove the link")
        .at(&source_of(path))
}

pub(super) struct Exclusions {
    patterns: Gitignore,
    /// Canonical paths that the input uses in another way: kustomizations, charts, values and the bootstrap file.
    used_otherwise: Vec<PathBuf>,
}

impl Exclusions {
    pub(super) fn new(patterns: &[String]) -> Result<Self, Problem> {
        let invalid = |error: ignore::Error| {
            Problem::new(format!("an --exclude pattern is not valid: {error}"))
                .remedy("write it as in a .gitignore file")
        };
        let mut builder = GitignoreBuilder::new(".");
        for pattern in patterns {
            builder.add_line(None, pattern.trim_start_matches("./")).map_err(invalid)?;
        }
        Ok(Self { patterns: builder.build().map_err(invalid)?, used_otherwise: Vec::new() })
    }

    pub(super) fn note_use(&mut self, path: &Path) {
        self.used_otherwise.extend(path.canonicalize());
    }

    /// A pattern with a slash is relative to `root`, the directory that the user named, or else to the working directory.
    pub(super) fn matches(&self, root: &Path, path: &Path, is_directory: bool) -> bool {
        let relative = path.strip_prefix(root).unwrap_or(path);
        let verdict = self.patterns.matched(relative, is_directory).or(self.patterns.matched(path, is_directory));
        verdict.is_ignore()
    }

    pub(super) fn is_used_otherwise(&self, path: &Path) -> bool {
        !self.used_otherwise.is_empty() && path.canonicalize().is_ok_and(|path| self.used_otherwise.contains(&path))
    }
}
