//! Compares objects, and shows the difference with Secrets masked. No I/O.
//!
//! Both sides lose the fields that the server keeps for itself, are written as YAML, and are compared line by line.
//! A Secret's own values are masked here. Their copies in other objects are masked by the run, which knows the input.

mod mask;
mod yaml;

use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;

use crate::client::Resource;
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::is_built_in;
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
    content
}

/// None stands for an object that does not exist.
pub(crate) fn unified(resource: &Resource, id: &ObjectId, before: Option<&Value>, after: Option<&Value>) -> String {
    let [mut before, mut after] =
        [before, after].map(|side| side.map(|object| without_server_fields(resource, object)));
    // Masks can make different values look alike, so this is decided first.
    let only_labels = before.as_ref().zip(after.as_ref()).is_some_and(|(old, new)| differ_only_in_labels(old, new));
    mask::mask(id, before.as_mut(), after.as_mut());
    let path =
        id.namespace.as_ref().map_or_else(|| id.reference(), |namespace| format!("{namespace}/{}", id.reference()));
    let title =
        |side: &Option<Value>, prefix| if side.is_some() { format!("{prefix}/{path}") } else { "/dev/null".to_owned() };
    let (old_title, new_title) = (title(&before, "live"), title(&after, "applied"));
    let [old, new] = [before, after].map(|side| side.map(yaml::with_blocks).unwrap_or_default());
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
