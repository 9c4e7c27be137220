//! Works out an apply's result and its conflicts, for where the server refuses an apply or may not be asked.
//!
//! The result lacks new defaults and whatever admission would change. Field sets tell which lists are merged by key.

use serde_json::{Map, Value};

use super::adoption::{Adoption, Predecessor};
use super::path::counterpart;
use super::storage::FieldPosition;
use super::{ApplyConfig, FieldPath, FieldSet, Live, ManagedFields, PathElement};
use crate::json::Json;

/// The live object as an apply would leave it, given who owns what. `dry_run` is the result of a dry-run apply, if
/// there is one: its field sets also tell how the manifest's new fields are merged.
pub(crate) fn merged(config: ApplyConfig<'_>, live: &Live, ownership: &Adoption, dry_run: Option<&Live>) -> Value {
    let entries = dry_run.into_iter().chain([live]).flat_map(|object| &object.managers);
    let everyone = FieldSet::union(entries.map(|entry| &entry.fields));
    let mut object = live.body.clone();
    remove_dropped(&mut object, config.body, &ownership.ours, Some(&ownership.others));
    overlay(&object, config.body, Some(&everyone).filter(|set| !set.is_leaf()), FieldPosition::root(config))
}

/// Removes the fields that are ours alone and that the manifest no longer names.
fn remove_dropped(value: &mut Value, wanted: &Value, ours: &FieldSet, others: Option<&FieldSet>) {
    for (element, below) in ours.children() {
        let (wanted, shared) = (element.get(wanted), others.and_then(|others| others.child(element)));
        // Owning a field within a map keeps the map. Owning a field within a list's item does not keep the item.
        let is_kept = shared.is_some_and(|shared| shared.is_member() || !matches!(element, PathElement::Key(_)));
        if wanted.is_none() && !is_kept {
            element.remove_from(value);
        } else if let Some(inner) = element.get_mut(value) {
            remove_dropped(inner, wanted.unwrap_or(&Value::Null), below, shared);
        }
    }
}

fn overlay(live: &Value, wanted: &Value, owned: Option<&FieldSet>, place: FieldPosition<'_>) -> Value {
    // A map is owned as a whole because it is atomic, or because a manifest has it empty.
    let is_replaced = owned.is_some_and(FieldSet::is_leaf) && (place.is_atomic_map() || !is_empty_map(wanted));
    match (live, wanted, owned) {
        (Value::Object(members), Value::Object(wanted), _) if !is_replaced => {
            let mut members = members.clone();
            for (name, member) in wanted {
                let (place, owned) = (place.member(name), owned.and_then(|owned| owned.field(name)));
                let is_omitted = place.omits(member) || place.is_built_in() && is_empty_map(member) && owned.is_some();
                if live.get(name).is_some() || !is_omitted {
                    members.insert(name.clone(), overlay(&live[name], member, owned, place));
                }
            }
            members.into()
        }
        (Value::Array(live), Value::Array(wanted), Some(owned)) if !owned.is_leaf() => {
            overlay_items(live, wanted, owned, place.item())
        }
        _ if place.stores_as(wanted, live) => live.clone(),
        _ => wanted.clone(),
    }
}

fn is_empty_map(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty)
}

/// The manifest's items in its order, with other managers' items where they were.
fn overlay_items(live: &[Value], wanted: &[Value], owned: &FieldSet, place: FieldPosition<'_>) -> Value {
    let key_of = |item: &Value| owned.children().iter().find(|(key, _)| key.selects(item));
    let merge = |item: &Value| {
        let Some((key, owned)) = key_of(item) else { return item.clone() };
        let is_repeated = wanted.iter().filter(|other| key.selects(other)).count() > 1;
        match live.iter().find(|stored| key.selects(stored)) {
            Some(stored) if !is_repeated => overlay(stored, item, Some(owned), place),
            _ => live.iter().find(|stored| place.stores_as(item, stored)).unwrap_or(item).clone(),
        }
    };
    let mut items: Vec<_> = wanted.iter().map(merge).collect();
    for (position, stored) in live.iter().enumerate() {
        let is_named = match key_of(stored) {
            Some((key, _)) => wanted.iter().any(|item| key.selects(item)),
            None => {
                wanted.iter().any(|item| item == stored || item["name"].is_string() && item["name"] == stored["name"])
            }
        };
        if !is_named {
            items.insert(position.min(items.len()), stored.clone());
        }
    }
    items.into()
}

/// The innermost fields that an apply would change.
pub(crate) fn changed_fields(config: ApplyConfig<'_>, live: &Live, ownership: &Adoption) -> Vec<FieldPath> {
    let (after, mut found) = (merged(config, live, ownership, None), Vec::new());
    find_differences(&after, &live.body, FieldPosition::root(config), &FieldPath::default(), &mut found);
    found
}

