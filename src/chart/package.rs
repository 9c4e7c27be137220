//! What can be told of a chart from its files, without rendering it.
//!
//! The digest covers names and contents, and nothing else. A chart that is packaged again, or a dependency that is
//! built again, therefore counts as unchanged, although its archive has new timestamps.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::model::Package;
use crate::checksum::sha256;
use crate::error::Problem;
use crate::source::file::{self, ByteCount};
use flate2::read::MultiGzDecoder;
use ignore::WalkBuilder;
use serde::Deserialize;

/// Archives of dependencies are opened down to this depth.
const DEEPEST_ARCHIVE: usize = 8;

#[derive(Default)]
pub(super) struct PackageFacts {
    pub metadata: ChartMetadata,
    /// The checksum of each file, by its path in the chart.
    pub checksums: BTreeMap<PathBuf, String>,
    pub mentions: Mentions,
}

#[derive(Default, Deserialize)]
pub(super) struct ChartMetadata {
    pub name: String,
    pub version: String,
}

/// A template can use only what some text names, so these say what a chart cannot do.
#[derive(Default)]
pub(super) struct Mentions {
    pub lookup: bool,
    pub capabilities: bool,
    /// The NAME of each `${NAME}`.
    pub placeholders: BTreeSet<String>,
}

impl Mentions {
    pub(super) fn scan(&mut self, text: &str) {
        // Values are rendered only through `tpl`, and most of a CRD's text is no template either.
        if let Some(start) = text.find("{{") {
            self.lookup |= text[start..].contains("lookup");
            self.capabilities |= text[start..].contains("Capabilities");
        }
        let names = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        self.placeholders.extend(names.map(str::to_owned));
    }
}

impl PackageFacts {
    /// This blocks.
    pub(super) fn of(package: &Package) -> Result<Self, Problem> {
        let (mut facts, count) = (Self::default(), ByteCount::default());
        match package {
            Package::Directory(directory) => facts.add_directory(directory, &count)?,
            Package::Archive(bytes) => facts.add_archive(Path::new(""), bytes, &count, 0)?,
        }
        if facts.metadata.name.is_empty() {
            return Err(Problem::new("it has no Chart.yaml with a name and a version")
                .remedy("name a chart's directory or archive, and check it with 'helm lint'"));
        }
        Ok(facts)
    }

    pub(super) fn digest(&self) -> String {
        let lines = self.checksums.iter().map(|(path, checksum)| format!("{checksum} {}\n", path.display()));
        sha256(lines.collect::<String>().as_bytes())
    }

    fn add_directory(&mut self, directory: &Path, count: &ByteCount) -> Result<(), Problem> {
        let mut walk = WalkBuilder::new(directory);
        walk.standard_filters(false).follow_links(true).filter_entry(|entry| entry.file_name() != ".git");
        // Helm reads only the ignore file at the chart's top.
        let mut rules = ignore::gitignore::GitignoreBuilder::new(directory);
        rules.add(directory.join(".helmignore"));
        let rules = rules.build().unwrap_or_else(|_| ignore::gitignore::Gitignore::empty());
        for entry in walk.build() {
            let entry = entry.map_err(|error| file::unreadable(directory, &io::Error::other(error)))?;
            let path = entry.path().strip_prefix(directory).unwrap_or(entry.path());
            if entry.path().is_file() && !rules.matched_path_or_any_parents(path, false).is_ignore() {
                self.add_file(path, &file::read(entry.path(), count)?, count, 0)?;
            }
        }
        Ok(())
    }

    fn add_archive(&mut self, place: &Path, bytes: &[u8], count: &ByteCount, depth: usize) -> Result<(), Problem> {
        let damaged = |error: io::Error| {
            Problem::new(format!("the archive cannot be read: {error}")).remedy("give one that 'helm package' made")
        };
        for entry in tar::Archive::new(MultiGzDecoder::new(bytes)).entries().map_err(damaged)? {
            let entry = entry.map_err(damaged)?;
            if entry.header().entry_type().is_file() {
                // An archive has one directory at its top, named after the chart.
                let path: PathBuf = place.iter().chain(entry.path().map_err(damaged)?.iter().skip(1)).collect();
                self.add_file(&path, &count.read_all(entry, damaged)?, count, depth)?;
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, bytes: &[u8], count: &ByteCount, depth: usize) -> Result<(), Problem> {
        let is_dependency = path.extension().is_some_and(|extension| extension == "tgz")
            && path.parent().is_some_and(|parent| parent.ends_with("charts"));
        if is_dependency && depth < DEEPEST_ARCHIVE {
            return self.add_archive(path, bytes, count, depth + 1);
        }
        let text = String::from_utf8_lossy(bytes);
        if path == Path::new("Chart.yaml") {
            self.metadata = serde_saphyr::from_str(&text).unwrap_or_default();
        }
        self.mentions.scan(&text);
        // A lock file has the time at which it was written, and what it locks is in `charts/`.
        if !path.ends_with("Chart.lock") {
            self.checksums.insert(path.to_owned(), sha256(bytes));
        }
        Ok(())
    }
}
