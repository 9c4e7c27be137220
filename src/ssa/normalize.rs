//! Turns a manifest into a body that server-side apply takes as `kubectl create` would take the manifest.
//!
//! An apply is stricter than a create. It refuses the server's own metadata in an export, repeated entries of a keyed
//! list, and many nulls. It also owns whatever it names, so a placeholder would conflict with the real value later.

use serde_json::Value;

use super::Schema;
use super::storage::is_verbatim;
use crate::error::Problem;
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::{self, ADMISSION, CONTAINER_LISTS, RBAC};
use crate::manifest::directives::{DIGEST, MADE_BY, is_directive};
use crate::manifest::{Manifest, is_blank_ca_bundle, move_string_data};

/// An export carries these, and each is refused or turns the write into a precondition.
const SERVER_METADATA: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Also returns what was changed in a way that the manifest's author should know of.
pub(crate) fn build_body(
    manifest: &Manifest,
    id: &ObjectId,
    has_status: bool,
    schema: Option<&Schema>,
) -> Result<(Value, Vec<Problem>), Problem> {
    let mut body = manifest.body();
    let mut warnings = Vec::new();
    let built_in = kinds::is_built_in(&id.kind.group);

    let is_export = !body.uid().is_empty();
    if is_export {
        body.remove_annotation("deployment.kubernetes.io/revision");
    }
    // A patch sets just the fields that it names, so the annotations that steer bootapply stay out of its object.
    let directives = body["metadata"]["annotations"].entries().map(|(key, _)| key.clone());
    let directives: Vec<_> = directives.filter(|key| manifest.role().is_patch() && is_directive(key)).collect();
    for key in directives.iter().map(String::as_str).chain([kinds::LAST_APPLIED, MADE_BY, DIGEST]) {
        body.remove_annotation(key);
    }
    for key in SERVER_METADATA.into_iter().chain(["namespace"]) {
        body.take_metadata(key);
    }
    body.set_metadata("name", id.name.as_str().into());
    if let Some(namespace) = &id.namespace {
        body.set_metadata("namespace", namespace.as_str().into());
    }
    // In a patch, a null removes its field.
    let is_patch = manifest.role().is_patch();
    if !is_patch {
        tidy_string_maps(&mut body);
        if built_in {
            drop_nulls(&mut body);
        } else {
            drop_nulls_from_custom(&mut body, schema);
        }
    }
    // Without the subresource, a custom resource's status is a field like any other.
    if built_in || has_status {
        if !is_export && says_something(&body["status"]) {
            let problem =
                Problem::new("its status is not applied, since the server takes that only through a subresource");
            warnings.push(problem.remedy("remove it, or set it afterwards with kubectl patch --subresource=status"));
        }
        remove(&mut body, "", "status");
    }
    match id.kind.pair() {
        _ if is_patch => return Ok((body, warnings)),
        kinds::SECRET => move_string_data(&mut body),
        // The aggregation controller owns the rules.
        (RBAC, "ClusterRole") if body["aggregationRule"].is_object() => remove(&mut body, "", "rules"),
        kinds::CRD => drop_placeholder_ca(&mut body, "/spec/conversion/webhook/clientConfig"),
        kinds::API_SERVICE => drop_placeholder_ca(&mut body, "/spec"),
        (ADMISSION, _) => {
            body.items_at("/webhooks").iter_mut().for_each(|hook| drop_placeholder_ca(hook, "/clientConfig"))
        }
        _ => {}
    }
    if let Some(spec) = kinds::pod_spec(&id.kind).and_then(|pointer| body.pointer_mut(&pointer)) {
        for repeat in merge_repeats(spec)? {
            warnings.push(Problem::new(repeat).remedy("list it once"));
        }
    }
    Ok((body, warnings))
}

/// Generators leave a status of Go's zero values in their manifests.
fn says_something(status: &Value) -> bool {
    match status {
        Value::Object(members) => members.values().any(says_something),
        Value::Array(items) => items.iter().any(says_something),
        _ => !status.is_null() && *status != "" && *status != 0 && *status != false,
    }
}

