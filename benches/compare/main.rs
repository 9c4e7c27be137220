//! Times bootapply, its peers and the server's floor on fresh clusters. See docs/performance.md.

mod chart;
mod charts;
mod directory;
mod floor;
mod input;
mod measure;
mod platform;
mod staged;
mod table;
mod tool;
mod workload;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use clap::Parser;

use self::table::Table;
use self::tool::{Contender, Tool};

#[derive(Parser)]
struct Options {
    /// More workloads: directories of manifests
    directories: Vec<PathBuf>,
    /// A directory of install bundles, for the workloads kube-prometheus, crds, staged and charts
    #[arg(long, value_name = "DIR")]
    bundles: Option<PathBuf>,
    /// The binary to measure [default: what scripts/build-static builds]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// An earlier binary, to measure as the tool `before`
    #[arg(long, value_name = "FILE")]
    before: Option<PathBuf>,
    /// Fresh clusters for each tool and workload
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Only the workloads with these names
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Only these tools
    #[arg(long, value_delimiter = ',', default_value = "bootapply,before,floor,kubectl,kapp,helmfile")]
    tools: Vec<Tool>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    measure::serve_if_asked();
    let options = Options::parse();
    let scratch = tempfile::tempdir().unwrap();
    let mut workloads = workload::all(scratch.path(), &options.directories, options.bundles.as_deref());
    let names: Vec<_> = workloads.iter().map(|workload| workload.name.as_str()).collect();
    if let Some(unknown) = options.only.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no workload {unknown}; with these options there are {}", names.join(", "));
        return ExitCode::from(2);
    }
    workloads.retain(|workload| options.only.is_empty() || options.only.contains(&workload.name));

    let contenders: Vec<_> = options.tools.iter().filter_map(|&tool| contender(tool, &options)).collect();
    let mut table = Table::start(&contenders);
    let mut exit = ExitCode::SUCCESS;
    for workload in &workloads {
        // The tools take turns, so that a drift in the machine's speed affects all alike.
        for contender in (0..options.runs).flat_map(|_| &contenders) {
            match workload.measure(contender) {
                Ok(samples) => table.record(&workload.name, contender.tool, samples),
                Err(failure) => {
                    eprintln!("{}: {:?} failed: {failure}", workload.name, contender.tool);
                    exit = ExitCode::FAILURE;
                }
            }
        }
        table.print_rows(&workload.name);
    }
    exit
}

/// None for a tool whose program is not there.
fn contender(tool: Tool, options: &Options) -> Option<Contender> {
    let program = match tool {
        Tool::Bootapply => options.binary.clone().unwrap_or_else(build_static).canonicalize().unwrap(),
        Tool::Before => options.before.as_ref()?.canonicalize().unwrap(),
        Tool::Floor => PathBuf::new(),
        Tool::Kubectl => testbed::binaries::find("kubectl"),
        Tool::Kapp => testbed::binaries::on_path("kapp")?,
        Tool::Helmfile => options.bundles.as_ref().map(|_| testbed::binaries::find("helmfile"))?,
    };
    Some(Contender { tool, program })
}

fn build_static() -> PathBuf {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let built = Command::new(project.join("scripts/build-static")).stderr(Stdio::inherit()).output().unwrap();
    assert!(built.status.success(), "scripts/build-static failed");
    project.join(String::from_utf8(built.stdout).unwrap().trim())
}
