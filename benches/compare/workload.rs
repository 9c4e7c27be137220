//! The list of workloads: what is applied, to what, and over which link.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use crate::directory::Directory;
use crate::measure::{Measured, Phase};
use crate::tool::{Contender, Tool};
use crate::{charts, input, platform, staged};

const LONG_ROUND_TRIP: Duration = Duration::from_millis(30);

pub struct Workload {
    pub name: String,
    scenario: Scenario,
}

enum Scenario {
    Directory(Directory),
    /// Without stages, the same files are one stage.
    Staged {
        bundles: PathBuf,
        has_stages: bool,
    },
    Charts {
        bundles: PathBuf,
    },
    Platform,
}

impl Workload {
    pub fn measure(&self, contender: &Contender) -> Measured {
        match &self.scenario {
            Scenario::Charts { bundles } => charts::measure(bundles, contender),
            _ if contender.tool == Tool::Helmfile => Ok(Vec::new()),
            Scenario::Directory(directory) => directory.measure(contender),
            Scenario::Staged { bundles, has_stages } => staged::measure(bundles, *has_stages, contender),
            Scenario::Platform => platform::measure(contender),
        }
    }
}

/// Generated manifests are written to `scratch`.
pub fn all(scratch: &Path, directories: &[PathBuf], bundles: Option<&Path>) -> Vec<Workload> {
    let tenants = |count: usize| {
        let path = scratch.join(format!("tenants-{count}"));
        testbed::tenants::write(&path, count);
        Directory::on_loopback(path)
    };
    let config_maps = |count: usize, bytes: usize| {
        let maps = input::config_maps("ours", count, bytes);
        let path = scratch.join(format!("maps-{count}-{bytes}.yaml"));
        Directory::on_loopback(input::save(path, maps.iter().map(Value::to_string)))
    };
    let far = |near: Directory| Directory { round_trip: LONG_ROUND_TRIP, ..near };

    let mut workloads = Vec::new();
    let mut add = |name: &str, directory| {
        workloads.push(Workload { name: name.to_owned(), scenario: Scenario::Directory(directory) });
    };
    for path in bundles.map(|bundles| bundles.join("kube-prometheus")).iter().chain(directories) {
        let name = path.file_name().unwrap().to_string_lossy();
        let near = Directory::on_loopback(path.clone());
        add(&name, Directory { phases: &[Phase::First, Phase::Again, Phase::RoundTrips], ..near.clone() });
        let phases = &[Phase::Again, Phase::RoundTrips];
        add(&format!("{name}-prune"), Directory { phases, prunes: true, ..near.clone() });
        add(&format!("{name}-30ms"), far(near.clone()));
        let narrow = Directory { bits_per_second: Some(10_000_000), phases: &[Phase::Again], ..far(near) };
        add(&format!("{name}-10mbit"), narrow);
    }
    if let Some(bundles) = bundles {
        let objects = ["kube-prometheus", "rook"].into_iter().flat_map(|name| input::objects(&bundles.join(name)));
        let crds = objects.filter(|object| object["kind"] == "CustomResourceDefinition").map(|crd| crd.to_string());
        let idle = Directory {
            phases: &[Phase::First],
            ..Directory::on_loopback(input::save(scratch.join("crds.yaml"), crds))
        };
        add("crds", idle.clone());
        add("crds-starved", Directory { busy_loops: 6, ..idle });
    }
    add("2005", tenants(200));
    add("2005-30ms", far(tenants(200)));
    add("20005", tenants(2000));
    add("1", config_maps(1, 5));
    add("30", config_maps(30, 5));
    add("30-crowded", Directory { bystanders: 20_000, ..config_maps(30, 5) });
    let large = config_maps(30, 300_000);
    add("30-large-1mbit", Directory { bits_per_second: Some(1_000_000), phases: &[Phase::First], ..large });

    if let Some(bundles) = bundles {
        for (name, has_stages) in [("staged", true), ("unstaged", false)] {
            workloads.push(Workload {
                name: name.into(),
                scenario: Scenario::Staged { bundles: bundles.into(), has_stages },
            });
        }
        workloads.push(Workload { name: "charts".into(), scenario: Scenario::Charts { bundles: bundles.into() } });
    }
    workloads.push(Workload { name: "platform".into(), scenario: Scenario::Platform });
    workloads
}
