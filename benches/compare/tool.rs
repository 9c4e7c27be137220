//! What is measured.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Tool {
    Bootapply,
    /// An earlier bootapply.
    Before,
    Floor,
    Kubectl,
    Kapp,
    /// Only for charts.
    Helmfile,
}

/// A program and its arguments.
pub type CommandLine = Vec<OsString>;

pub struct Contender {
    pub tool: Tool,
    /// Empty for the floor, which runs in this process.
    pub program: PathBuf,
}

impl Contender {
    pub fn command(&self, words: &str) -> CommandLine {
        [self.program.clone().into()].into_iter().chain(words.split(' ').map(OsString::from)).collect()
    }

    /// `path` becomes the last argument.
    pub fn command_on(&self, words: &str, path: &Path) -> CommandLine {
        [self.command(words), vec![path.into()]].concat()
    }
}
