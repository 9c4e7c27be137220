//! Values that an apply leaves in an object, and that undo or block what the manifest says.
//!
//! An apply removes only fields that its manager owned, and nobody owns a default. A merge patch has to remove these.

use serde_json::Value;

use super::adoption::Adoption;
use super::path::counterpart;
use super::{ApplyConfig, FieldPath, FieldSet};
use crate::json::Json;
use crate::kinds::{self, DATA_MAPS, POD};

/// The fields that the server derived from an earlier manifest, and that would undo this one.
pub(crate) fn derived(config: ApplyConfig<'_>, live: &Value, ownership: impl Fn() -> Adoption) -> Vec<FieldPath> {
    let mut paths = account_aliases(config, live, &ownership);
    paths.extend(policy_types(config, live, &ownership));
    paths
}

/// A NetworkPolicy's `policyTypes` defaults by whether there are egress rules, and only once. New egress rules would
/// have no effect, and dropping the last one would block all egress.
fn policy_types(config: ApplyConfig<'_>, live: &Value, ownership: impl Fn() -> Adoption) -> Option<FieldPath> {
    let path = FieldPath::of_fields("/spec/policyTypes");
    let has_egress = |policy: &Value| !policy["spec"]["egress"].items().is_empty();
    if !config.id.is(("networking.k8s.io", "NetworkPolicy"))
        || path.get(config.body).is_some()
        || has_egress(config.body) == has_egress(live)
    {
        return None;
    }
    let others = ownership().others;
    let is_theirs = others.has(&["spec", "policyTypes"]) || others.has(&["spec", "egress"]);
    (!is_theirs).then_some(path)
}

/// The server copies a pod's account between `serviceAccountName` and its alias `serviceAccount`. Nobody owns the
/// copy, and it brings back an account that the manifest has dropped or changed. Returns both fields if it would.
fn account_aliases(config: ApplyConfig<'_>, live: &Value, ownership: impl Fn() -> Adoption) -> Vec<FieldPath> {
    let Some(pointer) = kinds::pod_spec(&config.id.kind) else { return Vec::new() };
    let [name, alias] =
        ["serviceAccountName", "serviceAccount"].map(|field| FieldPath::of_fields(&pointer).field(field));
    let text = |path: &FieldPath, object: &Value| path.get(object).map(Json::text).unwrap_or_default().to_owned();
    if config.id.is(POD) || !text(&name, config.body).is_empty() || text(&alias, config.body) == text(&name, live) {
        return Vec::new();
    }
    let ownership = ownership();
    let is_in = |set: &FieldSet| set.at(&name, live).or(set.at(&alias, live)).is_some();
    if is_in(&ownership.others) {
        Vec::new()
    } else if !text(&alias, config.body).is_empty() {
        vec![name]
    } else if is_in(&ownership.ours) {
        vec![name, alias]
    } else {
        Vec::new()
    }
}

/// The fields whose removal may make `merged` valid, as a narrow guess and then a wide one. `refused` has the server's
/// spellings of the invalid fields. Data and metadata are never leftovers, and neither are whole items of a list.
pub(crate) fn suspects<'a>(
    merged: &Value,
    body: &Value,
    refused: impl Iterator<Item = &'a str>,
) -> Vec<Vec<FieldPath>> {
    let mut unnamed = Vec::new();
    find_unnamed(merged, body, &FieldPath::default(), &mut unnamed);
    unnamed.retain(|path| !matches!(path.top(), "metadata" | "status") && !DATA_MAPS.contains(&path.top()));

    let (mut narrow, mut wide) = (Vec::new(), Vec::new());
    for spelling in refused {
        let (place, left) = FieldPath::resolve_longest(merged, spelling);
        // Of two fields that exclude each other, the server may name either.
        let around = if left == 0 { place.parent() } else { place.clone() };
        for path in &unnamed {
            let is_refused = place.starts_with(path);
            if is_refused && !narrow.contains(path) {
                narrow.push(path.clone());
            }
            let is_near = path.parent() == around || path.starts_with(&place) && !place.elements().is_empty();
            if (is_refused || is_near) && !wide.contains(path) {
                wide.push(path.clone());
            }
        }
    }
    let mut guesses = vec![narrow, wide];
    guesses.retain(|guess| !guess.is_empty());
    guesses.dedup();
    guesses
}

/// Collects the outermost fields of `merged` that the manifest does not name.
fn find_unnamed(merged: &Value, named: &Value, at: &FieldPath, found: &mut Vec<FieldPath>) {
    for (name, member) in merged.entries() {
        match named.get(name) {
            Some(named) => find_unnamed(member, named, &at.field(name), found),
            None => found.push(at.field(name)),
        }
    }
    for (index, item) in merged.items().iter().enumerate() {
        if let Some(named) = counterpart(merged.items(), index, named.items()) {
            find_unnamed(item, named, &at.index(index), found);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::id::ObjectId;
    use crate::ssa::Live;

    fn guesses(merged: Value, body: Value, refused: &str) -> Vec<Vec<String>> {
        let guesses = suspects(&merged, &body, [refused].into_iter());
        guesses.iter().map(|guess| guess.iter().map(FieldPath::to_string).collect()).collect()
    }

    #[test]
    fn the_refused_field_is_suspected_first_and_then_its_neighbours() {
        let merged =
            json!({ "spec": { "replicas": 1, "strategy": { "type": "Recreate", "rollingUpdate": {}, "other": 1 } } });
        let body = json!({ "spec": { "strategy": { "type": "Recreate" } } });
        assert_eq!(
            guesses(merged, body, "spec.strategy.rollingUpdate"),
            [vec![".spec.strategy.rollingUpdate"], vec![".spec.strategy.other", ".spec.strategy.rollingUpdate"]]
        );
    }

    #[test]
    fn a_default_beside_the_refused_field_is_found_in_its_own_item() {
        let merged =
            json!({ "volumes": [{ "name": "injected", "x": 1 }, { "name": "a", "emptyDir": {}, "secret": {} }] });
        let body = json!({ "volumes": [{ "name": "a", "secret": {} }] });
        assert_eq!(guesses(merged, body, "volumes[1].secret"), [[".volumes[1].emptyDir"]]);
    }

    #[test]
    fn other_peoples_data_is_never_suspected() {
        let merged = json!({ "data": { "ours": "", "theirs": "" }, "metadata": { "labels": {} } });
        assert!(guesses(merged, json!({ "data": { "ours": "" }, "metadata": {} }), "data.ours").is_empty());
    }

    #[test]
    fn only_an_account_that_we_named_is_removed() {
        let owned = json!({ "f:spec": { "f:template": { "f:spec": { "f:serviceAccountName": {} } } } });
        let pod = |spec| json!({ "spec": { "template": { "spec": spec } } });
        let count = |owner, spec| {
            let live = Live::for_test(
                pod(json!({ "serviceAccountName": "a", "serviceAccount": "a" })),
                &[(owner, "Apply", owned.clone())],
            );
            let (id, body) = (ObjectId::new(("apps", "Deployment"), None, "a"), pod(spec));
            let config = ApplyConfig::for_test(&id, &body);
            account_aliases(config, &live.body, || Adoption::of(&live, config, &[])).len()
        };
        assert_eq!([count("us", json!({})), count("us", json!({ "serviceAccount": "b" }))], [2, 1]);
        assert_eq!([count("helm", json!({})), count("us", json!({ "serviceAccountName": "b" }))], [0, 0]);
    }
}
