//! Decides what is printed of each event and of a command's end, and on which stream.

use std::collections::{HashMap, HashSet};
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write as _};
use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anstream::{AutoStream, ColorChoice};
use bootapply::{DiffStat, Event, Health, Input, ObjectHealth, ObjectId, ObjectResult, Outcome, Problem, Report};
use serde::Serialize;

use super::ending::{Ending, Exit, Tally};
use super::failures::{self, ListedFailure, SkippedStages, input_order};
use super::screen::{self, Message};
use super::table;
use super::words::{BAD, CauseDisplay, NOTABLE, PLAIN, Palette, QUIET, counted, is_hazard};
use crate::cli::args::Verbosity;

#[derive(Clone, Copy)]
pub struct Style {
    pub tally: Tally,
    pub json: bool,
    pub dry_run: bool,
    /// A diff is summed up, and not shown.
    pub stat: bool,
}

pub struct Printer {
    screen: Sender<Message>,
    style: Style,
    is_quiet: bool,
    is_verbose: bool,
    has_live_line: bool,
    out: Palette,
    err: Palette,
    state: Mutex<PrinterState>,
    started: Instant,
}

#[derive(Default)]
struct PrinterState {
    done: usize,
    total: usize,
    /// Each object's states so far, in words without their numbers.
    told: HashSet<(ObjectId, String)>,
    /// The results that are printed at the end, in the input's order.
    held_back: Vec<ObjectResult>,
    /// The causes of the warnings that were printed, and how many later warnings had one of them.
    warned: HashSet<String>,
    repeated_warnings: usize,
}

/// What is worth saying about progress: counts go on a terminal's live line, and only news gets a line of its own.
impl PrinterState {
    /// The live line after an event, if the event changes it.
    fn live_line(&mut self, event: &Event) -> Option<String> {
        match event {
            Event::Started { objects, .. } => self.total = *objects,
            Event::Object(_) => self.done += 1,
            Event::Readiness { ready, total, .. } => return Some(format!("{ready} of {total} ready")),
            Event::Waiting { reason, .. } if self.total == 0 => return Some(reason.clone()),
            _ => return None,
        }
        Some(format!("{} of {} objects", self.done, self.total.max(self.done)))
    }

    /// False if the same was said of the object before, apart from the counts.
    fn is_news(&mut self, entry: &ObjectHealth) -> bool {
        let words = entry.detail.replace(|c: char| c.is_ascii_digit(), "");
        self.told.insert((entry.object.clone(), format!("{} {words}", entry.health)))
    }
}

pub fn cannot_start(error: io::Error) -> i32 {
    let _ = writeln!(io::stderr(), "error: cannot start: {error}");
    Exit::NotAsAsked as i32
}

impl Printer {
    pub fn start(style: Style, verbosity: &Verbosity) -> io::Result<Self> {
        let out = Palette(AutoStream::choice(&io::stdout()) != ColorChoice::Never);
        let err = Palette(AutoStream::choice(&io::stderr()) != ColorChoice::Never);
        // Whatever reads our stdout may be writing to the same terminal.
        let has_live_line = err.0 && io::stderr().is_terminal() && io::stdout().is_terminal();
        let screen = screen::start()?;
        screen::show_logs(verbosity.verbose, screen.clone());
        let (is_quiet, is_verbose, state) = (verbosity.quiet, verbosity.verbose > 0, Mutex::default());
        Ok(Self { screen, style, is_quiet, is_verbose, has_live_line, out, err, state, started: Instant::now() })
    }

    pub fn is_quiet(&self) -> bool {
        self.is_quiet
    }

