//! Compares objects, and shows the difference with Secrets masked. No I/O.
//!
//! Both sides lose the fields that the server keeps for itself, are written as YAML, and are compared line by line.
//! A Secret's own values are masked here. Their copies in other objects are masked by the run, which knows the input.

use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;

use crate::client::{Resource, Secrets};
use crate::id::ObjectId;
use crate::json::{Json, is_unsafe_in_yaml};
use crate::kinds::{LAST_APPLIED, SECRET, is_built_in};
use crate::manifest::directives::DIGEST;
use crate::manifest::to_yaml;
use crate::mask::{MASK, Masker};
use crate::report::DiffStat;

/// Past this time a diff is still right, only longer than it need be.
const LONGEST_SEARCH: Duration = Duration::from_secs(1);

/// An object without what the server keeps for itself.
pub(crate) fn without_server_fields(resource: &Resource, object: &Value) -> Value {
    let has_own_status = !resource.has_status && !is_built_in(&resource.kind.group);
    let members = object.entries().filter(|(key, _)| *key != "status" || has_own_status);
    let mut content: Value = members.map(|(key, value)| (key.clone(), value.clone())).collect();
    for key in ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"] {
        content.take_metadata(key);
    }
    // It only tells a later run what was sent.
    content.remove_annotation(DIGEST);
    content
}

/// None stands for an object that does not exist. `masker` learns the live values, which the input may not have.
pub(crate) fn unified(
    masker: &Masker,
    resource: &Resource,
    id: &ObjectId,
    before: Option<&Value>,
    after: Option<&Value>,
) -> String {
    let [mut before, mut after] =
        [before, after].map(|side| side.map(|object| without_server_fields(resource, object)));
    // Masks can make different values look alike, so this is decided first.
    let only_labels = before.as_ref().zip(after.as_ref()).is_some_and(|(old, new)| differ_only_in_labels(old, new));
    masker.add(Secrets::of(id, &before).0);
    mask(id, before.as_mut(), after.as_mut());
    let path =
        id.namespace.as_ref().map_or_else(|| id.reference(), |namespace| format!("{namespace}/{}", id.reference()));
    let title =
        |side: &Option<Value>, prefix| if side.is_some() { format!("{prefix}/{path}") } else { "/dev/null".to_owned() };
    let (old_title, new_title) = (title(&before, "live"), title(&after, "applied"));
    let [old, new] = [before, after].map(|side| side.map(with_blocks).unwrap_or_default());
    let lines = TextDiff::configure().timeout(LONGEST_SEARCH).diff_lines(&old, &new);
    let diff = lines.unified_diff().header(&old_title, &new_title).to_string();
    if only_labels { diff.replacen(" @@\n", &format!(" @@ {}\n", DiffStat::ONLY_LABELS), 1) } else { diff }
}

/// Only the object's own labels count. A change to those of a pod template restarts the pods.
fn differ_only_in_labels(before: &Value, after: &Value) -> bool {
    let without_labels = |object: &Value| {
        let mut object = object.clone();
        object.take_metadata("labels");
        object
    };
    before["metadata"]["labels"] != after["metadata"]["labels"] && without_labels(before) == without_labels(after)
}

fn mask(id: &ObjectId, before: Option<&mut Value>, after: Option<&mut Value>) {
    let (mut no_before, mut no_after) = (Value::Null, Value::Null);
    let (before, after) = (before.unwrap_or(&mut no_before), after.unwrap_or(&mut no_after));
    let is_secret = id.is(SECRET);
    let secrets = Secrets::of(id, [&*before, &*after]);
    let quotes_data = |text: &str| Masker::default().mask_with(text, &secrets.0) != text;
    // Other tools keep a copy of the manifest in an annotation too, and it may hold older values.
    let is_copy = |key: &str, value: &Value| {
        key == LAST_APPLIED || is_secret && (value.text().starts_with('{') || quotes_data(value.text()))
    };
    mask_map(before, after, "/metadata/annotations", is_copy);
    if is_secret {
        mask_map(before, after, "/data", |_, _| true);
        // Values under a misspelt or misplaced key get here when the server cannot be asked.
        let is_stray = |known: &str, key: &str| !known.split(' ').any(|name| name == key);
        mask_map(before, after, "", |key, _| is_stray("apiVersion data immutable kind metadata type", key));
        let known = "annotations deletionTimestamp finalizers generateName labels name namespace ownerReferences";
        mask_map(before, after, "/metadata", |key, _| is_stray(known, key));
    }
}

