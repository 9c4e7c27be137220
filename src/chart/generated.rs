//! Values that differ between two renders of the same input: random passwords, certificates, and checksums of them.
//! No I/O.
//!
//! They are found by comparing two renders, and are named by JSON pointers. While the input is unchanged, such a field
//! gets the value that the live object has, so that writing the manifest changes nothing.

use std::collections::HashMap;

use serde_json::Value;

use super::model::{Generated, Rendering};
use crate::checksum::sha256;
use crate::json::{Json, encode};
use crate::kinds::SECRET;
use crate::manifest::{Manifest, move_string_data};

const NAME: &str = "/metadata/name";

pub(super) fn between(first: &[Manifest], second: &[Manifest]) -> Vec<Generated> {
    let (first_by_kind, second_by_kind) = (by_kind(first), by_kind(second));
    let mut found = Vec::new();
    for (kind, own) in &first_by_kind {
        let others = second_by_kind.get(kind).map_or(&[][..], Vec::as_slice);
        for (position, manifest) in own.iter().map(|&index| &first[index]).enumerate() {
            let other = if own.len() == others.len() {
                Some(&second[others[position]])
            } else {
                second.iter().find(|other| other.id == manifest.id)
            };
            let Some(other) = other.filter(|other| other.json() != manifest.json()) else { continue };
            let mut fields = Vec::new();
            differences(&stored_form(manifest), &stored_form(other), "", &mut fields);
            found.push(Generated { kind: kind.clone(), name: manifest.id.name.clone(), position, fields });
        }
    }
    found.sort_by(|a, b| (&a.kind, a.position).cmp(&(&b.kind, b.position)));
    found
}

fn by_kind(manifests: &[Manifest]) -> HashMap<String, Vec<usize>> {
    let mut indices = HashMap::<_, Vec<_>>::new();
    for (index, manifest) in manifests.iter().enumerate() {
        indices.entry(manifest.id.kind.to_string()).or_default().push(index);
    }
    indices
}

/// The server returns a Secret's `stringData` as `data`.
fn stored_form(manifest: &Manifest) -> Value {
    let mut body = manifest.body();
    if manifest.id.is(SECRET) {
        move_string_data(&mut body);
    }
    body
}

fn differences(first: &Value, second: &Value, pointer: &str, found: &mut Vec<String>) {
    match (first, second) {
        (Value::Object(first), Value::Object(second)) if first.keys().eq(second.keys()) => {
            for ((key, first), second) in first.iter().zip(second.values()) {
                differences(first, second, &format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")), found);
            }
        }
        (Value::Array(first), Value::Array(second)) if first.len() == second.len() => {
            for (index, (first, second)) in first.iter().zip(second).enumerate() {
                differences(first, second, &format!("{pointer}/{index}"), found);
            }
        }
        _ if first != second => found.push(pointer.to_owned()),
        _ => {}
    }
}

/// The generated fields of each manifest that has any, by its index. The first entry for a manifest gives its name.
pub(super) fn locate<'g>(
    manifests: &[Manifest],
    entries: impl IntoIterator<Item = &'g Generated>,
) -> Vec<(usize, Generated)> {
    let by_kind = by_kind(manifests);
    let mut located: Vec<(usize, Generated)> = Vec::new();
    for entry in entries {
        let indices = by_kind.get(&entry.kind).map_or(&[][..], Vec::as_slice);
        let has_name = |index: &&usize| manifests[**index].id.name == entry.name;
        let at_position = indices.get(entry.position).filter(|index| has_generated_name(entry) || has_name(index));
        let Some(&index) = at_position.or_else(|| indices.iter().find(has_name)) else { continue };
        match located.iter_mut().find(|(known, _)| *known == index) {
            Some((_, known)) => {
                known.fields.retain(|field| !entry.fields.contains(field));
                known.fields.extend(entry.fields.iter().cloned());
            }
            None => located.push((index, entry.clone())),
        }
    }
    located
}

pub(super) fn has_generated_name(entry: &Generated) -> bool {
    entry.fields.iter().any(|field| field == NAME)
}

/// A digest of a render without its generated fields. If a later render has the same, it has no others.
pub(super) fn digest_of_the_rest(manifests: &[Manifest], entries: &[Generated]) -> String {
    let mut checksums: Vec<String> = manifests.iter().map(|manifest| sha256(manifest.json().as_bytes())).collect();
    for (index, entry) in locate(manifests, entries) {
        let mut body = stored_form(&manifests[index]);
        for field in &entry.fields {
            body.pointer_mut(field).map(Value::take);
        }
        checksums[index] = sha256(encode(&body).as_bytes());
    }
    sha256(checksums.concat().as_bytes())
}

