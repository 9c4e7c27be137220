//! How a command ended: its exit code and its totals.

use bootapply::{Error, Health, Outcome, Problem, Report};
use serde_json::{Value, json};

use super::words::counted;

/// Which totals close a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tally {
    Applied,
    Compared,
    Deleted,
    Released,
    Verdict,
    Sets,
    Awaited,
    /// Nothing but the values that a wait has found.
    Values,
    Nothing,
}

pub struct Ending {
    pub exit: Exit,
    pub(super) report: Option<Report>,
    /// The errors that no object's result carries.
    pub(super) errors: Vec<Problem>,
}

impl Ending {
    pub fn done() -> Self {
        Self { exit: Exit::Done, report: None, errors: Vec::new() }
    }

    pub fn reported(exit: Exit, report: Report) -> Self {
        Self { exit, errors: report.problems.clone(), report: Some(report) }
    }

    pub fn failed(exit: Exit, error: Error) -> Self {
        let errors = match error {
            Error::Input(problems) => problems,
            Error::Unreachable(problem) | Error::Cluster(problem) => vec![problem],
            Error::Interrupted => vec![Problem::new("interrupted before any object was touched")],
            other => vec![Problem::new(other.to_string())],
        };
        Self { exit, report: None, errors }
    }

    pub(super) fn total(&self, tally: Tally) -> Option<String> {
        let nothing = Report::default();
        let was_stopped = matches!(self.exit, Exit::Interrupted | Exit::Terminated)
            && matches!(tally, Tally::Applied | Tally::Deleted | Tally::Released);
        let report = self.report.as_ref().or(was_stopped.then_some(&nothing))?;
        let outcomes = |always: &[Outcome], if_any: &[Outcome]| {
            let shown = always
                .iter()
                .chain(if_any.iter().filter(|&&outcome| report.count(outcome) > 0))
                .chain([&Outcome::Failed]);
            shown.map(|&outcome| format!("{} {outcome}", report.count(outcome))).collect::<Vec<_>>().join(", ")
        };
        let others = HEALTHS[1..].iter().filter(|&&health| count(report, health) > 0);
        let others: String = others.map(|&health| format!(", {} {health}", count(report, health))).collect();
        let readiness = format!("{} of {} ready{others}", count(report, Health::Ready), report.health.len());
        Some(match tally {
            Tally::Applied | Tally::Compared => {
                let applied = outcomes(
                    &[Outcome::Created, Outcome::Configured, Outcome::Unchanged],
                    &[
                        Outcome::Pruned,
                        Outcome::Deleted,
                        Outcome::Absent,
                        Outcome::Released,
                        Outcome::Kept,
                        Outcome::Skipped,
                    ],
                );
                if report.health.is_empty() { applied } else { format!("{applied}; {readiness}") }
            }
            Tally::Deleted => {
                outcomes(&[Outcome::Deleted], &[Outcome::Absent, Outcome::Released, Outcome::Kept, Outcome::Skipped])
            }
            Tally::Released => outcomes(
                &[Outcome::Released],
                &[Outcome::Deleted, Outcome::Unchanged, Outcome::Absent, Outcome::Kept, Outcome::Skipped],
            ),
            Tally::Verdict => format!("{}: {readiness}", verdict(report)),
            Tally::Sets => counted(report.sets.len(), "set"),
            Tally::Awaited if report.health.is_empty() => {
                if report.is_success() { "ready" } else { "not ready" }.to_owned()
            }
            Tally::Awaited => readiness,
            Tally::Values | Tally::Nothing => return None,
        })
    }

    /// The JSON summary has the same fields whatever happened.
    pub(super) fn summary(&self, tally: Tally) -> Value {
        use Outcome::{Absent, Configured, Created, Deleted, Failed, Kept, Pruned, Released, Skipped, Unchanged};
        let nothing = Report::default();
        let report = self.report.as_ref().unwrap_or(&nothing);
        let mut summary = json!({ "event": "summary", "exit_code": self.exit as i32, "errors": self.errors.len() });
        for outcome in [Created, Configured, Unchanged, Pruned, Deleted, Released, Absent, Kept, Skipped, Failed] {
            summary[outcome.to_string()] = report.count(outcome).into();
        }
        for health in HEALTHS {
            summary["health"][health.to_string()] = count(report, health).into();
        }
        summary["stages"] = json!(report.stages);
        if tally == Tally::Verdict {
            summary["verdict"] = self.report.as_ref().map_or("down", verdict).into();
        }
        summary
    }
}

const HEALTHS: [Health; 5] = [Health::Ready, Health::Progressing, Health::Failed, Health::Missing, Health::Unknown];

fn count(report: &Report, health: Health) -> usize {
    report.health.iter().filter(|entry| entry.health == health).count()
}

fn verdict(report: &Report) -> &'static str {
    match count(report, Health::Ready) {
        ready if ready == report.health.len() && report.problems.is_empty() => "ready",
        0 => "down",
        _ => "partial",
    }
}

/// Exit codes. Scripts are written against them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    NotAsAsked = 1,
    BadInput = 2,
    Unreachable = 3,
    Incomparable = 4,
    Interrupted = 130,
    Terminated = 143,
}

impl Exit {
    pub fn of_report(report: &Report) -> Self {
        if report.is_success() { Self::Done } else { Self::of_shortfall(report) }
    }

    pub fn of_shortfall(report: &Report) -> Self {
        if report.unauthorized { Self::Unreachable } else { Self::NotAsAsked }
    }

    pub fn of_error(error: &Error) -> Self {
        match error {
            Error::Input(_) => Self::BadInput,
            Error::Unreachable(_) => Self::Unreachable,
            _ => Self::NotAsAsked,
        }
    }
}
