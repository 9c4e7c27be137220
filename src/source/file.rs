//! Reads one file, pipe or standard input, within the size limits.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Problem, Source};
use crate::manifest::{Text, limits};

/// Files are read in pieces of this size, so that all readers stop soon after the limit is passed.
const PIECE_BYTES: u64 = 1 << 20;

/// Counts the bytes of all sources, which are read side by side. Clones share the count.
#[derive(Clone, Default)]
pub(crate) struct ByteCount(Arc<AtomicUsize>);

impl ByteCount {
    pub(crate) fn add(&self, bytes: usize) -> Result<(), Problem> {
        self.0.fetch_add(bytes, Ordering::Relaxed);
        if self.is_over_limit() { Err(limits::input_too_large()) } else { Ok(()) }
    }

    pub(crate) fn is_over_limit(&self) -> bool {
        self.0.load(Ordering::Relaxed) > limits::TOTAL_BYTES
    }

    /// Appends a piece of a download or of a program's output.
    pub(crate) fn append(&self, bytes: &mut Vec<u8>, piece: &[u8]) -> Result<(), Problem> {
        if bytes.len() + piece.len() > limits::FILE_BYTES {
            return Err(limits::file_too_large());
        }
        bytes.extend_from_slice(piece);
        self.add(piece.len())
    }

    /// Reads to the end, or until a limit is passed. `explain` words a failure of the reader.
    pub(crate) fn read_all(
        &self,
        mut reader: impl Read,
        explain: impl Fn(io::Error) -> Problem,
    ) -> Result<Vec<u8>, Problem> {
        let mut bytes = Vec::new();
        loop {
            let length = reader.by_ref().take(PIECE_BYTES).read_to_end(&mut bytes).map_err(&explain)?;
            if bytes.len() > limits::FILE_BYTES {
                return Err(limits::file_too_large());
            }
            self.add(length)?;
            if (length as u64) < PIECE_BYTES {
                return Ok(bytes);
            }
        }
    }

    /// Takes back the bytes of a download that broke off, or that is replaced by what it inflates to.
    pub(crate) fn discard(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Ordering::Relaxed);
    }
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub(crate) fn is_pipe(path: &Path) -> bool {
    is_stdin(path) || fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo() || found.file_type().is_socket())
}

pub(crate) fn source_of(path: &Path) -> Source {
    if is_stdin(path) { Source::file("<stdin>") } else { Source::file(path.display()) }
}

/// Completes "waiting for ...".
pub(crate) fn awaited(path: &Path) -> String {
    if is_stdin(path) { "the end of standard input".to_owned() } else { path.display().to_string() }
}

pub(crate) fn read(path: &Path, count: &ByteCount) -> Result<Vec<u8>, Problem> {
    let explain = |error| unreadable(path, &error);
    let read = if is_stdin(path) {
        count.read_all(io::stdin(), explain)
    } else {
        count.read_all(File::open(path).map_err(explain)?, explain)
    };
    read.map_err(|problem| problem.at(&source_of(path)))
}

/// Like `read`, and refuses an empty pipe unless `allow_empty`.
pub(crate) fn read_input(path: &Path, count: &ByteCount, allow_empty: bool) -> Result<Vec<u8>, Problem> {
    let bytes = read(path, count)?;
    if bytes.is_empty() && !allow_empty && is_pipe(path) {
        let problem = Problem::new("the pipe gave no bytes, as when the command that writes to it fails");
        return Err(problem.remedy("check that command, or pass --allow-empty").at(&source_of(path)));
    }
    Ok(bytes)
}

/// For a look at a file, which does not count as input.
pub(crate) fn read_text(path: &Path) -> Result<Text, Problem> {
    Text::decode(source_of(path), &read(path, &ByteCount::default())?)
}

pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Problem {
    let remedy =
        if error.kind() == io::ErrorKind::PermissionDenied { "check its permissions" } else { "check the path" };
    Problem::new(format!("cannot be read: {error}")).remedy(remedy).at(&source_of(path))
}
