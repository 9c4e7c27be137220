//! What can be told of a chart from its files, without rendering it.
//!
//! The digest covers names and contents, and nothing else. A chart that is packaged again, or a dependency that is
//! built again, therefore counts as unchanged, although its archive has new timestamps.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;
use walkdir::{DirEntry, WalkDir};

use super::dependencies::{Outline, is_in_archive};
use super::helmignore::Helmignore;
use super::mentions::{Mentions, placeholders};
use super::model::Package;
use crate::checksum::sha256;
use crate::error::{Problem, Source};
use crate::json::Json;
use crate::manifest::Text;
use crate::source::file::{self, ByteCount};

/// Archives of dependencies are opened down to this depth.
const DEEPEST_ARCHIVE: usize = 8;
/// In bytes, as on Linux.
const LONGEST_PATH: usize = 4096;

/// Counts what it reads, since `tar` holds a header whole however long it says it is.
struct Counted<'a, R>(R, &'a ByteCount);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.add(length).map(|()| length).map_err(|problem| io::Error::other(problem.cause))
    }
}

#[derive(Default)]
pub(super) struct PackageFacts {
    pub name: String,
    pub version: String,
    /// The checksum of each file, by its path in the chart.
    checksums: BTreeMap<PathBuf, String>,
    pub mentions: Mentions,
    /// Those of packaged dependencies are left out, since they are never replaced.
    pub placeholders: BTreeSet<String>,
    pub outline: Outline,
    pub crds: Vec<Text>,
    crd_files: BTreeMap<PathBuf, Vec<u8>>,
}

impl PackageFacts {
    /// This blocks.
    pub(super) fn of(package: &Package, has_crds: bool, count: &ByteCount) -> Result<Self, Problem> {
        let mut facts = Self::default();
        match package {
            Package::Directory(directory) => facts.add_directory(directory, count)?,
            Package::Archive(bytes) => facts.add_archive(Path::new(""), bytes, count, 0)?,
        }
        let Some(top) = facts.outline.get(Path::new("")).filter(|top| !top.name.is_empty()) else {
            return Err(Problem::new("it has no Chart.yaml with a name and a version")
                .remedy("name a chart's directory or archive, and check it with 'helm lint'"));
        };
        (facts.name, facts.version) = (top.name.clone(), top.version.clone());
        for (path, bytes) in std::mem::take(&mut facts.crd_files).into_iter().filter(|_| has_crds) {
            facts.outline.entry(split(&path).0).or_default().crds.push(facts.crds.len());
            facts.crds.push(Text::decode(Source::file(format!("{}/{}", facts.name, path.display())), &bytes)?);
        }
        Ok(facts)
    }

    pub(super) fn digest(&self) -> String {
        let lines = self.checksums.iter().map(|(path, checksum)| format!("{checksum} {}\n", path.display()));
        sha256(lines.collect::<String>().as_bytes())
    }

    fn add_directory(&mut self, directory: &Path, count: &ByteCount) -> Result<(), Problem> {
        let rules = Helmignore::of(directory)?;
        let inner = |entry: &DirEntry| entry.path().strip_prefix(directory).unwrap_or(entry.path()).to_owned();
        let is_read =
            |entry: &DirEntry| entry.file_name() != ".git" && !rules.ignores(&inner(entry), entry.file_type().is_dir());
        for entry in WalkDir::new(directory).min_depth(1).follow_links(true).into_iter().filter_entry(is_read) {
            let entry = entry.map_err(|error| file::unreadable(directory, &io::Error::other(error)))?;
            if entry.file_type().is_file() {
                self.add_file(&inner(&entry), &file::read(entry.path(), count)?, count, 0)?;
            }
        }
        Ok(())
    }

