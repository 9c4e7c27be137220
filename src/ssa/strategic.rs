//! Merges a patch into an object, as a strategic merge patch does.
//!
//! Maps are merged, `null` removes a field, and `$patch: delete` removes a map or a list's item. A list is merged item
//! by item if it has a key, and is otherwise replaced. Unlike kubectl, this also merges a Node's taints.

use serde_json::{Map, Value};

use super::storage::FieldPosition;
use super::{ApplyConfig, FieldSet, PathElement};
use crate::error::Problem;
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::{self, CONTAINER_LISTS, SECRET, SERVICE, SERVICE_ACCOUNT};
use crate::manifest::move_string_data;

const DIRECTIVE: &str = "$patch";

/// `owned` is what all managers of a live object own. It tells the keys of a custom resource's lists.
pub(crate) fn patched(
    id: &ObjectId,
    object: &Value,
    patch: &Value,
    owned: Option<&FieldSet>,
) -> Result<Value, Problem> {
    if patch.get(DIRECTIVE).is_some() {
        let problem = Problem::new("$patch cannot stand for the whole object");
        return Err(problem.remedy("to remove the object, annotate it bootapply/absent: \"true\""));
    }
    let root = FieldPosition::root(ApplyConfig { id, body: patch, schema: None, manager: "" });
    let place = Place { id, position: root, owned };
    let merged = if id.is(SECRET) {
        let mut object = object.clone();
        move_string_data(&mut object);
        merge(Some(&object), &in_data(patch), place)
    } else {
        merge(Some(object), patch, place)
    };
    Ok(merged?.unwrap_or_default())
}

/// Whether the server would store `after` as it has stored `live`.
pub(crate) fn is_stored(after: ApplyConfig<'_>, live: &Value) -> bool {
    FieldPosition::root(after).stores_as(after.body, live)
}

/// A Secret's key is the same in `data` and in `stringData`.
fn in_data(patch: &Value) -> Value {
    let mut moved = patch.clone();
    move_string_data(&mut moved);
    for map in ["data", "stringData"] {
        if patch.get(map).is_some_and(Value::is_null) && moved.get("data").is_none() {
            moved["data"] = Value::Null;
        }
        for (key, _) in patch[map].entries().filter(|(_, value)| value.is_null()) {
            moved["data"][key] = Value::Null;
        }
    }
    moved
}

#[derive(Clone, Copy)]
struct Place<'a> {
    id: &'a ObjectId,
    position: FieldPosition<'a>,
    owned: Option<&'a FieldSet>,
}

impl<'a> Place<'a> {
    fn is_taints(self) -> bool {
        self.id.is(kinds::NODE) && self.position.names() == ("spec", "taints")
    }

    /// The fields that identify an item of the list here. There are none in a set, whose items are their own keys.
    fn keys(self) -> Option<Vec<&'a str>> {
        if !self.position.is_built_in() {
            return match &self.owned?.children().first()?.0 {
                PathElement::Key(parts) => Some(parts.entries().map(|(name, _)| name.as_str()).collect()),
                PathElement::Value(_) => Some(Vec::new()),
                _ => None,
            };
        }
        Some(match self.position.names() {
            _ if self.is_taints() => vec!["key", "effect"],
            (_, "imagePullSecrets") if self.id.is(SERVICE_ACCOUNT) => return None,
            (_, name) if CONTAINER_LISTS.contains(&name) => vec!["name"],
            (
                _,
                "drivers" | "env" | "imagePullSecrets" | "matchConditions" | "resourceClaims" | "schedulingGates"
                | "secrets" | "variables" | "volumes" | "webhooks",
            ) => vec!["name"],
            (parent, "ports") if CONTAINER_LISTS.contains(&parent) => vec!["containerPort", "protocol"],
            ("spec", "ports") if self.id.is(SERVICE) => vec!["port", "protocol"],
            (_, "volumeMounts") => vec!["mountPath"],
            (_, "volumeDevices") => vec!["devicePath"],
            (_, "hostAliases") => vec!["ip"],
            (_, "topologySpreadConstraints") => vec!["topologyKey"],
            ("metadata", "ownerReferences") => vec!["uid"],
            ("metadata", "finalizers") => Vec::new(),
            _ => return None,
        })
    }
}

