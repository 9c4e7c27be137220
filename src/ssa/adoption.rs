//! Takes over the fields of an object that kubectl, another tool or our own creation wrote.
//!
//! To the server those writers are other managers: a changed field would conflict with them, and a dropped field
//! would stay for ever. So their entries in `managedFields` are folded into ours. `ownership` decides which managers
//! count as our predecessors.

use serde_json::{Value, json};

use super::{ApplyConfig, FieldSet, Live, ManagedFields, Operation, PathElement};
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::{DATA_MAPS, LAST_APPLIED, NAMESPACE, SECRET};
use crate::manifest::move_string_data;

/// The server's name for whoever wrote an object that had no `managedFields`.
pub(crate) const BEFORE_FIRST_APPLY: &str = "before-first-apply";

/// An earlier manager whose work an apply continues.
#[derive(Clone, Copy)]
pub(crate) struct Predecessor<'a> {
    pub entry: &'a ManagedFields,
    /// All of its fields are taken. Otherwise only those that an applied manifest has named are, and the rest stay.
    pub is_whole: bool,
}

/// Who owns what, once an apply has taken over all that it may.
pub(crate) struct Adoption {
    /// The managers from which fields are taken. Empty when there is nothing to adopt.
    pub from: Vec<String>,
    pub ours: FieldSet,
    /// The fields of all other managers.
    pub others: FieldSet,
    /// The new `metadata.managedFields`.
    pub entries: Vec<ManagedFields>,
    /// The earlier field manager that still owns data or spec fields, so that the apply only adds to its object.
    pub remaining_owner: Option<String>,
}

impl Adoption {
    pub(crate) fn of(live: &Live, config: ApplyConfig<'_>, predecessors: &[Predecessor<'_>]) -> Self {
        let own = live.applied_by(config.manager);
        let mut adoption = Self {
            from: Vec::new(),
            ours: FieldSet::union(own.map(|entry| &entry.fields)),
            others: FieldSet::default(),
            entries: Vec::new(),
            remaining_owner: None,
        };
        for entry in live.managers.iter().filter(|entry| !entry.is_applied_by(config.manager)) {
            let mut left = entry.fields.clone();
            if let Some(predecessor) = predecessors.iter().find(|predecessor| predecessor.entry == entry) {
                let taken;
                (taken, left) = divide(live, config, predecessor);
                adoption.ours.unite(&taken);
                if !config.id.is(NAMESPACE) && has_content(&left) {
                    adoption.remaining_owner = Some(entry.manager.clone());
                }
                if left != entry.fields {
                    adoption.from.push(entry.manager.clone());
                }
            }
            adoption.others.unite(&left);
            if !left.is_leaf() {
                adoption.entries.push(entry.with_fields(left));
            }
        }
        if let Some(first) = own.or(predecessors.first().map(|predecessor| predecessor.entry)) {
            let (manager, operation) = (config.manager.to_owned(), Operation::Apply);
            adoption.entries.push(ManagedFields { manager, operation, ..first.with_fields(adoption.ours.clone()) });
        }
        adoption
    }

    pub(crate) fn is_due(&self) -> bool {
        !self.from.is_empty()
    }
}

/// Divides a predecessor's fields into those that are taken over, and those that it keeps. The rest lose their owner.
fn divide(live: &Live, config: ApplyConfig<'_>, predecessor: &Predecessor<'_>) -> (FieldSet, FieldSet) {
    let field = |name: &str| PathElement::Field(name.to_owned());
    let mut fields = predecessor.entry.fields.clone();
    // The server books a Secret's `stringData` as such, although the keys live in `data`.
    if config.id.is(SECRET)
        && let Some(keys) = fields.remove_field("stringData")
    {
        fields.insert(&field("data"), &keys);
    }
    if predecessor.is_whole {
        return (fields, FieldSet::default());
    }
    let is_everyone = predecessor.entry.manager == BEFORE_FIRST_APPLY;
    // The server sets this label again. Left with kubectl, it would say for ever that kubectl made the Namespace.
    let default = json!({ "metadata": { "labels": { "kubernetes.io/metadata.name": "" } } });
    let default = if config.id.is(NAMESPACE) && !is_everyone { &default } else { &Value::Null };
    let (named, mut unnamed) = fields.split(&[config.body, &last_applied(config.id, live), default]);
    if is_everyone && named.is_leaf() && live.applied_by(config.manager).is_some() {
        return (named, fields);
    }
    let only_adds = has_content(&unnamed) && !has_content(&named) || unnamed.has(&["spec", "selector"]);
    if only_adds {
        return (named, unnamed);
    }
    // What is left within our spec, or as a scalar beside it, is mostly defaults, which have no owner. With one, they
    // would conflict with a later manifest, and keep a dropped list item half alive. Labels, annotations and data keys
    // need their owner, or they would go with the last of ours.
    for (name, value) in live.body.entries().filter(|(name, _)| *name != "metadata") {
        let is_scalar = !value.is_object() && !value.is_array();
        if is_scalar || named.has(&[name]) && !DATA_MAPS.contains(&name.as_str()) {
            unnamed.remove_field(name);
        }
    }
    (named, unnamed)
}

fn has_content(fields: &FieldSet) -> bool {
    fields.children().iter().any(|(element, _)| !matches!(element.as_field(), Some("metadata" | "status" | "type")))
}

/// The manifest that `kubectl apply` last applied, with the annotation that holds it. Null if there is none.
pub(crate) fn last_applied(id: &ObjectId, live: &Live) -> Value {
    let manifest = live.annotation(LAST_APPLIED).and_then(|text| serde_json::from_str::<Value>(text).ok());
    let Some(mut manifest) = manifest.filter(|manifest| manifest["metadata"].is_object()) else { return Value::Null };
    if id.is(SECRET) {
        move_string_data(&mut manifest);
    }
    manifest.set_annotation(LAST_APPLIED, "");
    manifest
}
