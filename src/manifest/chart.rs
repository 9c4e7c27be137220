//! A chart as loading leaves it: read, with its values merged, and not yet rendered.
//!
//! What a chart's objects are depends on the cluster, so an [`Input`](super::Input) keeps its [`Charts`], and `chart/`
//! renders them for each command. The loader stays with them, because their output goes through the same variables
//! and overrides as every other text.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::builder::Builder;
use super::document;
use super::limits::Budget;
use super::load::Loader;
use super::model::Manifest;
use super::secret::SOPS_CIPHERTEXT;
use super::text::Text;
use super::tree::{Data, Node};
use crate::error::{Problem, Source};
use crate::json::Json;

pub(crate) struct Charts {
    pub list: Vec<Chart>,
    pub loader: Loader,
    /// What stands in for the server's version and APIs where there is no cluster.
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
    /// The input may turn out to have no objects.
    pub allow_empty: bool,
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
    /// False if the word `lookup` is nowhere in the chart or its values, so that it cannot read the cluster.
    pub may_look_up: bool,
}

pub(crate) enum ChartContent {
    Templates(Templates),
    /// From a frozen copy. Without `upgrade`, an upgrade has the same objects as an install.
    Frozen {
        install: Rendering,
        upgrade: Option<Rendering>,
    },
}

pub(crate) struct Templates {
    pub package: Package,
    pub values: Value,
    /// The strings that values commands printed, which are taken to be secret.
    pub secret_values: Vec<Vec<u8>>,
    pub helm_flags: Vec<&'static str>,
    /// False if the word `Capabilities` is nowhere in the chart or its values.
    pub may_check_apis: bool,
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

/// The fields of one object that differ between two renders of the same input. Records and frozen copies store it.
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

impl Loader {
    /// Reads a values file, or a values command's output, and replaces the variables in it.
    pub(crate) fn parse_values(
        &self,
        text: &Text,
        is_rendered: bool,
        warnings: &mut Vec<Problem>,
    ) -> Result<Value, Problem> {
        let budget = Budget::default();
        let mut builder = Builder::new(&text.name, &self.variables, &budget);
        builder.is_rendered = is_rendered;
        let mut values = Value::Object(Map::new());
        for root in document::roots(text, &mut builder)? {
            match root.data {
                Data::Null => {}
                Data::Map(_) => merge_values(&mut values, to_values(&root, &text.name)?),
                _ => {
                    let problem = Problem::new(format!("the values are {}, not a mapping", root.type_name()));
                    return Err(problem.remedy("write them as KEY: VALUE").at(&text.name.at_line(root.line)));
                }
            }
        }
        warnings.append(&mut builder.warnings);
        Ok(values)
    }
}

pub(super) fn to_values(map: &Node, file: &Source) -> Result<Value, Problem> {
    let Some(line) = line_of_ciphertext(map) else { return Ok(map.to_value()) };
    let remedy = "decrypt them on the way in: list 'command: [sops, decrypt, FILE]' under 'values'";
    Err(Problem::new("these values are encrypted with sops").remedy(remedy).at(&file.at_line(line)))
}

/// Values may hold a whole object for a sops operator, which is applied encrypted.
fn line_of_ciphertext(node: &Node) -> Option<u32> {
    match &node.data {
        Data::Text(text) if text.starts_with(SOPS_CIPHERTEXT) => Some(node.line),
        Data::List(items) => items.iter().find_map(line_of_ciphertext),
        Data::Map(_) if node.get("kind").and_then(Node::text).is_some_and(|kind| kind.starts_with("Sops")) => None,
        Data::Map(entries) => entries.iter().find_map(|(_, value)| line_of_ciphertext(value)),
        _ => None,
    }
}

/// As Helm merges values files: maps key by key, and anything else whole. A null stays, since it removes a default.
pub(crate) fn merge_values(earlier: &mut Value, later: Value) {
    match (earlier, later) {
        (Value::Object(earlier), Value::Object(later)) => {
            for (key, value) in later {
                merge_values(earlier.entry(key).or_insert(Value::Null), value);
            }
        }
        (earlier, later) => *earlier = later,
    }
}

/// Every string among the values, for masking.
pub(crate) fn strings_in(values: &Value) -> Vec<Vec<u8>> {
    match values {
        Value::String(text) => vec![text.clone().into_bytes()],
        _ => values.items().iter().chain(values.entries().map(|(_, value)| value)).flat_map(strings_in).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn later_values_win_key_by_key_and_a_null_is_kept() {
        let mut values = json!({ "image": { "name": "a", "tag": 1 }, "ports": [1, 2], "probe": { "path": "/" } });
        merge_values(&mut values, json!({ "image": { "tag": 2 }, "ports": [3], "probe": null }));
        assert_eq!(values, json!({ "image": { "name": "a", "tag": 2 }, "ports": [3], "probe": null }));
    }
}
