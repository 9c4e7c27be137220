//! All that the library tells its caller when it is done.
//!
//! A `Report` has two views of an object: its `Outcome`, which is what the run did to it, and its `Health`, which is
//! whether it works. Success needs both: nothing failed or was skipped, and nothing that was awaited is unready.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::error::{Problem, Source};
use crate::id::ObjectId;

/// What became of an object; in a dry run, what would.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It did not exist.
    Created,
    /// It existed, and was changed.
    Configured,
    /// It existed, and was not changed.
    Unchanged,
    /// It had left the input, and was deleted.
    Pruned,
    /// It was deleted on request.
    Deleted,
    /// It was to be deleted, and was already gone.
    Absent,
    /// A safety rule kept it from deletion.
    Kept,
    /// It was never attempted.
    Skipped,
    /// It was attempted, and is not known to be as asked.
    Failed,
    /// It stays in the cluster as it is, and bootapply no longer manages it.
    Released,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Why an object failed, for callers that act on the kind of failure and not on its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// Another field manager, or another set, owns what the manifest would change.
    Conflict,
    /// The user is not authorized for the request.
    Denied,
    /// The server did not accept the credentials.
    Unauthorized,
    /// The manifest is not valid for its kind.
    Invalid,
    /// The manifest changes a field that cannot be changed.
    Immutable,
    /// The object's kind or namespace, or an object that it needs, does not exist.
    Missing,
    /// The object or its namespace is being deleted.
    Terminating,
    /// The server, or a webhook or API service behind it, could not answer.
    Unavailable,
    /// The deadline came first.
    Timeout,
    /// The run was cancelled, or strict mode stopped a retry.
    Interrupted,
    /// The request was refused for any other reason, as by a quota or a webhook.
    Rejected,
}

/// The end of the work on one object.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ObjectResult {
    /// The object.
    pub object: ObjectId,
    /// Its place in the input, if it has one.
    #[serde(flatten)]
    pub source: Option<Source>,
    /// What became of it.
    pub outcome: Outcome,
    /// The kind of failure, when the outcome is [`Outcome::Failed`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<FailureKind>,
    /// Why it failed, was skipped or was kept; or a caveat on another outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// What to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// From [`diff`](crate::diff): the change as a unified diff of YAML, with Secrets masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

impl ObjectResult {
    pub(crate) fn new(object: ObjectId, source: Option<&Source>, outcome: Outcome) -> Self {
        Self { object, source: source.cloned(), outcome, failure: None, cause: None, remedy: None, diff: None }
    }

    pub(crate) fn because(self, problem: Problem) -> Self {
        Self { cause: Some(problem.cause), remedy: problem.remedy, ..self }
    }

    /// This result with the outcome [`Outcome::Failed`], its kind of failure, and the problem's cause and remedy.
    #[must_use]
    pub fn failed(self, kind: FailureKind, problem: Problem) -> Self {
        Self { outcome: Outcome::Failed, failure: Some(kind), ..self.because(problem) }
    }

    /// The size of the [`diff`](Self::diff), if there is one.
    pub fn diff_stat(&self) -> Option<DiffStat> {
        // The first two lines name the sides, and the third heads the first hunk.
        let mut lines = self.diff.as_ref()?.lines().skip(2);
        let only_labels = lines.next()?.ends_with(DiffStat::ONLY_LABELS);
        let count = |marker| lines.clone().filter(|line| line.starts_with(marker)).count();
        Some(DiffStat { added: count('+'), removed: count('-'), only_labels })
    }

    /// The cause, if there is one, with its object and place.
    pub fn problem(&self) -> Option<Problem> {
        let problem = Problem::new(self.cause.clone()?).about(&self.object);
        Some(Problem { source: self.source.clone(), remedy: self.remedy.clone(), ..problem })
    }
}

/// The size of one object's diff.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DiffStat {
    /// How many lines are added.
    pub added: usize,
    /// How many lines are removed.
    pub removed: usize,
    /// Nothing changes but the labels in the object's own metadata.
    pub only_labels: bool,
}

impl DiffStat {
    /// The heading of the first hunk of such a diff, where `diff -p` puts a function's name.
    pub(crate) const ONLY_LABELS: &str = "only labels";
}

/// Whether an object works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Health {
    /// It works.
    Ready,
    /// It does not work yet, but may.
    Progressing,
    /// It will not work without a change.
    Failed,
    /// It does not exist.
    Missing,
    /// It cannot be told.
    Unknown,
}

impl Health {
    /// Whether a wait accepts this health. Unknown passes, since waiting would never make it known.
    pub(crate) fn passes(self) -> bool {
        matches!(self, Self::Ready | Self::Unknown)
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The health of one object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ObjectHealth {
    /// The object.
    pub object: ObjectId,
    /// Its place in the input, if it has one.
    #[serde(flatten)]
    pub source: Option<Source>,
    /// Its health.
    pub health: Health,
    /// Counts, or the reason.
    pub detail: String,
    /// Its unready pods and Warning events, worst first, alike ones as one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// It has failed, or a finding shows a failure that a longer wait is unlikely to mend. This is not in the JSON.
    #[serde(skip)]
    pub is_stuck: bool,
    /// From a [`wait`](crate::wait) for a JSONPath: what that selected, as kubectl prints it. It is not masked, and not
    /// in the JSON.
    #[serde(skip)]
    pub value: Option<String>,
}

/// One reason for an object not being ready.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The first pod that shows it; none when it is about the object itself.
    pub pod: Option<String>,
    /// How many pods show it.
    pub pods: usize,
    /// The reason.
    pub cause: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.pod, self.pods) {
            (None, _) => f.write_str(&self.cause),
            (Some(pod), 0 | 1) => write!(f, "pod/{pod}: {}", self.cause),
            (Some(pod), pods) => write!(f, "pod/{pod} and {} more: {}", pods - 1, self.cause),
        }
    }
}

