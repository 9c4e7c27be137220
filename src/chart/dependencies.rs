//! A chart's dependencies: which of them are packaged, and whose `crds/` an install applies.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::helm::{self, HelmDirectory};
use super::model::Templates;
use crate::json::{Json, encode};
use crate::run::Run;
use crate::source::SourceError;

/// A chart and all its dependencies, by their paths in the chart. An archive counts as a directory.
pub(crate) type Outline = BTreeMap<PathBuf, Member>;

#[derive(Default)]
pub(crate) struct Member {
    pub name: String,
    pub version: String,
    /// As Chart.yaml or requirements.yaml lists them.
    pub dependencies: Value,
    /// Its values.yaml.
    pub defaults: Vec<u8>,
    /// The positions of its files in [`Templates::crds`].
    pub crds: Vec<usize>,
}

impl Templates {
    /// The names of those of `crds` that an install with these values applies.
    pub(crate) async fn enabled_crds(&self, run: &Run) -> Result<Vec<String>, SourceError> {
        let name_at = |index: usize| Some(self.crds.get(index)?.name.file.to_string());
        if self.outline.values().skip(1).all(|dependency| dependency.crds.is_empty()) {
            return Ok((0..self.crds.len()).filter_map(name_at).collect());
        }
        // Helm weighs the conditions, tags and aliases, in a copy without templates, schemas or `kubeVersion`.
        const MARK: &str = "# position ";
        let directory = HelmDirectory::new()?;
        for (place, Member { name, version, dependencies, defaults, crds }) in &self.outline {
            let place = Path::new("chart").join(place.to_string_lossy().replace(".tgz", ".tgz.d"));
            let write = |name: &str, content: &[u8]| directory.write(&place.join(name).to_string_lossy(), content);
            let metadata =
                json!({ "apiVersion": "v2", "name": name, "version": version, "dependencies": dependencies });
            write("Chart.yaml", encode(&metadata).as_bytes())?;
            write("values.yaml", defaults)?;
            write("crds/all.yaml", crds.iter().map(|index| format!("{MARK}{index}\n")).collect::<String>().as_bytes())?;
        }
        let mut command = directory.helm("template");
        command.args(["--include-crds", "--values=-", "--namespace=default", "--", "outline"]);
        let values = format!("{}\n", encode(&self.values));
        let printed = helm::template(command.arg(directory.path("chart")), values.as_bytes(), run, &Default::default())
            .await?
            .bytes;
        let printed = String::from_utf8_lossy(&printed);
        let enabled: BTreeSet<_> = printed.lines().filter_map(|line| line.strip_prefix(MARK)?.parse().ok()).collect();
        Ok(enabled.into_iter().filter_map(name_at).collect())
    }

    /// Whether a file comes from an archive in `charts/`. `name` is one of `crds`, or a template's as Helm prints it.
    pub(crate) fn is_packaged(&self, name: &str) -> bool {
        let (mut place, mut parts) = (Path::new(""), name.split('/').skip(1));
        while let (Some("charts"), Some(called)) = (parts.next(), parts.next()) {
            // Helm calls a dependency by its alias or its name, and `crds` calls it by its entry in `charts/`.
            let mut listed = self.outline.get(place).into_iter().flat_map(|parent| parent.dependencies.items());
            let name = listed.find(|entry| entry["alias"] == called).map_or(called, |entry| entry["name"].text());
            let charts = place.join("charts");
            let named = self.outline.iter().find(|(path, found)| path.parent() == Some(&charts) && found.name == name);
            let Some((path, _)) = named.or(self.outline.get_key_value(&charts.join(called))) else { break };
            place = path;
        }
        is_in_archive(place)
    }
}

pub(super) fn is_in_archive(place: &Path) -> bool {
    place.iter().any(|part| part.as_encoded_bytes().ends_with(b".tgz"))
}
