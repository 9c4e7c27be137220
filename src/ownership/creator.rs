//! Who created an object.
//!
//! Once we have written to an object, `managedFields` no longer tell its creator from a manager that merely edited it.
//! So the answer is recorded at the first write, and trusted from then on. It is inferred only for that write, and for
//! objects without a record: those that we adopted, and those of earlier releases, since 0.1 recorded nothing, and 0.2 recorded only other creators.

use serde_json::Value;

use super::managers::{OurManager, is_tool, predecessors};
use super::marks::{MADE_BY, PART_OF};
use super::significant_fields::SignificantFields;
use super::{EntriesByOwner, has_applied_whole, owns_a_tracking_mark};
use crate::id::split_api_version;
use crate::json::Json;
use crate::kinds::{CONFIG_MAP, DATA_MAPS, SECRET, is_built_in};
use crate::ssa::adoption::{Adoption, BEFORE_FIRST_APPLY, last_applied};
use crate::ssa::{ApplyConfig, FieldPath, FieldSet, Live, ManagedFields, Operation};

/// These managers write only objects that they created, apart from the status.
const CREATORS: [&str; 2] = ["kubeadm", "kubelet"];
/// These managers never create an object.
const EDITORS: [&str; 11] = [
    "kubectl-annotate",
    "kubectl-cordon",
    "kubectl-edit",
    "kubectl-label",
    "kubectl-patch",
    "kubectl-replace",
    "kubectl-rollout",
    "kubectl-scale",
    "kubectl-set",
    "kubectl-taint",
    "k9s",
];

/// Fields that are required or defaulted at creation and cannot change, so that no edit comes to own them.
const SET_AT_CREATION: [(&[&str], &[&str]); 11] = [
    (&["Namespace"], &["metadata", "labels", "kubernetes.io/metadata.name"]),
    (&["Secret"], &["type"]),
    (&["DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"], &["spec", "selector"]),
    (&["Job"], &["spec", "template", "spec", "restartPolicy"]),
    (&["Pod"], &["spec", "restartPolicy"]),
    (&["PersistentVolume", "PersistentVolumeClaim"], &["spec", "volumeMode"]),
    (&["ClusterRoleBinding", "RoleBinding"], &["roleRef"]),
    (&["CustomResourceDefinition"], &["spec", "group"]),
    (&["StorageClass"], &["provisioner"]),
    (&["PriorityClass"], &["value"]),
    (&["IngressClass"], &["spec", "controller"]),
];
/// Defaults that can change. A creator owns both of a pair, and hardly any edit changes both.
const DEFAULT_PAIRS: [(&str, [&str; 2]); 2] =
    [("Service", ["sessionAffinity", "type"]), ("CronJob", ["concurrencyPolicy", "failedJobsHistoryLimit"])];

/// The record, unless it names us only because a controller has copied it from one of our objects.
pub(crate) fn recorded_creator<'a>(live: &'a Live, us: &OurManager<'_>) -> Option<&'a str> {
    let creator = live.annotation(MADE_BY)?;
    let mut owners =
        live.main_entries().filter(|entry| entry.fields.has(&["metadata", "annotations", MADE_BY])).peekable();
    let is_copy = creator == us.name
        && owners.peek().is_some()
        && owners.all(|entry| !us.stands_for(&entry.manager) && entry.manager != BEFORE_FIRST_APPLY);
    (!is_copy).then_some(creator)
}

/// What a write to an existing object is to record. An object that we adopt gets no record, since that would make a
/// change out of an adoption that changes no value. One that an earlier release wrote is judged when it joins a set.
pub(crate) fn creator_to_record(live: &Live, config: ApplyConfig<'_>, us: &OurManager<'_>) -> Option<String> {
    let joins_a_set = config.body.label(PART_OF).is_some() && live.label(PART_OF).is_none();
    match recorded_creator(live, us) {
        Some(creator) if creator != us.name && us.stands_for(creator) => None,
        Some(creator) => Some(creator.to_owned()),
        None if us.has_written(live) && !joins_a_set => None,
        None => infer(live, config, us),
    }
}