fn find_differences(after: &Value, live: &Value, place: FieldPosition<'_>, at: &FieldPath, found: &mut Vec<FieldPath>) {
    match (after, live) {
        _ if place.stores_as(after, live) => {}
        (Value::Object(after), Value::Object(live)) => {
            for (name, member) in after {
                match live.get(name) {
                    Some(live) => find_differences(member, live, place.member(name), &at.field(name), found),
                    None if place.member(name).omits(member) => {}
                    None => found.push(at.field(name)),
                }
            }
            let removed =
                live.iter().filter(|(name, live)| !after.contains_key(*name) && !place.member(name).defaults_to(live));
            found.extend(removed.map(|(name, _)| at.field(name)));
        }
        (Value::Array(after), Value::Array(live)) if after.len() == live.len() => {
            for (index, (after, live)) in after.iter().zip(live).enumerate() {
                find_differences(after, live, place.item(), &at.index(index), found);
            }
        }
        _ => found.push(at.clone()),
    }
}

/// A field to which the manifest gives another value than the one that another manager set.
pub(crate) struct Conflict<'a> {
    pub path: FieldPath,
    pub owner: &'a ManagedFields,
}

/// The conflicts for which the server would refuse an apply, once its predecessors are adopted.
pub(crate) fn conflicts<'a>(
    config: ApplyConfig<'_>,
    live: &'a Live,
    predecessors: &[Predecessor<'_>],
) -> Vec<Conflict<'a>> {
    let mut found = Vec::new();
    for owner in &live.managers {
        if owner.is_applied_by(config.manager) || predecessors.iter().any(|predecessor| predecessor.entry == owner) {
            continue;
        }
        let mut paths = Vec::new();
        find_changed(
            &owner.fields,
            &live.body,
            config.body,
            FieldPosition::root(config),
            &FieldPath::default(),
            &mut paths,
        );
        for path in paths {
            // Where anyone owns a part of a value, the value is merged, and owning it is no claim on its content.
            let owns_parts =
                |entry: &ManagedFields| entry.fields.at(&path, &live.body).is_some_and(|set| !set.is_leaf());
            // A zero value that we own too was sent before, and is only left out of the reply.
            let is_shared_zero = path.get(&live.body).is_none()
                && path.get(config.body).is_some_and(is_zero)
                && live.applied_by(config.manager).is_some_and(|ours| ours.fields.at(&path, config.body).is_some());
            if !is_shared_zero && !live.managers.iter().any(owns_parts) {
                found.push(Conflict { path, owner });
            }
        }
    }
    found
}

/// Collects the fields of `owned` that the manifest would change or add.
fn find_changed(
    owned: &FieldSet,
    live: &Value,
    wanted: &Value,
    place: FieldPosition<'_>,
    at: &FieldPath,
    found: &mut Vec<FieldPath>,
) {
    for (element, below) in owned.children() {
        let Some(wanted) = element.get(wanted) else { continue };
        let place = element.as_field().map_or(place.item(), |name| place.member(name));
        let is_changed = match element.get(live) {
            // A manager can own an empty map or a zero value that the server does not store.
            None => below.is_member(),
            Some(live) => below.is_leaf() && live != wanted && (!is_empty_map(live) || place.is_atomic_map()),
        };
        if is_changed && element.as_field().is_some() {
            found.push(at.join(element.clone()));
        } else if !below.is_leaf() {
            find_changed(
                below,
                element.get(live).unwrap_or(&Value::Null),
                wanted,
                place,
                &at.join(element.clone()),
                found,
            );
        }
    }
}

/// The JSON merge patch that turns one object into the other.
pub(crate) fn patch_between(from: &Value, to: &Value) -> Value {
    if !from.is_object() || !to.is_object() {
        return to.clone();
    }
    let mut patch = Map::new();
    for (name, _) in from.entries().filter(|(name, _)| to.get(name).is_none()) {
        patch.insert(name.clone(), Value::Null);
    }
    for (name, value) in to.entries().filter(|&(name, value)| from[name] != *value) {
        patch.insert(name.clone(), patch_between(&from[name], value));
    }
    patch.into()
}

/// The outermost fields of `sent` that `stored` lacks, as when a feature gate is closed or a webhook removed them.
pub(crate) fn dropped(sent: &Value, stored: &Value) -> Vec<FieldPath> {
    let mut found = Vec::new();
    find_dropped(sent, stored, &FieldPath::default(), &mut found);
    found
}

fn find_dropped(sent: &Value, stored: &Value, at: &FieldPath, found: &mut Vec<FieldPath>) {
    for (name, member) in sent.entries() {
        match stored.get(name) {
            Some(stored) if stored != member => find_dropped(member, stored, &at.field(name), found),
            // `hostUsers` defaults to true, so false is not the same as unset.
            None if !is_zero(member) || name == "hostUsers" => found.push(at.field(name)),
            _ => {}
        }
    }
    for (index, item) in sent.items().iter().enumerate() {
        // Where a webhook has added unnamed items, positions no longer tell which item is which.
        if !item["name"].is_string() && stored.items().len() > sent.items().len() {
            continue;
        }
        match counterpart(sent.items(), index, stored.items()) {
            Some(stored) if stored != item => find_dropped(item, stored, &at.index(index), found),
            None if !is_zero(item) => found.push(at.index(index)),
            _ => {}
        }
    }
}