fn mask_map(before: &mut Value, after: &mut Value, pointer: &str, is_secret: impl Fn(&str, &Value) -> bool) {
    let masks = |own: &Value, other: &Value, label: &str| -> Vec<(String, Value)> {
        let [own, other] = [own, other].map(|side| side.pointer(pointer).unwrap_or(&Value::Null));
        let hidden = own
            .entries()
            .filter(|(key, value)| is_secret(key, value) || other.get(key).is_some_and(|value| is_secret(key, value)));
        let mask = |key, value| {
            if other.get(key).is_some_and(|other| other != value) {
                format!("{MASK} ({label})")
            } else {
                MASK.to_owned()
            }
        };
        hidden.map(|(key, value)| (key.clone(), mask(key, value).into())).collect()
    };
    let all = [masks(before, after, "before"), masks(after, before, "after")];
    for (side, masks) in [before, after].into_iter().zip(all) {
        if let Some(Value::Object(map)) = side.pointer_mut(pointer) {
            map.extend(masks);
        }
    }
}

fn with_blocks(mut object: Value) -> String {
    // Random, so that no value in the object is taken for a token.
    let token = format!("block{:032x}n", fastrand::u128(..));
    let mut blocks = Vec::new();
    take_blocks(&mut object, &token, &mut blocks);
    let mut yaml = String::new();
    for line in to_yaml(&object).lines() {
        let block =
            line.split_once(&token).and_then(|(head, index)| Some((head, blocks.get(index.parse::<usize>().ok()?)?)));
        match block {
            Some((head, text)) => push_block(&mut yaml, head, text),
            None => yaml.extend([line, "\n"]),
        }
    }
    yaml
}

fn take_blocks(value: &mut Value, token: &str, blocks: &mut Vec<String>) {
    match value {
        Value::String(text) if text.contains('\n') => {
            let numbered = format!("{token}{}", blocks.len());
            blocks.push(std::mem::replace(text, numbered));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| take_blocks(item, token, blocks)),
        Value::Object(members) => members.values_mut().for_each(|member| take_blocks(member, token, blocks)),
        _ => {}
    }
}

/// `head` is the line up to the value: its indentation, any dashes, and any key.
fn push_block(yaml: &mut String, head: &str, text: &str) {
    let key = head.trim_start().trim_start_matches("- ");
    let indent = " ".repeat(head.len() - key.len() + if key.is_empty() { 0 } else { 2 });
    let indicator = if text == "\n" || text.ends_with("\n\n") {
        "|+"
    } else if text.ends_with('\n') {
        "|"
    } else {
        "|-"
    };
    yaml.extend([head, indicator, "\n"]);
    for line in text.split_terminator('\n') {
        if !line.is_empty() {
            yaml.push_str(&indent);
        }
        for c in line.chars() {
            if c.is_control() && c != '\t' || is_unsafe_in_yaml(c) {
                yaml.extend(c.escape_default())
            } else {
                yaml.push(c)
            }
        }
        yaml.push('\n');
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_ordinary_block_is_written_as_the_emitter_writes_it() {
        let object = json!({ "a": { "b": "1\n\n  2\n" }, "c": ["3\n4", { "-d": "5\n6\n", "e": "7" }] });
        assert_eq!(with_blocks(object.clone()), to_yaml(&object));
    }

    #[test]
    fn trailing_spaces_tabs_and_blank_lines_keep_a_value_on_its_lines() {
        assert_eq!(with_blocks(json!({ "a": "1 \n\t2\r\n\n" })), "a: |+\n  1 \n  \t2\\r\n\n");
    }
}
