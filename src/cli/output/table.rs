//! Tables: the health of objects, the releases of charts, the time of each stage, and the size of each diff.

use bootapply::{
    ChartOutcome, ChartStatus, ObjectHealth, ObjectResult, Outcome, Report, SetOutcome, SetStatus, StageOutcome,
    StageResult,
};

use super::failures::SkippedStages;
use super::words::{BAD, CauseDisplay, GOOD, NOTABLE, PLAIN, Palette, counted, style_of};

/// One long name must not push every other row's status off the screen.
const WIDEST_NAME: usize = 100;
const STATUS_WIDTH: usize = "progressing".len();
/// A terminal that leaves less than this for the detail gets two lines an object instead of columns.
const NARROWEST_DETAIL: usize = 20;

/// The entries under the names of their stages. `columns` is the terminal's width, if there is a terminal.
pub(super) fn status(palette: Palette, report: &Report, entries: Vec<&ObjectHealth>, columns: Option<usize>) -> String {
    let name = |entry: &ObjectHealth| palette.paint(PLAIN, &entry.object.to_string());
    let Some(longest) = entries.iter().map(|entry| name(entry).chars().count()).max() else { return String::new() };
    let width = longest.clamp("OBJECT".len(), WIDEST_NAME);
    let fits = columns.is_none_or(|columns| width + STATUS_WIDTH + NARROWEST_DETAIL <= columns);

    let mut text = String::new();
    if fits {
        text += &palette.line(PLAIN.bold(), &format!("{:width$}  {:STATUS_WIDTH$}  DETAIL", "OBJECT", "STATUS"));
    }
    for (stage, entries) in by_stage(report, entries) {
        text.extend(stage.map(|stage| palette.line(PLAIN.bold(), &format!("stage {stage}"))));
        for entry in entries {
            let (style, detail) = (style_of(entry.health), palette.line(PLAIN, &entry.detail));
            text += &if fits {
                let health = palette.paint(style, &format!("{:STATUS_WIDTH$}", entry.health));
                format!("{:width$}  {health}  {detail}", name(entry))
            } else {
                format!("{}\n  {}: {detail}", name(entry), palette.paint(style, &entry.health.to_string()))
            };
            text += &palette.findings(&entry.findings);
        }
    }
    text
}

/// The stages come in the order of their first entries.
fn by_stage<'a>(report: &'a Report, entries: Vec<&'a ObjectHealth>) -> Vec<(Option<&'a str>, Vec<&'a ObjectHealth>)> {
    let mut groups: Vec<(Option<&str>, Vec<&ObjectHealth>)> = Vec::new();
    for entry in entries {
        let stage = report.stage_of(&entry.object);
        match groups.iter_mut().rfind(|(name, _)| *name == stage) {
            Some((_, group)) => group.push(entry),
            None => groups.push((stage, vec![entry])),
        }
    }
    groups
}

/// `chart ingress-nginx 4.12.0, release ingress (ingress): upgraded at 2026-01-01T12:00:00Z`, a line for each chart.
pub(super) fn charts(palette: Palette, charts: &[ChartStatus]) -> String {
    let mut text = String::new();
    for ChartStatus { release, namespace, chart, version, time, outcome, .. } in charts {
        let style = if matches!(outcome, ChartOutcome::Installed | ChartOutcome::Upgraded) { GOOD } else { BAD };
        text += &palette.paint(PLAIN, &format!("chart {chart} {version}, release {release} ({namespace}): "));
        text += &palette.paint(style, &outcome.to_string());
        text += &palette.line(PLAIN, &format!(" at {time}"));
    }
    text
}

/// `set platform  applied`, a line for each set.
pub(super) fn sets(palette: Palette, sets: &[SetStatus]) -> String {
    let width = sets.iter().map(|set| set.name.len()).max().unwrap_or(0).min(WIDEST_NAME);
    let line = |SetStatus { name, outcome, .. }: &SetStatus| {
        let style = match outcome {
            SetOutcome::Applied => GOOD,
            SetOutcome::Failed => BAD,
            _ => NOTABLE,
        };
        format!("set {name:width$}  {}", palette.line(style, &outcome.to_string()))
    };
    sets.iter().map(line).collect()
}

/// `stage network  ready in 12.3s`, a line for each stage.
pub(super) fn stages(palette: Palette, stages: &[StageResult], skipped: &SkippedStages<'_>) -> String {
    let name = |stage: &StageResult| palette.paint(PLAIN, &stage.name);
    let width = stages.iter().map(|stage| name(stage).chars().count()).max().unwrap_or(0).min(WIDEST_NAME);
    let mut text = String::new();
    for stage in stages {
        let seconds = stage.duration.as_secs_f64();
        let (style, time) = match stage.outcome {
            StageOutcome::Skipped if skipped.are_listed => (NOTABLE, String::new()),
            StageOutcome::Skipped => (NOTABLE, palette.paint(PLAIN, &skipped.detail(&stage.name).unwrap_or_default())),
            StageOutcome::Failed => (BAD, format!(" after {seconds:.1}s")),
            StageOutcome::Interrupted => (NOTABLE, format!(" after {seconds:.1}s")),
            _ => (GOOD, format!(" in {seconds:.1}s")),
        };
        text += &format!("stage {:width$}  {}{time}\n", name(stage), palette.paint(style, &stage.outcome.to_string()));
    }
    text
}

/// `diff --stat`: a line for each changed object, under its stage.
///
/// An upgrade changes a version label on most objects, so all that change in nothing else share one line.
/// `results` are in stage order, each with whether its line gives the cause.
pub(super) fn diff_stat(palette: Palette, report: &Report, results: &[(ObjectResult, CauseDisplay)]) -> String {
    let mut text = String::new();
    let mut only_labels = 0;
    let mut current_stage = None;
    for (result, cause) in results.iter().filter(|(result, _)| result.outcome != Outcome::Unchanged) {
        let stat = result.diff_stat();
        if result.outcome == Outcome::Configured && stat.is_some_and(|stat| stat.only_labels) {
            only_labels += 1;
            continue;
        }
        let stage = report.stage_of(&result.object);
        if stage != current_stage {
            let heading = stage.map_or_else(|| "no longer in the input".to_owned(), |name| format!("stage {name}"));
            text += &palette.line(PLAIN.bold(), &heading);
            current_stage = stage;
        }
        let size = stat.map(|stat| format!("+{} -{}", stat.added, stat.removed)).unwrap_or_default();
        text += &format!("{size:>10}  {}", palette.result(result, true, *cause));
    }
    if only_labels > 0 {
        text += &palette.line(PLAIN, &format!("{} would change only in labels", counted(only_labels, "object")));
    }
    text
}
