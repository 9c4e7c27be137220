//! Values that differ between two renders of the same input: random passwords, certificates, and checksums of them.
//! No I/O.
//!
//! They are found by comparing two renders, and are named by JSON pointers in which `[NAME]` stands for the item of a
//! list that has this name. Carrying over gives each such field the value that it had before.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::*;
use serde_json::Value;

use super::model::{Chart, Generated};
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::SECRET;
use crate::manifest::{Manifest, decode_base64, move_string_data};
use crate::ownership::marks::HELM_MANAGER;
use crate::ssa::adoption::BEFORE_FIRST_APPLY;
use crate::ssa::{FieldPath, Live};

const NAME: &str = "/metadata/name";
/// A shorter value would match other text.
const SHORTEST_REPLACED: usize = 6;

pub(super) fn between(first: &[Manifest], second: &[Manifest]) -> Vec<Generated> {
    let (first_by_kind, second_by_kind) = (by_kind(first), by_kind(second));
    let mut found = Vec::new();
    for (kind, own) in &first_by_kind {
        let others = second_by_kind.get(kind).map_or(&[][..], Vec::as_slice);
        for (position, manifest) in own.iter().map(|&index| &first[index]).enumerate() {
            // Templates that range over a map may also give their objects in another order.
            let at_position = others.get(position).filter(|_| own.len() == others.len()).map(|&index| &second[index]);
            let other = namesake(second, manifest).or(at_position);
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

/// One object may be a plain one and several hooks.
fn namesake<'m>(manifests: &'m [Manifest], manifest: &Manifest) -> Option<&'m Manifest> {
    manifests.iter().rfind(|other| other.id == manifest.id && other.hook == manifest.hook)
}

/// The server returns a Secret's `stringData` as `data`.
fn stored_form(manifest: &Manifest) -> Value {
    let mut body = manifest.body();
    if manifest.id.is(SECRET) {
        move_string_data(&mut body);
    }
    body
}

/// The names of a list's items, if each has one of its own.
fn names(list: &Value) -> Option<Vec<&str>> {
    let names: Vec<_> = list.as_array()?.iter().map(|item| item["name"].as_str()).collect::<Option<_>>()?;
    names.iter().enumerate().all(|(index, name)| !names[..index].contains(name)).then_some(names)
}

fn is_permutation<T: PartialEq>(one: &[T], other: &[T]) -> bool {
    one.len() == other.len()
        && one.iter().all(|item| other.contains(item))
        && other.iter().all(|item| one.contains(item))
}

fn differences(first: &Value, second: &Value, pointer: &str, found: &mut Vec<String>) {
    let below = |segment: &str| format!("{pointer}/{}", segment.replace('~', "~0").replace('/', "~1"));
    match (first, second, names(first).zip(names(second))) {
        _ if first == second => {}
        (Value::Object(first), Value::Object(second), _) if first.keys().eq(second.keys()) => {
            for ((key, first), second) in first.iter().zip(second.values()) {
                differences(first, second, &below(key), found);
            }
        }
        (Value::Array(items), _, Some((own, others))) if is_permutation(&own, &others) => {
            // The pointer of the list itself says that its order is generated.
            found.extend((own != others).then(|| pointer.to_owned()));
            for (item, name) in items.iter().zip(own) {
                let other = &second[others.iter().position(|&other| other == name).unwrap_or_default()];
                differences(item, other, &below(&format!("[{name}]")), found);
            }
        }
        (Value::Array(first), Value::Array(second), _)
            if first.len() == second.len() && !is_permutation(first, second) =>
        {
            for (index, (first, second)) in first.iter().zip(second).enumerate() {
                differences(first, second, &below(&index.to_string()), found);
            }
        }
        _ => found.push(pointer.to_owned()),
    }
}

/// Where a pointer leads in `object`. An index into `rendered` stands for the name that the item has there, since a
/// webhook may have added items to the list.
fn follow(pointer: &str, mut rendered: &Value, mut object: &Value) -> Option<FieldPath> {
    let mut path = FieldPath::default();
    for segment in pointer.split('/').skip(1).map(|segment| segment.replace("~1", "/").replace("~0", "~")) {
        let Some(items) = rendered.as_array() else {
            (path, rendered, object) = (path.field(&segment), rendered.get(&segment)?, object.get(&segment)?);
            continue;
        };
        let named = |items: &[Value], name: &str| items.iter().position(|item| item["name"] == name);
        let (own, index) = match segment.parse::<usize>() {
            Ok(own) => {
                (own, items.get(own)?["name"].as_str().and_then(|name| named(object.items(), name)).unwrap_or(own))
            }
            Err(_) => {
                let name = segment.strip_prefix('[')?.strip_suffix(']')?;
                (named(items, name)?, named(object.items(), name)?)
            }
        };
        (path, rendered, object) = (path.index(index), &items[own], object.get(index)?);
    }
    Some(path)
}

/// The generated fields of each manifest that has any, by its index. The first entry for a manifest gives its name.
pub(super) fn locate(manifests: &[Manifest], entries: &[Generated]) -> Vec<(usize, Generated)> {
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

/// The manifests' bodies without what is generated, so that two renders of one input give the same result.
pub(super) fn without(manifests: &[Manifest], entries: &[Generated]) -> Vec<Value> {
    let mut bodies: Vec<_> = manifests.iter().map(Manifest::body).collect();
    for (index, entry) in locate(manifests, entries) {
        let mut body = stored_form(&manifests[index]);
        for field in &entry.fields {
            let Some(path) = follow(field, &body, &body) else { continue };
            // Of a list whose items have names only the order is generated.
            let mut kept = path.get(&body).filter(|value| names(value).is_some()).cloned().unwrap_or_default();
            if let Value::Array(items) = &mut kept {
                items.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
            }
            path.set_in(&mut body, kept);
        }
        bodies[index] = body;
    }
    bodies
}

fn has_generated_name(entry: &Generated) -> bool {
    entry.fields.iter().any(|field| field == NAME)
}

/// Whether two renders have the same objects and hooks, in any order.
pub(super) fn are_equal(one: &[Manifest], other: &[Manifest]) -> bool {
    let sorted = |manifests: &[Manifest]| {
        let mut all: Vec<_> = manifests.iter().map(|manifest| stored_form(manifest).to_string()).collect();
        all.sort_unstable();
        all
    };
    sorted(one) == sorted(other)
}

/// The objects before this run.
#[derive(Clone, Copy)]
pub(super) struct Previous<'a> {
    /// Those of the last revision.
    pub stored: &'a [Manifest],
    pub live: &'a HashMap<ObjectId, Option<Live>>,
    /// Our field manager.
    pub manager: &'a str,
}

impl Previous<'_> {
    /// The stored value, unless there is none, or someone else has changed the live one.
    fn value(&self, field: &str, rendered: &Value, stored: &Value, live: Option<&Live>) -> Option<Value> {
        let stored = follow(field, rendered, stored).and_then(|path| path.get(stored));
        let live = live.and_then(|live| {
            let path = follow(field, rendered, &live.body)?;
            let mut owners = live.managers.iter().filter(|entry| entry.fields.at(&path, &live.body).is_some());
            let is_edited =
                owners.any(|entry| ![self.manager, HELM_MANAGER, BEFORE_FIRST_APPLY].contains(&&*entry.manager));
            path.get(&live.body).filter(|value| stored.is_none() || is_edited && value.is_string())
        });
        live.or(stored).cloned()
    }
}

