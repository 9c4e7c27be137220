//! Reduces an object to what rules and diagnoses read.
//!
//! A wait may hold thousands of pods, and other people's Secrets. So a pod spec is replaced by a summary, and data is
//! dropped, before an object is stored.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use crate::id::GroupKind;
use crate::json::Json;
use crate::kinds::{self, CONTAINER_LISTS};

/// The member of `metadata` under which a summary stands in for the pod spec.
const SUMMARY: &str = "podSummary";
/// Masking shorter env values, such as `true` or `80`, would garble every message.
const SHORTEST_MASKED: usize = 5;

/// How much of each object a reflector keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Projection {
    /// The server is asked for metadata only.
    Metadata,
    /// The same, and `managedFields` is kept.
    ManagedFields,
    /// Without pod specs and data.
    Digest,
    /// For a JSONPath, which may read any field.
    Whole,
}

pub(super) fn reduce(kind: &GroupKind, object: &mut Value, projection: Projection) {
    if projection != Projection::ManagedFields {
        object.take_metadata("managedFields");
    }
    object.remove_annotation(kinds::LAST_APPLIED);
    let template = hash_template(object);
    if let Some(spec) = kinds::pod_spec(kind).and_then(|pointer| object.pointer_mut(&pointer)) {
        let mut summary = summarise(spec);
        summary["template"] = template.into();
        if projection != Projection::Whole {
            *spec = Value::Null;
        }
        object.set_metadata(SUMMARY, summary);
    }
    if projection != Projection::Whole
        && let Some(members) = object.as_object_mut()
    {
        members.retain(|key, _| !matches!(key.as_str(), "data" | "binaryData"));
    }
}

fn summarise(spec: &Value) -> Value {
    let (mut env, mut exec_probes, mut expands_program) = (Vec::new(), Vec::new(), false);
    for container in CONTAINER_LISTS.iter().flat_map(|list| spec[list].items()) {
        let values = container["env"].items().iter().map(|variable| variable["value"].text());
        env.extend(values.filter(|value| value.len() >= SHORTEST_MASKED));
        for probe in ["liveness", "readiness", "startup"] {
            if container[format!("{probe}Probe")]["exec"].is_object() {
                exec_probes.push([container["name"].text(), probe]);
            }
        }
        let program = container["command"][0].as_str().or(container["args"][0].as_str());
        expands_program |= program.is_some_and(|program| program.contains("$("));
    }
    json!({ "env": env, "execProbes": exec_probes, "expandsProgram": expands_program })
}

pub(super) fn env_values(object: &Value) -> impl Iterator<Item = &str> {
    object["metadata"][SUMMARY]["env"].items().iter().map(Json::text)
}

/// Whether the probe (`liveness`, `readiness` or `startup`) runs a command. Without a name, any container counts.
pub(super) fn has_exec_probe(pod: &Value, container: Option<&str>, probe: &str) -> bool {
    let mut probes = pod["metadata"][SUMMARY]["execProbes"].items().iter();
    probes.any(|found| container.is_none_or(|name| found[0] == name) && found[1].text().eq_ignore_ascii_case(probe))
}

/// Whether the name of a container's program is made from a variable, which may hold a Secret's value.
pub(super) fn expands_program(pod: &Value) -> bool {
    pod["metadata"][SUMMARY]["expandsProgram"] == true
}

/// None for anything but a JSON object.
pub(super) fn hash(value: &Value) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    value.as_object()?.hash(&mut hasher);
    Some(hasher.finish())
}

/// The hash of the pod template of a whole workload.
pub(super) fn hash_template(workload: &Value) -> Option<u64> {
    hash(&workload["spec"]["template"])
}

/// The same hash, from a reduced workload.
pub(super) fn template_hash(workload: &Value) -> Option<u64> {
    workload["metadata"][SUMMARY]["template"].as_u64()
}