    fn state(&self) -> MutexGuard<'_, PrinterState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send(&self, message: Message) {
        // The screen's thread outlives every sender.
        let _ = self.screen.send(message);
    }

    /// For text of our own making, and for manifests, whose encoders escape what a terminal would act on.
    pub fn verbatim(&self, text: String) {
        self.send(Message::Out(text));
    }

    pub fn line(&self, text: &str) {
        self.verbatim(self.out.line(PLAIN, text));
    }

    pub fn json(&self, value: &impl Serialize) {
        let mut line = String::new();
        for c in serde_json::to_string(value).unwrap_or_default().chars() {
            let _ = if is_hazard(c) { write!(line, "\\u{:04x}", u32::from(c)) } else { line.write_char(c) };
        }
        self.verbatim(line + "\n");
    }

    pub fn note(&self, text: &str) {
        self.send(Message::Err(self.err.line(PLAIN, text)));
    }

    pub fn ask(&self, question: &str) {
        self.send(Message::Progress(None));
        self.send(Message::Err(question.to_owned()));
    }

    /// In text, warnings with the same cause are one, which names the first place. With `-v` each has its own.
    pub fn warnings(&self, warnings: &[Problem]) {
        if self.style.json || self.is_verbose {
            return warnings.iter().for_each(|warning| self.event(&Event::Warning(warning.clone())));
        }
        let mut counts = HashMap::<&str, usize>::new();
        for warning in warnings {
            *counts.entry(&warning.cause).or_default() += 1;
        }
        for warning in warnings {
            let Some(count) = counts.remove(warning.cause.as_str()) else { continue };
            let mut warning = warning.clone();
            if count > 1 {
                warning.cause += &format!(" (and in {}; -v lists them)", counted(count - 1, "more place"));
            }
            self.event(&Event::Warning(warning));
        }
    }

    pub fn skipped_files(&self, files: &[PathBuf]) {
        if self.is_verbose {
            files.iter().for_each(|file| self.note(&format!("skipped {}", file.display())));
        } else if !files.is_empty() {
            self.note(&format!("files skipped for not ending in .yaml, .yml or .json: {}; -v lists them", files.len()));
        }
    }

    pub fn result(&self, result: &ObjectResult) {
        self.event(&Event::Object(result.clone()));
    }

    pub fn manifests(&self, input: &Input, as_json: bool) {
        if !as_json {
            return input.manifests().for_each(|manifest| self.verbatim(format!("---\n{}", manifest.yaml())));
        }
        self.verbatim(r#"{"apiVersion":"v1","kind":"List","items":["#.to_owned());
        for (index, manifest) in input.manifests().enumerate() {
            self.verbatim(format!("{}\n{}", if index == 0 { "" } else { "," }, manifest.json()));
        }
        self.verbatim("\n]}\n".to_owned());
    }

    pub fn event(&self, event: &Event) {
        if self.has_live_line
            && let Some(text) = self.state().live_line(event)
        {
            self.send(Message::Progress(Some(self.err.paint(PLAIN, &text))));
        }
        if (self.is_quiet
            || self.style.tally == Tally::Values && matches!(event, Event::Server { .. } | Event::Health(_)))
            && !is_change_or_problem(event)
        {
            return;
        }
        match event {
            Event::Object(result) if self.holds_back(result) => self.state().held_back.push(result.clone()),
            // The closing list gives a failure's cause.
            Event::Object(result) if result.outcome == Outcome::Failed => self.show(result, CauseDisplay::LeftOut),
            Event::Object(result) => self.show(result, CauseDisplay::Shown),
            _ => {
                if self.style.json {
                    self.json(event);
                }
                self.progress_text(event).into_iter().for_each(|text| self.send(Message::Err(text)));
            }
        }
    }

    /// A diff is compared between runs, so it must not follow the order of the server's replies. Whether a skipped
    /// object's cause goes on its line or in the closing list is known only at the end.
    fn holds_back(&self, result: &ObjectResult) -> bool {
        self.style.tally == Tally::Compared || result.outcome == Outcome::Skipped && !self.style.json
    }

    /// With `-v`, no warning counts as repeated.
    fn is_repeated(&self, warning: &Problem) -> bool {
        let mut state = self.state();
        let is_repeated = !self.is_verbose && !state.warned.insert(warning.cause.clone());
        state.repeated_warnings += usize::from(is_repeated);
        is_repeated
    }

    fn progress_text(&self, event: &Event) -> Option<String> {
        Some(match event {
            Event::Server { url, origin, .. } => self.err.line(QUIET, &format!("using {url} ({origin})")),
            Event::StageStarted { name, .. } if self.style.tally != Tally::Compared => {
                self.err.line(PLAIN.bold(), &format!("stage {name}"))
            }
            Event::Waiting { reason, .. } => self.err.line(PLAIN, reason),
            Event::Warning(problem) if self.is_repeated(problem) => return None,
            Event::Warning(problem) => self.err.problem(("warning", NOTABLE), problem, &[]),
            Event::Health(entry) if self.state().is_news(entry) => self.err.health(
                entry,
                if entry.health == Health::Failed { CauseDisplay::LeftOut } else { CauseDisplay::Shown },
            ),
            Event::Diagnosis { object, cause, .. } => self.err.line(NOTABLE, &format!("  {object}: {cause}")),
            _ => return None,
        })
    }

    fn show(&self, result: &ObjectResult, cause: CauseDisplay) {
        let line = |palette: Palette| palette.result(result, self.style.dry_run, cause);
        if self.style.json && self.style.stat {
            let mut without_diff = result.clone();
            without_diff.diff = None;
            self.json(&Tagged { stat: result.diff_stat(), ..tagged("object", without_diff) });
        } else if self.style.json {
            self.json(&tagged("object", result));
        } else if self.style.tally != Tally::Compared {
            self.verbatim(line(self.out));
        } else if !matches!(result.outcome, Outcome::Unchanged | Outcome::Absent) {
            // A diff's stdout holds nothing but the diff.
            self.send(Message::Err(line(self.err)));
            result.diff.iter().for_each(|diff| self.verbatim(self.out.diff(diff)));
        }
    }

    pub fn finish(&self, ending: &Ending) {
        self.send(Message::Progress(None));
        let repeated = self.state().repeated_warnings;
        if repeated > 0 {
            self.note(&format!("the warnings above also hold in {}; -v lists them", counted(repeated, "more place")));
        }
        let failures = failures::of(ending, self.style.tally);
        self.show_held_back(ending);
        if let Some(report) = &ending.report {
            self.show_health(report);
            if self.style.tally == Tally::Values && ending.exit == Exit::Done {
                report.health.iter().filter_map(|entry| entry.value.as_deref()).for_each(|value| self.value(value));
            }
        }
        self.show_failures(ending, &failures);
        let total = self.show_total(ending);
        if ending.exit != Exit::Done {
            write_termination_log(&failures, total);
        }
    }

    fn show_held_back(&self, ending: &Ending) {
        let no_report = Report::default();
        let report = ending.report.as_ref().unwrap_or(&no_report);
        let positions: HashMap<_, _> = report.stages.iter().map(|stage| stage.name.as_str()).zip(0..).collect();
        let position = |result: &ObjectResult| report.stage_of(&result.object).and_then(|name| positions.get(name));
        let mut results = std::mem::take(&mut self.state().held_back);
        // An event's diff hides only the secret values that were known by then. The report's hides all of the run's.
        let key = |result: &ObjectResult| (result.object.clone(), result.source.as_ref().map(ToString::to_string));
        let diffs: HashMap<_, _> =
            report.results.iter().filter_map(|result| Some((key(result), result.diff.as_ref()?))).collect();
        for result in results.iter_mut().filter(|result| result.diff.is_some()) {
            result.diff = diffs.get(&key(result)).map(|&diff| diff.clone());
        }
        if !self.style.json {
            let skipped = SkippedStages::of(report);
            results.retain(|result| !skipped.stands_for(result));
            // Otherwise the closing list or the table of stages has these lines.
            if !skipped.are_listed && (self.is_quiet || self.style.tally == Tally::Compared) {
                let print = if self.style.tally == Tally::Compared { Self::note } else { Self::line };
                skipped.lines().for_each(|line| print(self, &line));
            }
        }
        results.sort_by(|a, b| input_order(&a.source, &a.object).cmp(&input_order(&b.source, &b.object)));
        results.sort_by_key(|result| position(result).copied().unwrap_or(usize::MAX));

        let listed: HashSet<_> = failures::listed_results(report).into_iter().map(|result| &result.object).collect();
        let with_cause = |result: ObjectResult| {
            let cause = if listed.contains(&result.object) { CauseDisplay::LeftOut } else { CauseDisplay::Shown };
            (result, cause)
        };
        let results: Vec<_> = results.into_iter().map(with_cause).collect();
        if self.style.stat && !self.style.json {
            self.verbatim(table::diff_stat(self.out, report, &results));
        } else {
            results.iter().for_each(|(result, cause)| self.show(result, *cause));
        }
    }

    /// A script gets the value as it is, and a terminal gets it as text.
    fn value(&self, value: &str) {
        if io::stdout().is_terminal() {
            value.lines().for_each(|line| self.line(line));
        } else {
            self.verbatim(format!("{value}\n"));
        }
    }

    fn show_health(&self, report: &Report) {
        let is_shown = |entry: &&ObjectHealth| !self.is_quiet || entry.health != Health::Ready;
        let entries = report.health.iter().filter(is_shown);
        if self.style.json {
            for entry in entries {
                self.json(&Tagged { stage: report.stage_of(&entry.object), ..tagged("status", entry) });
            }
            report.charts.iter().for_each(|chart| self.json(&tagged("chart", chart)));
            report.sets.iter().for_each(|set| self.json(&tagged("set", set)));
        } else if self.style.tally == Tally::Sets {
            self.verbatim(table::sets(self.out, &report.sets));
        } else if self.style.tally == Tally::Verdict {
            self.verbatim(table::status(self.out, report, entries.collect(), screen::columns()));
            if !self.is_quiet {
                self.verbatim(table::charts(self.out, &report.charts));
            }
        } else if self.style.tally == Tally::Awaited {
            let ready = entries.filter(|entry| entry.health == Health::Ready);
            ready.for_each(|entry| self.verbatim(self.out.health(entry, CauseDisplay::Shown)));
        }
    }

    fn show_failures(&self, ending: &Ending, failures: &[ListedFailure<'_>]) {
        let follows_results = ending.report.is_some() && !failures.is_empty();
        let mut text = if follows_results { "\n".to_owned() } else { String::new() };
        for ListedFailure { problem, findings } in failures {
            text += &self.err.problem(("error", BAD), problem, findings);
        }
        self.send(Message::Err(text));
    }

    /// Returns the total in words, if the command has one.
    fn show_total(&self, ending: &Ending) -> Option<String> {
        let Style { tally, json, dry_run, .. } = self.style;
        let seconds = self.started.elapsed().as_secs_f64();
        let caveat = if dry_run { " (dry run)" } else { "" };
        let total = ending.total(tally).map(|total| format!("{total} in {seconds:.1}s{caveat}"));
        if json {
            ending.errors.iter().for_each(|error| self.json(&tagged("error", error)));
            let mut summary = ending.summary(tally);
            summary["dry_run"] = dry_run.into();
            summary["seconds"] = ((seconds * 1e3).round() / 1e3).into();
            self.json(&summary);
        } else if tally == Tally::Compared {
            total.iter().for_each(|total| self.note(total));
        } else {
            if let Some(report) = &ending.report
                && !self.is_quiet
            {
                self.verbatim(table::stages(self.out, &report.stages, &SkippedStages::of(report)));
            }
            total.iter().for_each(|total| self.line(total));
        }
        total
    }

    /// Whether all of stdout was delivered.
    pub async fn flush(&self) -> bool {
        let (answer, answered) = tokio::sync::oneshot::channel();
        self.send(Message::Flush(answer));
        answered.await.unwrap_or(false)
    }
}

/// A line of JSON that is no event of the library's.
#[derive(Serialize)]
struct Tagged<'a, T> {
    event: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    stage: Option<&'a str>,
    #[serde(flatten)]
    body: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    stat: Option<DiffStat>,
}

