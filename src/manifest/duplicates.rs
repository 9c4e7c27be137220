//! Merges manifests that name the same object.

use std::collections::HashMap;

use serde_json::Value;

use super::directives::Role;
use super::model::Manifest;
use crate::error::Problem;
use crate::id::ObjectId;
use crate::json::Json;

/// Keeps the first of identical duplicates, and reports those that differ. As in Helm, one object may be a hook before
/// the others, a plain object, and a hook after the others. Overlays all stay.
pub(crate) fn merge_duplicates<T>(
    items: Vec<T>,
    view: impl Fn(&T) -> (&ObjectId, &Manifest),
    problems: &mut Vec<Problem>,
) -> Vec<T> {
    let mut first: HashMap<_, &Manifest> = HashMap::with_capacity(items.len());
    let mut keep = Vec::with_capacity(items.len());
    for (id, manifest) in items.iter().map(view) {
        let key = (id, manifest.timing());
        if manifest.role() == Role::Generated || manifest.role().is_overlay() {
            keep.push(true);
            continue;
        }
        let earlier = first.get(&key).copied();
        keep.push(earlier.is_none());
        match earlier {
            Some(earlier) => problems.extend(disagreement(earlier, manifest).map(|problem| problem.about(id))),
            None => drop(first.insert(key, manifest)),
        }
    }
    items.into_iter().zip(keep).filter_map(|(item, keep)| keep.then_some(item)).collect()
}

fn disagreement(earlier: &Manifest, later: &Manifest) -> Option<Problem> {
    if earlier.json == later.json || without_namespace(earlier) == without_namespace(later) {
        return None;
    }
    let problem = Problem::new(format!("it is also defined, differently, at {}", earlier.source));
    Some(problem.remedy("remove one of them, or make them the same").at(&later.source))
}

/// Of two manifests for one object, only one may spell out the default namespace.
fn without_namespace(manifest: &Manifest) -> Value {
    let mut body = manifest.body();
    body.take_metadata("namespace");
    body
}
