//! The closing list: every reason why a command is not done, in an order that does not depend on timing.

use std::collections::{HashMap, HashSet};

use bootapply::{
    Finding, Health, ObjectHealth, ObjectId, ObjectResult, Outcome, Problem, Report, Source, StageOutcome, StageResult,
};

use super::ending::{Ending, Exit, Tally};
use super::words::counted;

/// More failures than this with one cause are counted, and not listed.
const MOST_ALIKE: usize = 10;

pub(super) struct ListedFailure<'a> {
    pub problem: Problem,
    pub findings: &'a [Finding],
}

impl From<Problem> for ListedFailure<'_> {
    fn from(problem: Problem) -> Self {
        Self { problem, findings: &[] }
    }
}

/// Sorts by file and line. Objects that the input does not hold come last.
pub(super) fn input_order<'a>(source: &'a Option<Source>, object: &'a ObjectId) -> impl Ord + use<'a> {
    (source.is_none(), source.as_ref().map(|source| (&source.file, source.line)), object)
}

pub(super) fn of(ending: &Ending, tally: Tally) -> Vec<ListedFailure<'_>> {
    let mut failures = Vec::new();
    let mut advice = None;
    if let Some(report) = &ending.report {
        let skipped = SkippedStages::of(report);
        let results = listed_results(report).into_iter().filter(|result| !skipped.stands_for(result));
        failures.extend(results.filter_map(ObjectResult::problem).map(ListedFailure::from));
        if lists_skipped(report) {
            failures.extend(skipped.lines().map(|line| ListedFailure::from(Problem::new(line))));
        }
        // The table of `status` has said all about each object's health.
        if tally != Tally::Verdict {
            let timed_out = report.cut_short && ending.exit == Exit::NotAsAsked;
            let mut entries: Vec<_> = report.unready().collect();
            entries.sort_by_key(|entry| (entry.health != Health::Failed, input_order(&entry.source, &entry.object)));
            let is_slow = |entry: &&ObjectHealth| !entry.is_stuck;
            if timed_out && entries.iter().any(is_slow) {
                advice = timeout_advice(tally);
            }
            failures.extend(entries.into_iter().map(|entry| unready(entry, ending.exit, timed_out)));
        }
    }
    let mut failures = fold_alike(failures);
    // The advice is the same for every object that timed out, so only the last object carries it.
    if let (Some(last), Some(advice)) = (failures.last_mut(), advice) {
        last.problem.remedy = Some(advice.to_owned());
    }
    failures.extend(ending.errors.iter().cloned().map(ListedFailure::from));
    failures
}

/// Skipped objects are listed only when no failure, problem or unready stage explains them.
fn lists_skipped(report: &Report) -> bool {
    let is_unfinished = |stage: &StageResult| matches!(stage.outcome, StageOutcome::Failed | StageOutcome::Interrupted);
    let has_unready_stage = report.unready().next().is_some() && report.stages.iter().any(is_unfinished);
    report.count(Outcome::Failed) == 0 && report.problems.is_empty() && !has_unready_stage
}

pub(super) fn listed_results(report: &Report) -> Vec<&ObjectResult> {
    let outcome = if lists_skipped(report) { Outcome::Skipped } else { Outcome::Failed };
    let mut results: Vec<_> = report.results.iter().filter(|result| result.outcome == outcome).collect();
    results.sort_by_key(|result| input_order(&result.source, &result.object));
    results
}

/// The stages that never started. In text, one line for each stands for the lines of all its objects.
pub(super) struct SkippedStages<'a> {
    report: &'a Report,
    /// By the stage's name. A stage without objects is not here.
    results: HashMap<&'a str, Vec<&'a ObjectResult>>,
    /// The closing list has their lines.
    pub are_listed: bool,
}

impl<'a> SkippedStages<'a> {
    pub(super) fn of(report: &'a Report) -> Self {
        let skipped = report.stages.iter().filter(|stage| stage.outcome == StageOutcome::Skipped);
        let names: HashSet<&str> = skipped.map(|stage| stage.name.as_str()).collect();
        let mut results = HashMap::<_, Vec<_>>::new();
        for result in report.results.iter().filter(|result| result.outcome == Outcome::Skipped) {
            if let Some(name) = report.stage_of(&result.object).filter(|name| names.contains(name)) {
                results.entry(name).or_default().push(result);
            }
        }
        Self { report, results, are_listed: lists_skipped(report) }
    }

    pub(super) fn stands_for(&self, result: &ObjectResult) -> bool {
        result.outcome == Outcome::Skipped
            && self.report.stage_of(&result.object).is_some_and(|name| self.results.contains_key(name))
    }

    /// What follows the word "skipped": ` (12 objects): it needs stage network, which did not finish`.
    pub(super) fn detail(&self, stage: &str) -> Option<String> {
        let results = self.results.get(stage)?;
        let cause = results.first()?.cause.as_deref().unwrap_or_default();
        Some(format!(" ({}): {cause}", counted(results.len(), "object")))
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = String> {
        let line = |stage: &StageResult| Some(format!("stage {} skipped{}", stage.name, self.detail(&stage.name)?));
        self.report.stages.iter().filter_map(line)
    }
}

fn timeout_advice(tally: Tally) -> Option<&'static str> {
    match tally {
        Tally::Applied => Some(
            "raise --timeout, exempt an object with the annotation bootapply/wait: \"false\", or name its rule in \
             bootapply/ready-when",
        ),
        Tally::Awaited | Tally::Values => Some("raise --timeout, or name another state to wait for with --for"),
        _ => None,
    }
}

fn unready(entry: &ObjectHealth, exit: Exit, timed_out: bool) -> ListedFailure<'_> {
    let state = match entry.health {
        Health::Failed => "failed",
        _ if matches!(exit, Exit::Interrupted | Exit::Terminated) => "interrupted",
        _ if timed_out => "timed out",
        _ => "not ready",
    };
    let mut problem = Problem::new(format!("{state}: {}", entry.detail));
    problem.source = entry.source.clone();
    problem.object = Some(Box::new(entry.object.clone()));
    ListedFailure { problem, findings: &entry.findings }
}

fn fold_alike(failures: Vec<ListedFailure<'_>>) -> Vec<ListedFailure<'_>> {
    let mut counts = HashMap::<_, usize>::new();
    let (mut listed, mut overflowing) = (Vec::new(), Vec::new());
    for failure in failures {
        let causes = (failure.problem.cause.clone(), failure.findings.first().map(|finding| finding.cause.clone()));
        let count = counts.entry(causes.clone()).or_default();
        *count += 1;
        if *count <= MOST_ALIKE {
            listed.push(failure);
        } else if *count == MOST_ALIKE + 1 {
            overflowing.push(causes);
        }
    }
    for causes in overflowing {
        listed.push(Problem::new(format!("and {} more objects: {}", counts[&causes] - MOST_ALIKE, causes.0)).into());
    }
    listed
}