/// The render with the previous value in each generated field.
///
/// A field that had none, as in a new object, gets the previous value of a field that was rendered alike. So one
/// password never has two values.
pub(super) fn carry_over(render: &[Manifest], generated: &[Generated], previous: Previous<'_>) -> Vec<Manifest> {
    let (mut carried, stored_by_kind) = (render.to_vec(), by_kind(previous.stored));
    let (mut bodies, mut replaced, mut new_fields) = (Vec::new(), Vec::new(), Vec::new());
    for (index, entry) in locate(render, generated) {
        let (manifest, rendered) = (&mut carried[index], stored_form(&render[index]));
        let at_position = || Some(&previous.stored[*stored_by_kind.get(&entry.kind)?.get(entry.position)?]);
        let stored = match has_generated_name(&entry) {
            true => at_position().filter(|stored| namesake(render, stored).is_none() || stored.id == manifest.id),
            false => namesake(previous.stored, manifest),
        };
        manifest.id.name = stored.map_or(&entry.name, |stored| &stored.id.name).clone();
        let (stored, live) = (stored.map(stored_form).unwrap_or_default(), previous.live.get(&manifest.id));
        let mut body = rendered.clone();
        for field in &entry.fields {
            let Some(path) = follow(field, &rendered, &body) else { continue };
            let (now, is_base64) =
                (path.get(&body).cloned().unwrap_or_default(), manifest.id.is(SECRET) && path.top() == "data");
            let name = (field == NAME).then(|| manifest.id.name.as_str().into());
            match name.or_else(|| previous.value(field, &rendered, &stored, live.and_then(Option::as_ref))) {
                Some(before) => {
                    replaced.extend(text_of(&now, is_base64).zip(text_of(&before, is_base64)));
                    path.set_in(&mut body, in_previous_order(now, before));
                }
                None => new_fields.push((bodies.len(), path, is_base64)),
            }
        }
        bodies.push((index, rendered, body));
    }
    replaced.retain(|(now, before)| now.len() >= SHORTEST_REPLACED && now != before);
    replaced.extend(
        replaced.clone().iter().map(|(now, before)| (BASE64_STANDARD.encode(now), BASE64_STANDARD.encode(before))),
    );
    replaced.sort_by_key(|(now, _)| std::cmp::Reverse(now.len()));
    for (position, path, is_base64) in new_fields {
        let body = &mut bodies[position].2;
        let Some(text) = path.get(body).and_then(|value| text_of(value, is_base64)) else { continue };
        let text = replaced.iter().fold(text, |text, (now, before)| text.replace(now, before));
        path.set_in(body, if is_base64 { BASE64_STANDARD.encode(text) } else { text }.into());
    }
    for (index, _, body) in bodies.into_iter().filter(|(_, rendered, body)| body != rendered) {
        carried[index].set_body(&body);
    }
    carried
}

