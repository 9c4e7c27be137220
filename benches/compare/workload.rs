//! What is applied, to what, and over which link.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bootapply::{Input, LoadOptions};
use serde_json::{Value, json};
use testbed::ControlPlane;

#[derive(Clone)]
pub struct Workload {
    pub name: String,
    pub directory: PathBuf,
    pub round_trip: Duration,
    /// Other people's ConfigMaps, in the same namespace.
    bystanders: usize,
}

pub fn all(scratch: &Path, directories: &[PathBuf]) -> Vec<Workload> {
    let at = |name: &str, directory: PathBuf| Workload {
        name: name.to_owned(),
        directory,
        round_trip: Duration::ZERO,
        bystanders: 0,
    };
    let tenants = |name: &str, count| {
        testbed::tenants::write(&scratch.join(name), count);
        at(name, scratch.join(name))
    };
    let config_maps = |name: &str, count| {
        fs::create_dir(scratch.join(name)).unwrap();
        let documents: String =
            (0..count).map(|index| format!("---\n{}\n", config_map(&format!("ours-{index}")))).collect();
        fs::write(scratch.join(name).join("maps.yaml"), documents).unwrap();
        at(name, scratch.join(name))
    };
    let given =
        directories.iter().map(|directory| at(&directory.file_name().unwrap().to_string_lossy(), directory.clone()));
    let near: Vec<_> = given.chain([tenants("2005", 200)]).collect();
    let far = near.iter().map(|near| Workload {
        name: format!("{}-30ms", near.name),
        round_trip: Duration::from_millis(30),
        ..near.clone()
    });
    let small = config_maps("30", 30);
    let crowded = Workload { name: "30-crowded".into(), bystanders: 20_000, ..small.clone() };
    near.iter().cloned().chain(far).chain([tenants("20005", 2000), config_maps("1", 1), small, crowded]).collect()
}

fn config_map(name: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": { "key": "value" } })
}

impl Workload {
    fn input(&self) -> Input {
        bootapply::load(&[&self.directory], &LoadOptions::default()).unwrap()
    }

    pub fn objects(&self) -> Vec<Value> {
        self.input().manifests().map(|manifest| serde_json::from_str(manifest.json()).unwrap()).collect()
    }

    pub fn crowd(&self, plane: &ControlPlane) {
        let objects: Vec<_> = (0..self.bystanders).map(|index| config_map(&format!("bystander-{index}"))).collect();
        crate::tools::floor(&plane.api, &objects, &testbed::paths_of(&plane.api, &objects, "default"));
    }

    /// For kubectl, which must be given CRDs first, and namespaces before what is in them: a file of CRDs, if any, and one of the rest.
    pub fn split(&self, into: &Path) -> (Option<PathBuf>, PathBuf) {
        let input = self.input();
        let (definitions, mut rest): (Vec<_>, Vec<_>) =
            input.manifests().partition(|manifest| manifest.id().kind.kind == "CustomResourceDefinition");
        rest.sort_by_key(|manifest| (manifest.id().kind.kind != "Namespace", manifest.id().kind.kind == "APIService"));
        let save = |name: &str, manifests: &[&bootapply::Manifest]| {
            fs::write(
                into.join(name),
                manifests.iter().map(|manifest| format!("---\n{}", manifest.yaml())).collect::<String>(),
            )
            .unwrap();
            into.join(name)
        };
        ((!definitions.is_empty()).then(|| save("definitions.yaml", &definitions)), save("rest.yaml", &rest))
    }
}