/// The creator of an object without a record. None if that is us, or a manager whose place we take.
pub(super) fn infer(live: &Live, config: ApplyConfig<'_>, us: &OurManager<'_>) -> Option<String> {
    let entries = EntriesByOwner::of(live, us);
    if us.has_written(live) {
        infer_after_our_write(live, &entries, us)
    } else {
        infer_before_our_write(live, config, &entries, us)
    }
}

fn infer_before_our_write(
    live: &Live,
    config: ApplyConfig<'_>,
    entries: &EntriesByOwner<'_>,
    us: &OurManager<'_>,
) -> Option<String> {
    let adopted = predecessors(live, us);
    if let Some(owner) = Adoption::of(live, config, &adopted).remaining_owner {
        return Some(owner);
    }
    if live.managers.is_empty() && has_unnamed_keys(live, config) {
        return Some(BEFORE_FIRST_APPLY.to_owned());
    }
    let ours = entries.our_fields();
    let has_claim = |entry: &ManagedFields| {
        is_tool(&entry.manager) && !SignificantFields::of([entry]).is_empty()
            || owns_a_tracking_mark(entry)
            || has_applied_whole(entry, &ours)
            || is_certain_creator(entry, live)
            || is_likely_creator(entry, live, entries)
    };
    if let Some(creator) = entries.others.iter().filter(|entry| has_claim(entry)).min_by_key(|entry| &entry.time) {
        return Some(creator.manager.clone());
    }
    // Values without an owner are what a release or a restore leaves, and we adopt those as we adopt kubectl's.
    if adopted.iter().any(|adopted| adopted.entry.manager != BEFORE_FIRST_APPLY) || !has_only_a_name(live) {
        return None;
    }
    Some(BEFORE_FIRST_APPLY.to_owned())
}

/// Whether a Secret or a ConfigMap has keys that no applied manifest names.
fn has_unnamed_keys(live: &Live, config: ApplyConfig<'_>) -> bool {
    let earlier = last_applied(config.id, live);
    let has_unnamed_key = |map: &str| {
        live.body[map].entries().any(|(key, _)| config.body[map].get(key).or(earlier[map].get(key)).is_none())
    };
    (config.id.is(SECRET) || config.id.is(CONFIG_MAP)) && DATA_MAPS.into_iter().any(has_unnamed_key)
}

/// Whether the object holds nothing beyond its name, its kind's defaults, and what managers have written since.
pub(super) fn has_only_a_name(live: &Live) -> bool {
    let named = live.managers.iter().filter(|entry| entry.manager != BEFORE_FIRST_APPLY);
    let owned = FieldSet::union(named.map(|entry| &entry.fields));
    let has_own_mark = |map: &str| {
        let is_unowned = |key: &str| key != "kubernetes.io/metadata.name" && !owned.has(&["metadata", map, key]);
        live.body["metadata"][map].entries().any(|(key, _)| is_unowned(key))
    };
    let is_content = |(name, value): (&String, &Value)| match (live.kind(), name.as_str()) {
        (_, "apiVersion" | "kind" | "metadata" | "status") | ("Namespace", "spec") => false,
        ("Secret", "type") if value == "Opaque" => false,
        _ => has_unowned_value(value, owned.field(name)),
    };
    !has_own_mark("labels") && !has_own_mark("annotations") && !live.body.entries().any(is_content)
}

fn has_unowned_value(value: &Value, owned: Option<&FieldSet>) -> bool {
    match (value, owned) {
        (Value::Object(_), Some(owned)) if owned.is_leaf() => false,
        (Value::Object(members), _) => {
            members.iter().any(|(name, member)| has_unowned_value(member, owned.and_then(|owned| owned.field(name))))
        }
        _ => owned.is_none() && !value.is_null(),
    }
}

