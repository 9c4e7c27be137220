//! The annotations by which a manifest says when its object is ready, or has failed.
//!
//! `bootapply/ready-when` and `bootapply/failed-when` each hold an `Until`, and `bootapply/wait` can exempt the
//! object. They are parsed when the manifest is loaded, so that a mistake is an input error with a file and a line. The
//! `health` module evaluates them.

mod jsonpath;

use std::fmt;
use std::str::FromStr;

pub use self::jsonpath::JsonPathTest;
use crate::error::{Error, Problem};

#[derive(Clone, Debug, Default)]
pub(crate) struct Readiness {
    pub skip_wait: bool,
    pub ready_when: Option<Box<Until>>,
    pub failed_when: Option<Box<Until>>,
}

impl Readiness {
    pub(super) const ANNOTATIONS: &[&str] = &["bootapply/failed-when", "bootapply/ready-when", "bootapply/wait"];

    /// Reads one of the annotations. The error is the remedy.
    pub(super) fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            "bootapply/ready-when" => self.ready_when = Some(Until::of_annotation(value)?.into()),
            "bootapply/failed-when" => self.failed_when = Some(Until::of_annotation(value)?.into()),
            _ => self.skip_wait = !value.parse::<bool>().map_err(|_| "set it to \"true\" or \"false\"")?,
        }
        Ok(())
    }
}

/// What [`wait`](crate::wait) waits for. It parses from `ready`, `exists`, `deleted`, `condition=NAME[=VALUE]`,
/// `phase=NAME` and `jsonpath={PATH}[=VALUE]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// The health rule of its kind passes.
    Ready,
    /// It exists.
    Exists,
    /// It does not exist.
    Deleted,
    /// A condition in its status has a value.
    Condition(Condition),
    /// `status.phase` has a value.
    Phase(String),
    /// A JSONPath selects something, and all that it selects has a value.
    JsonPath(JsonPathTest),
}

impl FromStr for Until {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (word, value) = text.split_once('=').unwrap_or((text, ""));
        let until = match (word.to_lowercase().as_str(), value) {
            ("ready", "") => Some(Self::Ready),
            ("exists" | "create", "") => Some(Self::Exists),
            ("deleted" | "delete", "") => Some(Self::Deleted),
            ("condition", _) => Condition::parse(value).map(Self::Condition),
            ("jsonpath", _) => {
                Some(Self::JsonPath(JsonPathTest::parse(value).map_err(|cause| Error::input(Problem::new(cause)))?))
            }
            ("phase", _) if !value.is_empty() => Some(Self::Phase(value.to_owned())),
            _ => None,
        };
        until.ok_or_else(|| {
            Error::input(Problem::new(
                "choose ready, exists, deleted, condition=NAME[=VALUE], phase=NAME or jsonpath={PATH}[=VALUE]",
            ))
        })
    }
}

impl Until {
    /// A state as an annotation names it, which is a condition or a JSONPath.
    fn of_annotation(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some((word, path)) = text.split_once('=')
            && word.eq_ignore_ascii_case("jsonpath")
        {
            return JsonPathTest::parse(path).map(Self::JsonPath);
        }
        // A path without its prefix would be awaited for ever, as the name of a condition.
        let condition = Condition::parse(text.strip_prefix("condition=").unwrap_or(text))
            .filter(|condition| !condition.name.starts_with(['{', '.', '$']));
        let remedy = "name a condition, as NAME or NAME=VALUE, or a field, as jsonpath={.status.phase}=Running";
        condition.map(Self::Condition).ok_or_else(|| remedy.to_owned())
    }
}

/// A status condition and the value that it must have. [`Until`](crate::Until) parses one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub(crate) name: String,
    pub(crate) status: String,
}

impl Condition {
    pub(crate) fn is_true(name: &str) -> Self {
        Self { name: name.to_owned(), status: "True".to_owned() }
    }

    /// `NAME` or `NAME=VALUE`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (name, status) = text.split_once('=').unwrap_or((text, "True"));
        let (name, status) = (name.trim().to_owned(), status.trim().to_owned());
        (!name.is_empty() && !status.is_empty()).then_some(Self { name, status })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.status)
    }
}
