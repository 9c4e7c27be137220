//! The caller's description of an input.

use std::fmt;
use std::path::PathBuf;

use crate::error::Source;
use crate::manifest::Text;

/// What [`load_sources`](crate::load_sources) reads, in the order in which it is added.
///
/// An input has either stages or plain sources. Its stages come from one bootstrap file, or from one directory.
#[derive(Clone, Default)]
#[must_use]
pub struct Sources {
    pub(super) entries: Vec<SourceEntry>,
}

#[derive(Clone)]
pub(super) enum SourceEntry {
    Path(PathBuf),
    Kustomization(PathBuf),
    Text(Text),
    StageDirectory(PathBuf),
}

impl Sources {
    /// No sources yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a directory, a file, a bootstrap file, an `https://` URL, or `-` for standard input.
    pub fn path(self, path: impl Into<PathBuf>) -> Self {
        self.with(SourceEntry::Path(path.into()))
    }

    /// Adds the output of `kustomize build`, or else of `kubectl kustomize`.
    pub fn kustomization(self, directory: impl Into<PathBuf>) -> Self {
        self.with(SourceEntry::Kustomization(directory.into()))
    }

    /// Adds manifests from memory. Messages show `name` in place of a file.
    pub fn text(self, name: impl AsRef<str>, text: impl Into<String>) -> Self {
        self.with(SourceEntry::Text(Text::new(Source::file(name.as_ref()), text.into())))
    }

    /// Adds a stage for each entry of a directory, in name order. Each needs the one before it.
    pub fn stages_in(self, directory: impl Into<PathBuf>) -> Self {
        self.with(SourceEntry::StageDirectory(directory.into()))
    }

    fn with(mut self, entry: SourceEntry) -> Self {
        self.entries.push(entry);
        self
    }
}

/// Leaves out texts and URLs, which may hold secrets.
impl fmt::Debug for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sources").field("entries", &self.entries.len()).finish_non_exhaustive()
    }
}