fn infer_after_our_write(live: &Live, entries: &EntriesByOwner<'_>, us: &OurManager<'_>) -> Option<String> {
    let has_content = |entry: &ManagedFields| !SignificantFields::of([entry]).content.is_empty();
    let was_there = entries.ours.iter().any(|entry| entry.manager == BEFORE_FIRST_APPLY && has_content(entry));
    if was_there && live.applied_by(us.name).is_some_and(|entry| !has_content(entry)) {
        return Some(BEFORE_FIRST_APPLY.to_owned());
    }
    // A member of a set that records creators may still have been written by 0.1 before it joined.
    let is_creator = |entry: &&&ManagedFields| {
        is_certain_creator(entry, live) || !us.set_records_creators && is_likely_creator(entry, live, entries)
    };
    entries.others.iter().find(is_creator).map(|entry| entry.manager.clone())
}

fn is_certain_creator(entry: &ManagedFields, live: &Live) -> bool {
    let owns_pair = |pair: &[&str; 2]| pair.iter().all(|name| entry.fields.has(&["spec", name]));
    let owns_creation_fields = is_built_in(split_api_version(&entry.api_version).0)
        && (SET_AT_CREATION.iter().any(|(kinds, path)| kinds.contains(&live.kind()) && entry.fields.has(path))
            || DEFAULT_PAIRS.iter().any(|(kind, pair)| *kind == live.kind() && owns_pair(pair)));
    !EDITORS.contains(&entry.manager.as_str()) && (CREATORS.contains(&entry.manager.as_str()) || owns_creation_fields)
}

/// Goes by who brought a map into being, and by who wrote in the second of the creation. In doubt it says yes.
fn is_likely_creator(entry: &ManagedFields, live: &Live, entries: &EntriesByOwner<'_>) -> bool {
    if EDITORS.contains(&entry.manager.as_str()) {
        return false;
    }
    let (ours, theirs) = (entries.our_fields(), SignificantFields::of([entry]));
    let created = live.meta.creation_timestamp.as_ref();
    let we_wrote_at_creation = entries.ours.iter().filter_map(|entry| entry.time.as_ref()).min() == created;
    let they_wrote_at_creation = entry.time.as_ref() == created;
    if entry.operation == Operation::Apply {
        return they_wrote_at_creation && !we_wrote_at_creation && !theirs.content.is_empty();
    }
    // An update owns the "." of each map that it brought into being.
    let made_map = |map: Option<&FieldSet>| map.is_some_and(|map| map.is_member() && !map.is_leaf());
    if ours.content.iter().any(|path| made_map(entry.fields.field(path.top()))) {
        return true;
    }
    // A controller lists its tokens and pull secrets in every ServiceAccount.
    let is_account = live.kind() == "ServiceAccount";
    let made_labels = made_map(entry.fields.below(&["metadata", "labels"]));
    // A bare ServiceAccount or Namespace leaves no `managedFields` entry, so a missing entry proves nothing.
    let may_be_bare = is_account || live.kind() == "Namespace";
    if ours.is_empty() && (made_labels || they_wrote_at_creation && !may_be_bare && !theirs.metadata.is_empty()) {
        return true;
    }
    let we_add_nothing = ours.content.is_subset(&theirs.content);
    let we_label = ours.metadata.iter().any(|path| path.starts_with(&FieldPath::of_fields("/metadata/labels")));
    if we_label && made_labels && (we_add_nothing || they_wrote_at_creation) {
        return true;
    }
    let we_came_first = we_wrote_at_creation && !they_wrote_at_creation;
    let is_custom = !is_built_in(split_api_version(&entry.api_version).0);
    let is_key_in_older_map = |top: &str| {
        let map = entry.fields.field(top);
        (is_custom || DATA_MAPS.contains(&top)) && map.is_some_and(|map| !map.is_leaf()) && !made_map(map)
    };
    we_add_nothing
        && !we_came_first
        && !is_account
        && theirs.content.iter().any(|path| !is_key_in_older_map(path.top()))
}
