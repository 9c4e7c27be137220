//! Prints the table of docs/performance.md on standard output, and each single sample on standard error.

use std::collections::BTreeMap;

use crate::measure::{Phase, Sample};
use crate::tool::{Contender, Tool};

pub struct Table {
    /// The tools that get a column of times.
    columns: Vec<Tool>,
    samples: BTreeMap<Phase, BTreeMap<Tool, Vec<Sample>>>,
}

impl Table {
    /// Prints the head. The usual tools always get a column, so that the rows of narrowed runs fit together.
    pub fn start(contenders: &[Contender]) -> Self {
        let mut columns = vec![Tool::Bootapply, Tool::Floor, Tool::Kubectl];
        columns.extend(contenders.iter().map(|contender| contender.tool));
        columns.sort();
        columns.dedup();

        let mut titles: Vec<_> = columns.iter().map(|&tool| title(tool)).collect();
        titles.extend([
            "bootapply ÷ floor",
            "kubectl ÷ bootapply",
            "Requests (applies)",
            "Peak MB",
            "kubectl's peak MB",
            "Server CPU seconds",
            "Server CPU ÷ floor's",
        ]);
        println!("| Workload | Run | {} |", titles.join(" | "));
        println!("|---|---|{}", "--:|".repeat(titles.len()));
        Self { columns, samples: BTreeMap::new() }
    }

    pub fn record(&mut self, workload: &str, tool: Tool, samples: Vec<(Phase, Sample)>) {
        for (phase, sample) in samples {
            eprintln!("  {workload}, {}, {}: {:.3} s", label(phase), title(tool), sample.seconds);
            self.samples.entry(phase).or_default().entry(tool).or_default().push(sample);
        }
    }

    /// Prints a row for each phase that was recorded since the last call.
    pub fn print_rows(&mut self, workload: &str) {
        for (phase, by_tool) in std::mem::take(&mut self.samples) {
            let median = |tool: Tool| by_tool.get(&tool).map(|samples| median(samples));
            let ratio = |above: Tool, below: Tool| {
                let ratio = median(above)?.seconds / median(below)?.seconds;
                (phase != Phase::ExitDelay).then(|| three_digits(ratio))
            };
            let peak = |tool: Tool| {
                let bytes = by_tool.get(&tool)?.iter().filter_map(|sample| sample.peak_bytes).max()?;
                Some(format!("{:.0}", bytes as f64 / 1e6))
            };
            let counts = median(Tool::Bootapply).and_then(|sample| sample.counts);
            let server_seconds = |tool: Tool| {
                let counted = by_tool.get(&tool)?.iter().filter_map(|sample| sample.counts);
                let mut seconds: Vec<_> = counted.map(|counts| counts.server_seconds).collect();
                seconds.sort_by(f64::total_cmp);
                seconds.get(seconds.len() / 2).copied()
            };
            let (ours, floors) = (server_seconds(Tool::Bootapply), server_seconds(Tool::Floor));

            let times = self.columns.iter().map(|&tool| median(tool).map(|sample| three_digits(sample.seconds)));
            let details = [
                ratio(Tool::Bootapply, Tool::Floor),
                ratio(Tool::Kubectl, Tool::Bootapply),
                counts.map(|counts| format!("{} ({})", counts.requests, counts.applies)),
                peak(Tool::Bootapply),
                peak(Tool::Kubectl),
                ours.map(three_digits),
                ours.zip(floors).map(|(ours, floors)| three_digits(ours / floors)),
            ];
            let cells: Vec<_> = times.chain(details).map(Option::unwrap_or_default).collect();
            println!("| `{workload}` | {} | {} |", label(phase), cells.join(" | "));
        }
    }
}

fn title(tool: Tool) -> &'static str {
    match tool {
        Tool::Bootapply => "bootapply",
        Tool::Before => "Before",
        Tool::Floor => "Floor",
        Tool::Kubectl => "kubectl",
        Tool::Kapp => "kapp",
        Tool::Helmfile => "helmfile",
    }
}

fn label(phase: Phase) -> &'static str {
    match phase {
        Phase::First => "first",
        Phase::Again => "again",
        Phase::ExitDelay => "exit after the last pod",
        Phase::RoundTrips => "round trips",
    }
}

/// Of an even number of samples, the slower of the middle two.
fn median(samples: &[Sample]) -> Sample {
    let mut sorted = samples.to_vec();
    sorted.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    sorted[sorted.len() / 2]
}

fn three_digits(value: f64) -> String {
    let decimals = match value.abs() {
        ..0.1 => 3,
        ..10.0 => 2,
        _ => 1,
    };
    format!("{value:.decimals$}")
}