/// None if the field is to have no value.
fn merge(old: Option<&Value>, patch: &Value, place: Place<'_>) -> Result<Option<Value>, Problem> {
    let members = match patch {
        Value::Null => return Ok(None),
        Value::Array(items) => return merge_items(old, items, place),
        Value::Object(members) => members,
        scalar => return Ok(Some(scalar.clone())),
    };
    let mut merged = match members.get(DIRECTIVE).map(Json::text) {
        None | Some("merge") => old.and_then(Value::as_object).cloned().unwrap_or_default(),
        Some("replace") => Map::new(),
        Some("delete") => return Ok(None),
        Some(_) => return Err(Problem::new("a $patch is not understood").remedy("set it to delete or replace")),
    };
    for (name, member) in members.iter().filter(|(name, _)| *name != DIRECTIVE) {
        let owned = place.owned.and_then(|owned| owned.field(name));
        match merge(merged.get(name), member, Place { position: place.position.member(name), owned, ..place })? {
            Some(value) => merged.insert(name.clone(), value),
            None => merged.remove(name),
        };
    }
    // Removing a field from a map that is not there does not make the map.
    Ok((old.is_some() || members.is_empty() || !merged.is_empty()).then(|| merged.into()))
}

fn merge_items(old: Option<&Value>, patch: &[Value], place: Place<'_>) -> Result<Option<Value>, Problem> {
    let (list, keys) = (place.position.names().1, place.keys());
    let replaces_all = |item: &Value| item[DIRECTIVE] == "replace" && item.entries().count() == 1;
    let is_replaced = keys.is_none() || patch.iter().any(replaces_all) || patch.is_empty() && place.is_taints();
    let mut items = old.filter(|_| !is_replaced).map_or(&[][..], Json::items).to_vec();
    for item in patch.iter().filter(|item| !replaces_all(item)) {
        let deletes = item[DIRECTIVE] == "delete";
        let found = match keys.as_deref() {
            None if deletes && old.is_some() => {
                let problem = Problem::new(format!("the items of {list} have no key, so $patch cannot delete one"));
                return Err(problem.remedy("give the whole list as it is to be"));
            }
            None => None,
            Some([]) => items.iter().position(|own| own == item),
            Some(keys) if keys.iter().all(|&key| key == "protocol" || item.get(key).is_none()) => {
                let problem = Problem::new(format!("an item of {list} in the patch has no {}", keys[0]));
                return Err(problem.remedy("add that, since the item is merged by it"));
            }
            Some(keys) => position_of(item, keys, &items),
        };
        let stored = found.map(|index| &items[index]);
        let owners = place.owned.map_or(&[][..], FieldSet::children).iter();
        let owned = stored.and_then(|stored| owners.clone().find(|(key, _)| key.selects(stored))).map(|(_, set)| set);
        let place = Place { position: place.position.item(), owned, ..place };
        match (merge(stored, item, place)?, found) {
            (Some(merged), Some(index)) => items[index] = merged,
            (Some(merged), None) => items.push(merged),
            (None, Some(index)) => drop(items.remove(index)),
            (None, None) if item.is_null() => items.push(Value::Null),
            (None, None) => {}
        }
    }
    // The server stores no empty list of a built-in kind.
    let is_none = items.is_empty() && (place.position.is_built_in() || old.is_none() && !patch.is_empty());
    Ok((!is_none || old.is_some_and(|old| old.items().is_empty())).then(|| items.into()))
}