pub(super) fn are_alike(one: &Rendering, other: &[Manifest]) -> bool {
    digest_of_the_rest(&one.manifests, &one.generated) == digest_of_the_rest(other, &one.generated)
}

/// The manifest with the live object's values in the generated fields, and whether the live object has them all.
/// `live` is null for an object that does not exist.
pub(super) fn with_live_values(manifest: &Manifest, entry: &Generated, live: &Value) -> (Manifest, bool) {
    let rendered = stored_form(manifest);
    let (mut body, mut has_all) = (rendered.clone(), true);
    for field in &entry.fields {
        match (body.pointer_mut(field), live_value(&rendered, live, field)) {
            (Some(slot), Some(value)) => *slot = value.clone(),
            (Some(_), None) => has_all = false,
            (None, _) => {}
        }
    }
    let mut kept = manifest.clone();
    if has_generated_name(entry) {
        body.set_metadata("name", entry.name.as_str().into());
        kept.id.name.clone_from(&entry.name);
    }
    if body != rendered {
        kept.set_body(&body);
    }
    (kept, has_all)
}

/// A webhook may add items to a list, so an item with a name is found by that name.
fn live_value<'v>(mut rendered: &Value, mut live: &'v Value, pointer: &str) -> Option<&'v Value> {
    for segment in pointer.split('/').skip(1) {
        let step = format!("/{segment}");
        let item = rendered.pointer(&step)?;
        let by_name = live.items().iter().find(|other| item["name"].is_string() && other["name"] == item["name"]);
        (rendered, live) = (item, by_name.or_else(|| live.pointer(&step))?);
    }
    Some(live)
}

/// Whether the live object has every value of the manifest. The server leaves out empty values, and respells numbers.
pub(super) fn is_live(manifest: &Manifest, live: &Value) -> bool {
    let mut body = stored_form(manifest);
    body.take_metadata("namespace");
    body.entries().all(|(key, value)| key == "status" || holds(&live[key], value))
}

fn holds(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Null => true,
        Value::Object(members) => members.iter().all(|(key, value)| holds(&live[key], value)),
        Value::Array(items) => items.iter().all(|item| live.items().iter().any(|other| holds(other, item))),
        _ if live.is_null() => *wanted == false || *wanted == "" || *wanted == 0,
        Value::Number(number) => live == wanted || live.text() == number.to_string(),
        _ => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::id::ObjectId;

    fn object(kind: &str, name: &str, mut body: Value) -> Manifest {
        body["metadata"]["name"] = name.into();
        Manifest::synthetic(ObjectId::new(("", kind), None, name), "v1", "test", &body)
    }

    fn render(random: &str, fixed: &str) -> Vec<Manifest> {
        let env = json!([{ "name": "FIXED", "value": fixed }, { "name": "a/KEY", "value": random }]);
        vec![
            object("Secret", "db", json!({ "stringData": { "password": random, "user": "u" } })),
            object("Pod", "web", json!({ "env": env })),
            object("ConfigMap", &format!("c-{random}"), json!({})),
        ]
    }

    #[test]
    fn generated_fields_are_found_and_the_rest_has_a_stable_digest() {
        let entries = between(&render("a", "x"), &render("b", "x"));
        let fields: Vec<_> = entries.iter().map(|entry| entry.fields.join(" ")).collect();
        assert_eq!(fields, ["/metadata/name", "/env/1/value", "/data/password"]);
        let digest = |random, fixed| digest_of_the_rest(&render(random, fixed), &entries);
        assert_eq!(digest("a", "x"), digest("c", "x"));
        assert_ne!(digest("a", "x"), digest("a", "y"));
    }

    #[test]
    fn live_values_are_kept_by_name_and_other_fields_are_not() {
        let (entries, now) = (between(&render("a", "x"), &render("b", "x")), render("c", "x"));
        let located: HashMap<_, _> = locate(&now, &entries).into_iter().collect();
        let live = json!({ "env": [{ "name": "a/KEY", "value": "a" }, { "name": "FIXED", "value": "drift" }] });
        let (pod, has_all) = with_live_values(&now[1], &located[&1], &live);
        assert_eq!((pod.body(), has_all), (render("a", "x")[1].body(), true));
        assert!(!with_live_values(&now[0], &located[&0], &json!({ "data": {} })).1);
        assert_eq!(with_live_values(&now[2], &located[&2], &Value::Null).0.id.name, "c-a");
    }
}