fn text_of(value: &Value, is_base64: bool) -> Option<String> {
    let text = value.as_str()?;
    if is_base64 { String::from_utf8(decode_base64(text)?).ok() } else { Some(text.to_owned()) }
}

/// Of a list whose items have names only the order is carried over, since the items may have changed for a reason.
fn in_previous_order(mut now: Value, before: Value) -> Value {
    let (Some(order), true) = (names(&before), names(&now).is_some()) else { return before };
    let rank = |item: &Value| order.iter().position(|&name| item["name"] == name).unwrap_or(usize::MAX);
    now.items_at("").sort_by_key(rank);
    now
}

/// A field that a patch now sets is no longer generated. A frozen copy has its patches in it, and names its own.
pub(super) fn drop_patched(known: &mut Vec<Generated>, chart: &Chart, overlays: &[Arc<Manifest>]) {
    known.retain(|_| chart.templates().is_some());
    for overlay in overlays.iter().filter(|overlay| overlay.stage == chart.stage) {
        let patch = overlay.body();
        // Within a list, positions differ between the patch and the object.
        let reaches = |field: &str| {
            let mut above = field.match_indices('/').filter_map(|(end, _)| patch.pointer(&field[..end]));
            patch.pointer(field).is_some() || above.any(|value| !value.is_object())
        };
        for own in known.iter_mut().filter(|own| own.kind == overlay.id.kind.to_string() && own.name == overlay.id.name)
        {
            let twins = |field: &str| {
                [field.replacen("/data/", "/stringData/", 1), field.replacen("/stringData/", "/data/", 1)]
            };
            own.fields.retain(|field| !twins(field).iter().any(|field| reaches(field)));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(kind: &str, name: &str, mut body: Value) -> Manifest {
        body["metadata"]["name"] = name.into();
        Manifest::synthetic(ObjectId::new(("", kind), None, name), "v1", "test", &body)
    }

    /// A Pod, from words such as `KEY=value`.
    fn pod(env: &str) -> Manifest {
        let item = |word: &str| word.split_once('=').map(|(name, value)| json!({ "name": name, "value": value }));
        object("Pod", "web", json!({ "env": Value::from_iter(env.split(' ').filter_map(item)) }))
    }

    fn carry(renders: [&[Manifest]; 2], stored: &[Manifest], live: Option<(&Manifest, &str)>) -> Vec<Manifest> {
        let live = live.map(|(object, manager)| {
            let fields = json!({ "f:env": { r#"k:{"name":"P"}"#: { "f:value": {} } } });
            (object.id.clone(), Some(Live::for_test(object.body(), &[(manager, "Update", fields)])))
        });
        let previous = Previous { stored, live: &live.into_iter().collect(), manager: "us" };
        carry_over(renders[0], &between(renders[0], renders[1]), previous)
    }

    #[test]
    fn without_generated_values_two_renders_differ_only_in_what_was_changed() {
        let render = |random: &str, order: [&str; 2], chosen: &str| {
            let env = order.map(|name| json!({ "name": name, "value": if name == "A" { random } else { chosen } }));
            [
                object("Pod", "app", json!({ "spec": { "containers": [{ "name": "app", "env": env }] } })),
                object("Secret", "db", json!({ "stringData": { "password": random } })),
            ]
        };
        let (first, second) = (render("one", ["A", "B"], "same"), render("two", ["B", "A"], "same"));
        let generated = between(&first, &second);
        assert_eq!(without(&first, &generated), without(&second, &generated));
        assert_ne!(without(&first, &generated), without(&render("one", ["A", "B"], "patched"), &generated));
    }

    #[test]
    fn what_differs_between_two_renders_takes_its_previous_value() {
        for (first, second, stored, live, expected) in [
            ("A=2 P=x", "A=2 P=y", "A=1 P=s", None, "A=2 P=s"),
            // Items go by name.
            ("a/NEW=1 P=x", "a/NEW=1 P=y", "P=s", None, "a/NEW=1 P=s"),
            // Only the order of a shuffled list is generated.
            ("B=2 A=1 C=3", "A=1 C=3 B=2", "A=0 B=2", None, "A=1 B=2 C=3"),
            ("B=2 P=x", "P=y B=2", "P=s B=1", None, "P=s B=2"),
            // The live value counts where none is stored, or someone else has changed it.
            ("P=x", "P=y", "", Some(("INJECTED=1 P=l", "us")), "P=l"),
            ("P=x", "P=y", "P=s", Some(("P=l", "us")), "P=s"),
            ("P=x", "P=y", "P=s", Some(("P=l", "helm")), "P=s"),
            ("P=x", "P=y", "P=s", Some(("P=l", "rotator")), "P=l"),
            ("P=x", "P=y", "", None, "P=x"),
            // A new field gets the password that the old ones keep.
            ("P=first1 URL=u:first1@db", "P=second URL=u:second@db", "P=stored", None, "P=stored URL=u:stored@db"),
        ] {
            let live = live.map(|(env, manager)| (pod(env), manager));
            let carried = carry(
                [&[pod(first)], &[pod(second)]],
                &[pod(stored)],
                live.as_ref().map(|(pod, manager)| (pod, *manager)),
            );
            assert_eq!(carried[0].json(), pod(expected).json(), "{first}, {stored}");
        }
    }

    #[test]
    fn a_secret_and_a_generated_name_are_carried_over_into_a_new_object_too() {
        let render = |random: &str| {
            let secret =
                object("Secret", &format!("db-{random}"), json!({ "stringData": { "p": format!("pw-{random}") } }));
            [secret, pod(&format!("P=pw-{random} FROM=db-{random}"))]
        };
        let carried = carry([&render("one"), &render("two")], &render("old")[..1], None);
        assert!(are_equal(&carried, &render("old")) && !are_equal(&carried, &render("one")));
        assert_eq!(carried[0].id.name, "db-old");
    }
}