/// A key that the patch leaves out matches any value, but a port over TCP comes first.
fn position_of(item: &Value, keys: &[&str], items: &[Value]) -> Option<usize> {
    let value = |item: &Value, key: &str| item.get(key).cloned().or((key == "protocol").then(|| "TCP".into()));
    let exact = items.iter().position(|own| keys.iter().all(|key| value(own, key) == value(item, key)));
    exact.or_else(|| {
        items
            .iter()
            .position(|own| keys.iter().all(|&key| item.get(key).is_none() || value(own, key) == value(item, key)))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn after(kind: (&str, &str), object: Value, patch: Value) -> Result<Value, String> {
        patched(&ObjectId::new(kind, None, "a"), &object, &patch, None).map_err(|problem| problem.cause)
    }

    #[test]
    fn a_pods_lists_merge_by_their_keys_and_other_lists_are_replaced() {
        let container = json!({ "name": "a", "args": ["1"], "env": [{ "name": "A", "value": "1" }, { "name": "B" }],
            "ports": [{ "containerPort": 53, "protocol": "UDP" }, { "containerPort": 53 }] });
        let patch = json!({ "name": "a", "args": ["2"], "env": [{ "name": "B", "$patch": "delete" }, { "name": "C" }],
            "ports": [{ "containerPort": 53, "name": "tcp" }] });
        let expected = json!({ "name": "a", "args": ["2"], "env": [{ "name": "A", "value": "1" }, { "name": "C" }],
            "ports": [{ "containerPort": 53, "protocol": "UDP" }, { "containerPort": 53, "name": "tcp" }] });
        let pod = |first: Value| json!({ "spec": { "containers": [first, { "name": "b" }] } });
        assert_eq!(after(kinds::POD, pod(container), json!({ "spec": { "containers": [patch] } })), Ok(pod(expected)));
    }

    #[test]
    fn only_a_null_or_a_directive_removes() {
        let object = json!({ "spec": { "volumes": [{ "name": "a" }], "map": { "a": 1, "b": 2 } } });
        for (patch, expected) in [
            (json!({ "volumes": [], "map": {}, "none": { "a": null } }), object["spec"].clone()),
            (json!({ "volumes": null, "map": { "a": null } }), json!({ "map": { "b": 2 } })),
            (
                json!({ "volumes": [{ "$patch": "replace" }, { "name": "b" }], "map": { "$patch": "replace", "c": 3 } }),
                json!({ "volumes": [{ "name": "b" }], "map": { "c": 3 } }),
            ),
            (json!({ "volumes": [{ "name": "a", "$patch": "delete" }], "map": { "$patch": "delete" } }), json!({})),
        ] {
            assert_eq!(after(kinds::POD, object.clone(), json!({ "spec": patch })), Ok(json!({ "spec": expected })));
        }
    }

    #[test]
    fn taints_merge_by_key_and_effect() {
        let (a, b) = (json!({ "key": "k", "effect": "NoSchedule" }), json!({ "key": "k", "effect": "NoExecute" }));
        let taints = |patch: Value| {
            let node = |taints| json!({ "spec": { "taints": taints } });
            after(kinds::NODE, node(json!([a])), node(patch)).unwrap()["spec"]["taints"].clone()
        };
        assert_eq!(taints(json!([b])), json!([a, b]));
        assert_eq!(taints(json!([b, { "key": "k", "effect": "NoSchedule", "$patch": "delete" }])), json!([b]));
        assert_eq!(
            [taints(json!([])), taints(json!([{ "key": "k", "$patch": "delete" }]))],
            [Value::Null, Value::Null]
        );
    }

    #[test]
    fn a_secrets_key_is_the_same_in_both_maps() {
        let secret = json!({ "stringData": { "a": "old", "b": "old" }, "data": { "c": "b2xk" } });
        let patch = json!({ "data": { "a": "bmV3" }, "stringData": { "c": null } });
        assert_eq!(after(SECRET, secret, patch), Ok(json!({ "data": { "a": "bmV3", "b": "b2xk" } })));
    }

    #[test]
    fn a_custom_list_merges_only_by_the_keys_that_its_managers_show() {
        let (id, list) = (ObjectId::new(("a.test", "Widget"), None, "a"), |items| json!({ "spec": { "env": items } }));
        let (object, patch) = (list(json!([{ "id": 1 }])), list(json!([{ "id": 2 }])));
        let owned = FieldSet::for_test(json!({ "f:spec": { "f:env": { r#"k:{"id":1}"#: {} } } }));
        assert_eq!(patched(&id, &object, &patch, Some(&owned)), Ok(list(json!([{ "id": 1 }, { "id": 2 }]))));
        assert_eq!(patched(&id, &object, &patch, None), Ok(patch));
    }

    #[test]
    fn what_cannot_be_merged_is_refused() {
        let object = json!({ "spec": { "tolerations": [{ "key": "a" }] } });
        for (patch, cause) in [
            (json!({ "$patch": "delete" }), "the whole object"),
            (json!({ "spec": { "$patch": "remove" } }), "not understood"),
            (json!({ "spec": { "containers": [{ "image": "a" }] } }), "has no name"),
            (json!({ "spec": { "tolerations": [{ "key": "a", "$patch": "delete" }] } }), "have no key"),
        ] {
            assert!(after(kinds::POD, object.clone(), patch).unwrap_err().contains(cause));
        }
    }
}
