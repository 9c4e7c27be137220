//! What a caller can ask of a wait: the state to wait for, and how to wait.

use std::str::FromStr;
use std::time::Duration;

use crate::error::{Error, Problem};
use crate::manifest::readiness::{Condition, Criterion, JsonPathTest};

/// What a wait for readiness does beyond its defaults.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WaitOptions {
    /// Add to the findings each failing container's termination message, and this many of the last lines of its log.
    /// A workload can write anything there, and only the secrets that the input shows are masked.
    pub logs: Option<usize>,
    /// How long a workload must stay ready, without a restart, before it counts as ready.
    pub ready_for: Duration,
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

impl From<Criterion> for Until {
    fn from(criterion: Criterion) -> Self {
        match criterion {
            Criterion::Condition(condition) => Self::Condition(condition),
            Criterion::JsonPath(test) => Self::JsonPath(test),
        }
    }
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
