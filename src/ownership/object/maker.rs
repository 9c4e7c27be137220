//! Infers from `managedFields` who created an object that has no made-by annotation.
//!
//! The first release stored no such annotation, so its sets can hold objects that it only added to.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::footprint::Footprint;
use crate::id::split_api_version;
use crate::kinds::{DATA_MAPS, is_built_in};
use crate::ssa::{FieldSet, Live, ManagedFields, Operation};

pub(crate) const CONTROLLER_MANAGER: &str = "kube-controller-manager";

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

/// Whether the bootapply that first wrote an object would have annotated another maker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum MakerMarks {
    Written,
    #[default]
    MayBeMissing,
}

/// Our side of an object.
pub(super) struct Ours<'a> {
    pub footprint: Footprint,
    /// When we last changed a value.
    pub time: Option<&'a Time>,
    pub marks: MakerMarks,
}

pub(super) fn is_creator(manager: &str) -> bool {
    CREATORS.contains(&manager)
}

/// Whether the manager of `entry` created the object.
pub(super) fn made(entry: &ManagedFields, live: &Live, ours: &Ours<'_>) -> bool {
    if EDITORS.contains(&entry.manager.as_str()) {
        return false;
    }
    if is_creator(&entry.manager) || owns_creation_fields(entry, live.kind()) {
        return true;
    }
    let created = live.meta.creation_timestamp.as_ref();
    let (we_wrote_at_creation, they_wrote_at_creation) = (ours.time == created, entry.time.as_ref() == created);
    // Times have whole seconds, so both can be true. Only the absence of a mark can then decide.
    if we_wrote_at_creation && ours.marks == MakerMarks::Written {
        return false;
    }
    let theirs = Footprint::of([&entry.fields]);
    if entry.operation == Operation::Apply {
        let came_first = they_wrote_at_creation && !we_wrote_at_creation;
        return came_first && ours.marks == MakerMarks::MayBeMissing && !theirs.content.is_empty();
    }
    // An update owns the "." of each map that it brought into being.
    let made_map = |map: Option<&FieldSet>| map.is_some_and(|map| map.is_member() && !map.is_leaf());
    if ours.footprint.content.iter().any(|path| made_map(entry.fields.field(path.top()))) {
        return true;
    }
    // A controller lists its tokens and pull secrets in every ServiceAccount.
    let is_account = live.kind() == "ServiceAccount";
    let made_labels = made_map(entry.fields.below(&["metadata", "labels"]));
    // A bare ServiceAccount or Namespace leaves no `managedFields` entry, so a missing entry proves nothing.
    let may_be_bare = is_account || live.kind() == "Namespace";
    if ours.footprint.is_empty()
        && (made_labels || they_wrote_at_creation && !may_be_bare && !theirs.metadata.is_empty())
    {
        return true;
    }
    let we_add_nothing = ours.footprint.content.is_subset(&theirs.content);
    let we_label = ours
        .footprint
        .metadata
        .iter()
        .any(|path| path.starts_with(&crate::ssa::FieldPath::of_fields("/metadata/labels")));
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

fn owns_creation_fields(entry: &ManagedFields, kind: &str) -> bool {
    let owns = |path: &[&str]| entry.fields.has(path);
    let owns_pair = |pair: &[&str; 2]| pair.iter().all(|name| owns(&["spec", name]));
    is_built_in(split_api_version(&entry.api_version).0)
        && (SET_AT_CREATION.iter().any(|(kinds, path)| kinds.contains(&kind) && owns(path))
            || DEFAULT_PAIRS.iter().any(|(own, pair)| *own == kind && owns_pair(pair)))
}