/// A null value is stored as "", and an empty map would make every apply of a custom resource a write.
fn tidy_string_maps(body: &mut Value) {
    for key in ["labels", "annotations"] {
        if let Some(Value::Object(mut map)) = body.take_metadata(key).filter(|map| map.entries().next().is_some()) {
            map.values_mut().filter(|value| value.is_null()).for_each(|value| *value = "".into());
            body.set_metadata(key, map.into());
        }
    }
}

/// Owning a placeholder would make every later run conflict with whatever injects the real CA.
fn drop_placeholder_ca(body: &mut Value, pointer: &str) {
    if body
        .pointer(pointer)
        .is_some_and(|holder| holder["caBundle"].is_string() && is_blank_ca_bundle(&holder["caBundle"]))
    {
        remove(body, pointer, "caBundle");
    }
}

fn remove(body: &mut Value, pointer: &str, key: &str) {
    if let Some(Value::Object(members)) = body.pointer_mut(pointer) {
        members.remove(key);
    }
}

/// A create ignores nulls. An apply refuses or owns them.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.iter_mut().filter(|(key, _)| !is_verbatim(key)).for_each(|(_, member)| drop_nulls(member));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Without the schema nulls stay, and the server says which it refuses.
fn drop_nulls_from_custom(body: &mut Value, schema: Option<&Schema>) {
    if let Some(metadata) = body.get_mut("metadata") {
        drop_nulls(metadata);
    }
    if let Some(schema) = schema {
        drop_nulls_by_schema(body, schema.root());
    }
}

