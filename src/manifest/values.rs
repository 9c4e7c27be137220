//! Reads and merges files of values, which are YAML that holds no objects.

use serde_json::{Map, Value};

use super::builder::Builder;
use super::document;
use super::limits::Budget;
use super::load::Loader;
use super::secret::SOPS_CIPHERTEXT;
use super::text::Text;
use super::tree::{Data, Node};
use crate::error::{Problem, Source};
use crate::json::Json;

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
        (builder.is_rendered, builder.holds_chart_values) = (is_rendered, true);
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