/// How a stage ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StageOutcome {
    /// Its objects were applied and became ready.
    Ready,
    /// Its objects were applied, and were not awaited.
    Applied,
    /// One of its objects failed, was skipped or did not become ready.
    Failed,
    /// The run was cancelled before the stage ended.
    Interrupted,
    /// It never started.
    Skipped,
}

impl fmt::Display for StageOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The end of the work on one stage.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StageResult {
    /// The stage's name.
    pub name: String,
    /// How it ended.
    pub outcome: StageOutcome,
    /// From its start to its end, with its wait for readiness. In JSON this is `seconds`.
    #[serde(rename = "seconds", serialize_with = "as_seconds")]
    pub duration: Duration,
}

fn as_seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64((duration.as_secs_f64() * 1e3).round() / 1e3)
}

/// How far the last install or upgrade of a chart has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChartOutcome {
    /// Its objects were written, and its hooks succeeded.
    Installed,
    /// The same, for an upgrade.
    Upgraded,
    /// The install is under way, or was cut short.
    Installing,
    /// The upgrade is under way, or was cut short.
    Upgrading,
    /// A hook or an object of the install failed.
    InstallFailed,
    /// A hook or an object of the upgrade failed.
    UpgradeFailed,
    /// Its deletion is under way, or was cut short.
    Deleting,
}

impl fmt::Display for ChartOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InstallFailed => f.pad("install failed"),
            Self::UpgradeFailed => f.pad("upgrade failed"),
            _ => f.pad(&format!("{self:?}").to_lowercase()),
        }
    }
}

/// What the cluster records of one chart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ChartStatus {
    /// The release's name.
    pub release: String,
    /// The release's namespace.
    pub namespace: String,
    /// The chart's name, from its `Chart.yaml`.
    pub chart: String,
    /// The chart's version.
    pub version: String,
    /// When the last install or upgrade ended, or began if it has not ended, in RFC 3339.
    pub time: String,
    /// How far that has come.
    pub outcome: ChartOutcome,
}

/// How the last apply of a set ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SetOutcome {
    /// It did all that was asked.
    Applied,
    /// It failed, or it left out a stage that had failed before.
    Failed,
    /// It is under way, or was killed, was interrupted or timed out.
    Unfinished,
    /// Versions up to 0.3 recorded no outcome.
    #[default]
    Unknown,
}

impl fmt::Display for SetOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One set of a namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SetStatus {
    /// As in [`ApplySetOptions`](crate::ApplySetOptions).
    pub name: String,
    /// How its last apply ended.
    pub outcome: SetOutcome,
}

/// The end of a command.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// One for each object, in the order in which work on them ended.
    pub results: Vec<ObjectResult>,
    /// The last health of each object that was awaited or looked at.
    pub health: Vec<ObjectHealth>,
    /// Failures that belong to no object of the input, such as a prune that was refused.
    pub problems: Vec<Problem>,
    /// The server stopped accepting the credentials.
    pub unauthorized: bool,
    /// The run reached its deadline, or was cancelled, with work left.
    pub cut_short: bool,
    /// From an apply or a diff with stages: one for each stage, in the input's order.
    pub stages: Vec<StageResult>,
    /// From a status: one for each chart that has a release.
    pub charts: Vec<ChartStatus>,
    /// From [`applysets`](crate::applysets): the sets, by name.
    pub sets: Vec<SetStatus>,
    pub(crate) stage_names: HashMap<ObjectId, Arc<str>>,
    /// An object was skipped although all that it needs was written, as when its dependency did not become ready.
    pub(crate) has_unmet_dependency: bool,
}

impl Report {
    /// The name of the stage that an object of the input belongs to, if the input has stages.
    pub fn stage_of(&self, object: &ObjectId) -> Option<&str> {
        self.stage_names.get(object).map(AsRef::as_ref)
    }

    /// How many objects had this outcome.
    pub fn count(&self, outcome: Outcome) -> usize {
        self.results.iter().filter(|result| result.outcome == outcome).count()
    }

    /// The awaited objects that are known not to be ready.
    pub fn unready(&self) -> impl Iterator<Item = &ObjectHealth> {
        self.health.iter().filter(|entry| !entry.health.passes())
    }

    /// Whether nothing failed, was skipped or is unready.
    pub fn is_success(&self) -> bool {
        self.count(Outcome::Failed) + self.count(Outcome::Skipped) + self.problems.len() + self.unready().count() == 0
    }

    /// Whether nothing went wrong but that objects were refused, and what needs them was skipped. This is what
    /// [`Mode::BestEffort`](crate::Mode::BestEffort) forgives.
    pub fn is_success_but_for_refusals(&self) -> bool {
        let has_finished = !self.cut_short && !self.unauthorized && self.problems.is_empty();
        has_finished && !self.has_unmet_dependency && self.unready().count() == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::NAMESPACE;

    #[test]
    fn only_a_failed_result_has_a_failure_field_in_json() {
        let created = ObjectResult::new(ObjectId::new(NAMESPACE, None, "shop"), None, Outcome::Created);
        assert_eq!(serde_json::to_value(&created).unwrap().get("failure"), None);

        let failed = serde_json::to_value(created.failed(FailureKind::Denied, Problem::new("forbidden"))).unwrap();
        assert_eq!(failed["outcome"], "failed");
        assert_eq!(failed["failure"], "denied");
        assert_eq!(failed["cause"], "forbidden");
    }
}