fn tagged<'a, T>(event: &'static str, body: T) -> Tagged<'a, T> {
    Tagged { event, stage: None, body, stat: None }
}

/// What `--quiet` keeps.
fn is_change_or_problem(event: &Event) -> bool {
    match event {
        Event::Object(result) => !matches!(result.outcome, Outcome::Unchanged | Outcome::Absent),
        Event::Warning(_) => true,
        _ => false,
    }
}

/// A kubelet shows this file in the pod's status, and keeps only 4 kB of it. Outside a pod the file does not exist,
/// and is not created.
fn write_termination_log(failures: &[ListedFailure<'_>], total: Option<String>) {
    const MOST_FAILURES: usize = 3;
    const LONGEST_LINE: usize = 300;
    let Ok(mut file) = std::fs::File::options().write(true).truncate(true).open("/dev/termination-log") else { return };
    let mut lines = Vec::new();
    for ListedFailure { problem, findings } in failures.iter().take(MOST_FAILURES) {
        lines.push(problem.to_string());
        lines.extend(findings.first().map(ToString::to_string));
    }
    lines.extend(total);
    let shortened = |line: &String| Palette(false).line(PLAIN, &line.chars().take(LONGEST_LINE).collect::<String>());
    let _ = file.write_all(lines.iter().map(shortened).collect::<String>().as_bytes());
}
