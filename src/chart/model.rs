//! A chart as loading leaves it: read, with its values merged, and not yet rendered.
//!
//! What a chart's objects are depends on the cluster, so an [`Input`](crate::Input) keeps its [`Charts`], which are
//! rendered for each command. The loader stays with them, because their output goes through the same variables
//! and overrides as every other text.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::dependencies::Outline;
use super::mentions::Mentions;
use super::revision::ReleaseName;
use crate::error::Source;
use crate::manifest::{Input, Loader, Manifest, Text};

#[derive(Default)]
pub(crate) struct Charts {
    pub list: Vec<Chart>,
    /// The patches and absent marks that no plain manifest has used up, and that may be for a chart's objects.
    pub overlays: Vec<Arc<Manifest>>,
    pub loader: Loader,
    /// What stands in for the server's version and APIs where there is no cluster.
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
}

impl Charts {
    /// The manifests of all other sources, without the overlays at these positions.
    pub(crate) fn others_of(&self, input: &Input, used: &[usize]) -> Vec<Arc<Manifest>> {
        let overlays = self.overlays.iter().enumerate().filter(|(index, _)| !used.contains(index)).map(|(_, own)| own);
        let whole = input.plain_manifests().filter(|manifest| !manifest.role().is_overlay());
        let mut all: Vec<_> = whole.chain(overlays).cloned().collect();
        all.sort_by_key(|manifest| manifest.batch);
        all
    }
}

/// Leaves out the values, which may be secret.
impl fmt::Debug for Charts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.list.iter().map(|chart| &chart.source)).finish()
    }
}

pub(crate) struct Chart {
    /// Its name in messages.
    pub source: Source,
    pub stage: usize,
    /// Its position among all sources of the input.
    pub batch: usize,
    /// Whether `${...}` is replaced in its objects.
    pub has_variables: bool,
    pub release: ReleaseInput,
    pub content: ChartContent,
}

impl Chart {
    pub(super) fn release_name(&self, default_namespace: &str) -> ReleaseName {
        let namespace = self.release.namespace.as_deref().unwrap_or(default_namespace).to_owned();
        ReleaseName { namespace, name: self.release.name.clone() }
    }

    /// None for a frozen copy.
    pub(crate) fn templates(&self) -> Option<&Templates> {
        if let ChartContent::Templates(templates) = &self.content { Some(templates) } else { None }
    }
}

/// What identifies a release and its input. A frozen copy stores it.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReleaseInput {
    pub name: String,
    /// None for the namespace of the connection.
    pub namespace: Option<String>,
    pub chart: String,
    pub version: String,
    /// Of the chart's files and its values.
    pub digest: String,
}

pub(crate) enum ChartContent {
    Templates(Templates),
    /// From a frozen copy. Without `upgrade`, an upgrade has the same objects as an install.
    Frozen {
        crds: Vec<Manifest>,
        install: Rendering,
        upgrade: Option<Rendering>,
    },
}

pub(crate) struct Templates {
    pub package: Package,
    pub values: Value,
    /// The strings that values commands printed, which are taken to be secret.
    pub secret_values: Vec<Vec<u8>>,
    pub mentions: Mentions,
    /// The files in `crds/` of the chart and of every dependency, enabled or not. Each is named by the chart's name
    /// and its path, as `web/charts/db-1.0.0.tgz/crds/a.yaml`. There are none with `crds: false`.
    pub crds: Vec<Text>,
    pub outline: Outline,
}

pub(crate) enum Package {
    Directory(PathBuf),
    Archive(Vec<u8>),
}

/// What one render of a chart gave, with the hooks of all events.
#[derive(Clone, Default)]
pub(crate) struct Rendering {
    pub manifests: Vec<Manifest>,
    pub generated: Vec<Generated>,
}

/// The fields of one object that differ between two renders of the same input. Revisions and frozen copies store it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Generated {
    /// As `Deployment.apps`.
    pub kind: String,
    pub name: String,
    /// The position among the chart's objects of that kind, which finds an object whose name is generated too.
    pub position: usize,
    /// JSON pointers.
    pub fields: Vec<String>,
}