/// Go leaves these out of a reply, whether it stored them or not.
fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Bool(true) => false,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.values().all(is_zero),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::id::ObjectId;

    fn deployment() -> ObjectId {
        ObjectId::new(("apps", "Deployment"), None, "a")
    }

    fn spelled(paths: Vec<FieldPath>) -> Vec<String> {
        paths.iter().map(FieldPath::to_string).collect()
    }

    fn spec_after(stored: Value, ours: Value, theirs: Value, wanted: Value) -> Value {
        let owners = [("us", "Apply", json!({ "f:spec": ours })), ("them", "Update", json!({ "f:spec": theirs }))];
        let live = Live::for_test(json!({ "spec": stored }), &owners);
        let (id, body) = (deployment(), json!({ "spec": wanted }));
        let config = ApplyConfig::for_test(&id, &body);
        merged(config, &live, &Adoption::of(&live, config, &[]), None)["spec"].clone()
    }

    #[test]
    fn a_dropped_field_goes_with_its_defaults_unless_another_manager_owns_a_part() {
        let stored = json!({ "probe": { "port": 1, "path": "/" }, "hook": { "url": "a", "ca": "b" }, "default": 1 });
        let ours = json!({ "f:probe": { "f:port": {} }, "f:hook": { "f:url": {} } });
        let after = spec_after(stored, ours, json!({ "f:hook": { "f:ca": {} } }), json!({}));
        assert_eq!(after, json!({ "hook": { "ca": "b" }, "default": 1 }));
    }

    #[test]
    fn a_keyed_list_keeps_defaults_and_other_managers_items() {
        let item = |name: &str| json!({ format!("k:{{\"name\":\"{name}\"}}"): { ".": {}, "f:name": {} } });
        let stored = json!({ "list": [{ "name": "theirs" }, { "name": "a", "default": 1 }, { "name": "old" }] });
        let ours = json!({ "f:list": FieldSet::union(&[item("a"), item("old")].map(FieldSet::for_test)) });
        let wanted = json!({ "list": [{ "name": "new" }, { "name": "a", "image": "x" }] });
        assert_eq!(
            spec_after(stored, ours, json!({ "f:list": item("theirs") }), wanted)["list"],
            json!([{ "name": "theirs" }, { "name": "new" }, { "name": "a", "default": 1, "image": "x" }])
        );
    }

    #[test]
    fn another_spelling_of_a_stored_value_is_no_change_and_an_atomic_map_is_replaced() {
        let stored = json!({ "limits": { "cpu": "500m" }, "selector": { "old": "1" } });
        let ours = json!({ "f:limits": { "f:cpu": {} }, "f:selector": {} });
        let wanted = json!({ "limits": { "cpu": 0.5 }, "paused": false, "selector": { "new": "1" } });
        assert_eq!(
            spec_after(stored, ours, json!({}), wanted),
            json!({ "limits": { "cpu": "500m" }, "selector": { "new": "1" } })
        );
    }

    #[test]
    fn only_a_field_that_another_manager_set_to_another_value_is_a_conflict() {
        let theirs = json!({ "f:spec": { "f:same": {}, "f:empty": {}, "f:extra": {}, "f:list": { r#"k:{"name":"a"}"#: { "f:image": {} } } } });
        let live = Live::for_test(
            json!({ "spec": { "same": 1, "empty": {}, "extra": 1, "ours": 1, "list": [{ "name": "a", "image": "theirs" }] } }),
            &[("mesh", "Update", theirs), ("us", "Apply", json!({ "f:spec": { "f:ours": {} } }))],
        );
        let mut body = json!({ "spec": { "same": 1, "empty": { "a": 1 }, "ours": 2, "list": [{ "name": "a", "image": "ours" }] } });
        let found = conflicts(ApplyConfig::for_test(&deployment(), &body), &live, &[]);
        assert_eq!(
            spelled(found.iter().map(|conflict| conflict.path.clone()).collect()),
            [r#".spec.list[name="a"].image"#]
        );
        found[0].path.remove_from(&mut body);
        assert_eq!(body["spec"]["list"], json!([{ "name": "a" }]));
    }

    #[test]
    fn a_missing_field_is_named_unless_it_is_a_zero_value() {
        let sent = json!({ "gated": { "a": 1 }, "off": false, "none": [], "list": [{ "name": "a", "b": "x" }, { "name": "gone" }] });
        let stored = json!({ "list": [{ "name": "injected" }, { "name": "a" }] });
        assert_eq!(spelled(dropped(&sent, &stored)), [".gated", ".list[0].b", ".list[1]"]);
    }

    #[test]
    fn a_changed_value_or_an_added_item_is_not_a_dropped_field() {
        let sent = json!({ "image": "a", "tolerations": [{ "key": "a" }] });
        assert!(
            dropped(&sent, &json!({ "image": "b", "tolerations": [{ "operator": "Exists" }, { "key": "a" }] }))
                .is_empty()
        );
    }
}
