//! The fields of a manager that tell who owns an object.

use std::collections::HashSet;

use crate::kinds::DATA_MAPS;
use crate::ssa::{FieldPath, FieldSet, ManagedFields, PathElement};

/// Fields that controllers write on other people's objects as a matter of course. `operation` and the annotations
/// are how Argo CD drives an Application.
const ROUTINE: [&[&str]; 6] = [
    &["status"],
    &["metadata", "finalizers"],
    &["spec", "replicas"],
    &["operation"],
    &["metadata", "annotations", "argocd.argoproj.io/refresh"],
    &["metadata", "annotations", "argocd.argoproj.io/hydrate"],
];

#[derive(Default)]
pub(super) struct SignificantFields {
    pub metadata: HashSet<FieldPath>,
    /// Everything outside `metadata`.
    pub content: HashSet<FieldPath>,
}

impl SignificantFields {
    pub(super) fn of<'a>(entries: impl IntoIterator<Item = &'a ManagedFields>) -> Self {
        let mut significant = Self::default();
        for entry in entries {
            significant.collect(&entry.fields, &FieldPath::default());
        }
        significant
    }

    pub(super) fn is_empty(&self) -> bool {
        self.metadata.is_empty() && self.content.is_empty()
    }

    fn collect(&mut self, fields: &FieldSet, at: &FieldPath) {
        for (element, below) in fields.children() {
            let path = at.join(element.clone());
            if is_incidental(&path) {
                continue;
            }
            if !below.is_leaf() {
                self.collect(below, &path);
            } else if path.top() == "metadata" {
                self.metadata.insert(path);
            } else if !at.elements().is_empty() || path.top() != "spec" && !DATA_MAPS.contains(&path.top()) {
                // A manifest that leaves its spec or data empty says nothing about the object's content.
                self.content.insert(path);
            }
        }
    }
}

fn is_incidental(path: &FieldPath) -> bool {
    let names = || path.elements().iter().map(PathElement::as_field);
    match path.elements() {
        // Whoever writes into a list's item also owns its key.
        [.., PathElement::Key(key), PathElement::Field(name)] if key.get(name).is_some() => true,
        [.., PathElement::Field(name)] if name == "caBundle" => true,
        _ => ROUTINE.iter().any(|routine| names().eq(routine.iter().copied().map(Some))),
    }
}