    fn add_archive(&mut self, place: &Path, bytes: &[u8], count: &ByteCount, depth: usize) -> Result<(), Problem> {
        let damaged = |error: io::Error| {
            Problem::new(format!("the archive cannot be read: {error}")).remedy("give one that 'helm package' made")
        };
        for entry in tar::Archive::new(Counted(MultiGzDecoder::new(bytes), count)).entries().map_err(damaged)? {
            let entry = entry.map_err(damaged)?;
            if entry.path_bytes().len() > LONGEST_PATH {
                return Err(damaged(io::ErrorKind::InvalidFilename.into()));
            }
            if entry.header().entry_type().is_file() {
                // An archive has one directory at its top, named after the chart.
                let path: PathBuf = place.iter().chain(entry.path().map_err(damaged)?.iter().skip(1)).collect();
                self.add_file(&path, &ByteCount::default().read_all(entry, damaged)?, count, depth)?;
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, bytes: &[u8], count: &ByteCount, depth: usize) -> Result<(), Problem> {
        let (place, inner) = split(path);
        if is_passed_over(&place) || inner.strip_prefix("charts").is_ok_and(is_passed_over) {
            return Ok(());
        }
        let is_dependency = path.extension().is_some_and(|extension| extension == "tgz")
            && path.parent().is_some_and(|parent| parent.ends_with("charts"));
        if is_dependency && depth < DEEPEST_ARCHIVE {
            return self.add_archive(path, bytes, count, depth + 1);
        }
        let text = String::from_utf8_lossy(bytes);
        self.mentions.scan(&text);
        if !is_in_archive(&place) {
            self.placeholders.extend(placeholders(&text));
        }
        let extension = inner.extension().unwrap_or_default().to_ascii_lowercase();
        match inner.to_str().unwrap_or_default() {
            "values.yaml" => self.outline.entry(place).or_default().defaults = bytes.to_owned(),
            name @ ("Chart.yaml" | "requirements.yaml") => {
                let mut metadata = read_metadata(bytes).unwrap_or_default();
                let member = self.outline.entry(place).or_default();
                let listed = metadata.get_mut("dependencies").map(Value::take);
                if name == "Chart.yaml" {
                    (member.name, member.version) = (scalar(&metadata["name"]), scalar(&metadata["version"]));
                }
                if let Some(listed) = listed.filter(|_| name == "requirements.yaml" || member.dependencies.is_null()) {
                    member.dependencies = listed;
                }
            }
            _ if inner.starts_with("crds") && matches!(extension.to_str(), Some("yaml" | "yml" | "json")) => {
                self.crd_files.insert(path.to_owned(), bytes.to_owned());
            }
            _ => {}
        }
        // A lock file has the time at which it was written, and what it locks is in `charts/`.
        if !path.ends_with("Chart.lock") {
            self.checksums.insert(path.to_owned(), sha256(bytes));
        }
        Ok(())
    }
}

/// The path of the chart or dependency that a file belongs to, and the file's path in that.
fn split(path: &Path) -> (PathBuf, PathBuf) {
    let parts: Vec<_> = path.iter().collect();
    let directories = parts[..parts.len().saturating_sub(1)].chunks_exact(2);
    let (place, inner) = parts.split_at(2 * directories.take_while(|pair| pair[0] == "charts").count());
    (place.iter().collect(), inner.iter().collect())
}

/// Helm passes over an entry of `charts/` that starts with `.` or `_`. So no path of an outline has `..`.
fn is_passed_over(place: &Path) -> bool {
    place.iter().any(|part| matches!(part.as_encoded_bytes(), [b'.' | b'_', ..]))
}

/// As leniently as Helm: the first document counts, the last of a repeated key, and keys in any case.
fn read_metadata(mut bytes: &[u8]) -> Option<Value> {
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    serde_saphyr::read_with_options(&mut bytes, options).next()?.ok().map(with_lower_case_keys)
}

fn with_lower_case_keys(value: Value) -> Value {
    match value {
        Value::Object(map) => {
            map.into_iter().map(|(key, value)| (key.to_lowercase(), with_lower_case_keys(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(with_lower_case_keys).collect(),
        other => other,
    }
}

/// Helm takes a number where it wants a string.
fn scalar(value: &Value) -> String {
    if value.is_number() || value.is_boolean() { value.to_string() } else { value.text().to_owned() }
}
