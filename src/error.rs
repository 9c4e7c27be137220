//! What can go wrong, in words for the person who must mend it.
//!
//! A `Problem` is a cause, and where they are known a place, an object and a remedy. Warnings are problems too. An
//! `Error` ends a whole command; the failure of one object is a result in the report instead.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use crate::id::ObjectId;

/// A place in the input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Source {
    /// The path as it was given or found, or `<stdin>`.
    pub file: Arc<str>,
    /// The line, from 1; none when the whole file is meant.
    pub line: Option<u32>,
}

impl Source {
    pub(crate) fn file(name: impl fmt::Display) -> Self {
        Self { file: name.to_string().into(), line: None }
    }

    pub(crate) fn at_line(&self, line: u32) -> Self {
        Self { file: self.file.clone(), line: Some(line) }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => f.write_str(&self.file),
        }
    }
}

/// An error or a warning. It never holds a Secret's value or a credential, but it may hold control
/// characters from manifests or the server: escape those before showing it on a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// Where it is, if it is in the input.
    #[serde(flatten)]
    pub source: Option<Source>,
    /// The object that has it.
    pub object: Option<Box<ObjectId>>,
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    pub remedy: Option<String>,
}

impl Problem {
    /// A problem with only a cause.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { source: None, object: None, cause: cause.into(), remedy: None }
    }

    /// Adds what to do about it.
    #[must_use]
    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub(crate) fn at(self, source: &Source) -> Self {
        Self { source: Some(source.clone()), ..self }
    }

    pub(crate) fn about(self, object: &ObjectId) -> Self {
        Self { object: Some(Box::new(object.clone())), ..self }
    }
}

/// `FILE:LINE: object: cause`, without the remedy.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(source) = &self.source {
            write!(f, "{source}: ")?;
        }
        if let Some(object) = &self.object {
            write!(f, "{object}: ")?;
        }
        f.write_str(&self.cause)
    }
}

/// Why a command could not do its work at all. Failures of single objects are in its report instead.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The manifests, options or kubeconfig are wrong. Nothing was written.
    #[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
    Input(Vec<Problem>),
    /// The server was never reached, or refused the credentials.
    #[error("{0}")]
    Unreachable(Problem),
    /// The server was reached, but something that the whole command needs failed.
    #[error("{0}")]
    Cluster(Problem),
    /// The run was cancelled before any object was touched.
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub(crate) fn input(problem: Problem) -> Self {
        Self::Input(vec![problem])
    }

    /// For an error that ends only a part of the command.
    pub(crate) fn into_problems(self) -> Vec<Problem> {
        match self {
            Self::Input(problems) => problems,
            Self::Unreachable(problem) | Self::Cluster(problem) => vec![problem],
            Self::Interrupted => vec![Problem::new(self.to_string())],
        }
    }

    /// Succeeds when there are no problems.
    pub(crate) fn unless_empty(problems: Vec<Problem>) -> Result<(), Self> {
        if problems.is_empty() { Ok(()) } else { Err(Self::Input(problems)) }
    }
}

/// Joins names for a message, and counts those past the first twenty.
pub(crate) fn listed(names: impl IntoIterator<Item = impl fmt::Display>) -> String {
    const MOST_LISTED: usize = 20;
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(MOST_LISTED).map(|name| name.to_string()).collect();
    match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