fn drop_nulls_by_schema(value: &mut Value, schema: &Value) {
    match value {
        Value::Object(members) => members.retain(|key, member| {
            let Some(schema) = schema["properties"]
                .get(key)
                .or(schema.get("additionalProperties"))
                .filter(|schema| schema.is_object())
            else {
                return true;
            };
            drop_nulls_by_schema(member, schema);
            !member.is_null() || schema["nullable"] == true
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| drop_nulls_by_schema(item, &schema["items"])),
        _ => {}
    }
}

/// A create takes repeated entries in a pod's keyed lists, and an apply refuses them.
/// Leaves the pod as the kubelet would have run it. Returns a description of each repeat.
fn merge_repeats(spec: &mut Value) -> Result<Vec<String>, Problem> {
    let mut found = Vec::new();
    for list in CONTAINER_LISTS {
        for container in spec.items_at(&format!("/{list}")) {
            if let Some(Value::Array(env)) = container.get_mut("env") {
                merge_env(env, &mut found)?;
            }
            merge_by_key(container, "ports", port_key, &mut found);
        }
    }
    merge_by_key(spec, "imagePullSecrets", |secret| format!("image pull secret {}", secret["name"]), &mut found);
    merge_by_key(spec, "hostAliases", |alias| format!("host alias {}", alias["ip"]), &mut found);
    Ok(found)
}

/// The last definition wins, but `$(NAME)` before it has already taken the earlier value.
fn merge_env(env: &mut Vec<Value>, found: &mut Vec<String>) -> Result<(), Problem> {
    let mut index = 0;
    while index < env.len() {
        let Some(distance) = env[index + 1..].iter().position(|later| later["name"] == env[index]["name"]) else {
            index += 1;
            continue;
        };
        let earlier = env.remove(index);
        let name = earlier["name"].text();
        for variable in &mut env[index..=index + distance] {
            let Some(expanded) = expand(variable["value"].text(), name, earlier["value"].text()) else { continue };
            if earlier["valueFrom"].is_object() {
                return Err(Problem::new(format!("env {name} is defined twice, and both values are in use"))
                    .remedy("give the first another name"));
            }
            variable["value"] = expanded.into();
        }
        found.push(format!("env {name} is defined twice, and the last value is kept"));
    }
    Ok(())
}

/// None when the text does not refer to the name. `$$` is an escaped dollar.
fn expand(text: &str, name: &str, value: &str) -> Option<String> {
    let reference = format!("$({name})");
    let parts = || text.split("$$");
    let expanded = || parts().map(|part| part.replace(&reference, value)).collect::<Vec<_>>().join("$$");
    parts().any(|part| part.contains(&reference)).then(expanded)
}

/// Merges entries with one key where nothing is lost. Entries that disagree both stay.
fn merge_by_key(holder: &mut Value, member: &str, key: impl Fn(&Value) -> String, found: &mut Vec<String>) {
    let Some(Value::Array(items)) = holder.get_mut(member).filter(|items| items.items().len() > 1) else { return };
    let mut kept: Vec<Value> = Vec::new();
    for item in items.drain(..) {
        let agrees = |first: &Value| {
            item.entries().all(|(name, value)| first.get(name).is_none_or(|own| own == value || own.is_array()))
        };
        let Some(Value::Object(first)) = kept.iter_mut().find(|first| key(first) == key(&item) && agrees(first)) else {
            kept.push(item);
            continue;
        };
        for (name, value) in item.entries() {
            match first.get_mut(name) {
                Some(Value::Array(own)) => own.extend(value.items().iter().cloned()),
                _ => drop(first.insert(name.clone(), value.clone())),
            }
        }
        found.push(format!("{} is listed twice, and is merged", key(&item)));
    }
    *items = kept;
}

/// Kubernetes lets a container list one port twice, and server-side apply does not.
/// Returns the object with only the first listing of each port, and the other listings
/// with their containers' names. None if no port is repeated.
pub(crate) fn split_repeated_ports(kind: &GroupKind, object: &Value) -> Option<(Value, Vec<(Value, Value)>)> {
    let pointer = kinds::pod_spec(kind)?;
    let is_repeat =
        |ports: &[Value], index: usize| ports[..index].iter().any(|first| port_key(first) == port_key(&ports[index]));
    let spec = object.pointer(&pointer)?;
    let mut port_lists =
        CONTAINER_LISTS.iter().flat_map(|list| spec[list].items()).map(|container| container["ports"].items());
    if !port_lists.any(|ports| (1..ports.len()).any(|index| is_repeat(ports, index))) {
        return None;
    }
    let (mut object, mut repeats) = (object.clone(), Vec::new());
    for list in CONTAINER_LISTS {
        for container in object.items_at(&format!("{pointer}/{list}")) {
            let name = container["name"].clone();
            let Some(Value::Array(ports)) = container.get_mut("ports") else { continue };
            for index in (1..ports.len()).rev() {
                if is_repeat(ports, index)
                    && let Value::Object(mut port) = ports.remove(index)
                {
                    port.entry("protocol").or_insert("TCP".into());
                    repeats.push((name.clone(), port.into()));
                }
            }
        }
    }
    Some((object, repeats))
}

fn port_key(port: &Value) -> String {
    format!("port {}/{}", port["containerPort"], port["protocol"].as_str().unwrap_or("TCP"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn env_after(env: Value) -> Result<Value, Problem> {
        let mut spec = json!({ "containers": [{ "env": env }] });
        merge_repeats(&mut spec).map(|_| spec["containers"][0]["env"].clone())
    }

    #[test]
    fn references_keep_the_value_that_they_saw() {
        let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "$(A) $$(A)"}, {"name": "A", "value": "$(A)2"}, {"name": "C", "value": "$(A)"}]);
        let merged =
            json!([{"name": "B", "value": "1 $$(A)"}, {"name": "A", "value": "12"}, {"name": "C", "value": "$(A)"}]);
        assert_eq!(env_after(env).unwrap(), merged);
    }

    #[test]
    fn a_value_that_only_the_kubelet_knows_is_not_guessed() {
        assert!(env_after(json!([{"name": "A", "valueFrom": {}}, {"name": "A", "value": "$(A)"}])).is_err());
    }

    #[test]
    fn ports_merge_only_where_no_name_is_lost() {
        let ports = json!([{"containerPort": 1}, {"containerPort": 1, "name": "a"}, {"containerPort": 1, "name": "b"}]);
        let mut spec = json!({ "containers": [{ "ports": ports }] });
        merge_repeats(&mut spec).unwrap();
        assert_eq!(
            spec["containers"][0]["ports"],
            json!([{"containerPort": 1, "name": "a"}, {"containerPort": 1, "name": "b"}])
        );
    }
}
