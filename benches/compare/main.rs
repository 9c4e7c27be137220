//! Times bootapply, its peers and the server's floor on fresh clusters. See docs/performance.md.

mod measure;
mod tools;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use testbed::{ControlPlane, Lag, User};

use self::measure::Sample;
use self::tools::Tool;
use self::workload::Workload;

#[derive(Parser)]
struct Options {
    /// More workloads: directories of manifests
    directories: Vec<PathBuf>,
    /// Fresh clusters for each tool and workload
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Only the workloads with these names
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Only these tools
    #[arg(long, value_delimiter = ',', default_value = "bootapply,floor,kubectl,kapp")]
    tools: Vec<Tool>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    measure::serve_if_asked();
    let options = Options::parse();
    let scratch = tempfile::tempdir().unwrap();
    let tools: Vec<_> = options.tools.iter().copied().filter(|tool| tool.is_available()).collect();
    println!("| Workload | Tool | Run | Median s | Range s | Times bootapply's | Requests | Applies | Peak MB |");
    println!("|---|---|---|--:|--:|--:|--:|--:|--:|");
    for workload in workload::all(scratch.path(), &options.directories) {
        if !options.only.is_empty() && !options.only.contains(&workload.name) {
            continue;
        }
        let mut samples = vec![[Vec::new(), Vec::new()]; tools.len()];
        for _ in 0..options.runs {
            for (&tool, [first, again]) in tools.iter().zip(&mut samples) {
                let mut taken = run(tool, &workload).into_iter();
                first.extend(taken.next());
                again.extend(taken);
            }
        }
        for (phase, name) in ["first", "again"].into_iter().enumerate() {
            let ours = tools
                .iter()
                .position(|&tool| tool == Tool::Bootapply)
                .map(|index| median(&samples[index][phase]).seconds);
            for (tool, samples) in tools.iter().zip(&samples).filter(|(_, samples)| !samples[phase].is_empty()) {
                println!(
                    "| {} | {} | {name} | {} |",
                    workload.name,
                    format!("{tool:?}").to_lowercase(),
                    cells(&samples[phase], ours)
                );
            }
        }
    }
}

/// A first run on a fresh cluster, and then a run that finds nothing to change.
fn run(tool: Tool, workload: &Workload) -> Vec<Sample> {
    let plane = ControlPlane::up();
    let paths = testbed::paths_of(&plane.api, &workload.objects(), "default");
    workload.crowd(&plane);
    // The server is still busy with its own start.
    std::thread::sleep(Duration::from_secs(1));
    let lag = (!workload.round_trip.is_zero()).then(|| Lag::start("127.0.0.1", plane.port, workload.round_trip));
    let url = format!("https://127.0.0.1:{}", lag.as_ref().map_or(plane.port, |lag| lag.port));
    std::fs::write(plane.file("client"), plane.kubeconfig_for(&url, User::Admin).to_string()).unwrap();

    let first = tool.run(&plane, &url, workload, &paths, true);
    let absent = testbed::absent(&plane.api, &paths);
    assert!(absent.is_empty(), "{tool:?} left {} objects out, such as {}", absent.len(), absent[0]);
    std::thread::sleep(Duration::from_secs(2));
    [first].into_iter().chain((tool != Tool::Floor).then(|| tool.run(&plane, &url, workload, &paths, false))).collect()
}

fn median(samples: &[Sample]) -> Sample {
    let mut sorted = samples.to_vec();
    sorted.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    sorted[sorted.len() / 2]
}

fn cells(samples: &[Sample], ours: Option<f64>) -> String {
    let Sample { seconds, requests, applies, .. } = median(samples);
    let times = samples.iter().map(|sample| sample.seconds);
    let (least, most) = (times.clone().fold(f64::MAX, f64::min), times.fold(0.0, f64::max));
    let ratio = ours.map(|ours| format!("{:.2}", seconds / ours)).unwrap_or_default();
    let peak = samples.iter().map(|sample| sample.peak_bytes).max().filter(|&bytes| bytes > 0);
    let peak = peak.map(|bytes| format!("{:.0}", bytes as f64 / 1e6)).unwrap_or_default();
    format!("{seconds:.3} | {least:.3}-{most:.3} | {ratio} | {requests} | {applies} | {peak}")
}
