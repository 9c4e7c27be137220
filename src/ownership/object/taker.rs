//! Tells another applier, which manages the whole object, from a controller or a person who edited it.

use super::footprint::Footprint;
use crate::kinds::LAST_APPLIED;
use crate::ownership::marks::PART_OF;
use crate::ssa::{ManagedFields, Operation};

/// The field managers of tools that apply whole manifests, and that prune by records of their own.
const APPLIERS: [&str; 13] = [
    "helm",
    "helm-controller",
    "kustomize-controller",
    "flux",
    "argocd-controller",
    "argocd-application-controller",
    "kapp",
    "configsync.gke.io",
    "fleetagent",
    "terraform",
    "timoni",
    "zarf",
    "bootapply",
];
/// These tools end their field manager's name with a version, an id or a host name.
const APPLIER_PREFIXES: [&str; 3] = ["pulumi-", "terraform-provider-", "deploy@"];

/// Whether a field manager is a well-known tool that applies whole manifests.
pub(crate) fn is_applier(manager: &str) -> bool {
    APPLIERS.iter().any(|name| name.eq_ignore_ascii_case(manager))
        || APPLIER_PREFIXES.iter().any(|prefix| manager.starts_with(prefix))
}

/// Whether a field manager is a program through which a person edits objects. A browser's name starts with Mozilla.
pub(crate) fn is_person(manager: &str) -> bool {
    const CLIENTS: [&str; 8] = ["oc", "k9s", "curl", "Mozilla", "node-fetch", "headlamp", "dashboard", "rancher"];
    manager.starts_with("kubectl") || CLIENTS.contains(&manager)
}

/// Flux and Argo CD are also the controllers of their own custom resources, where they write only routine fields.
pub(super) fn is_known_applier(entry: &ManagedFields) -> bool {
    is_applier(&entry.manager) && !Footprint::of([&entry.fields]).is_empty()
}

/// Whether a manager of any name has applied a manifest of the whole object.
pub(super) fn applied_whole(entry: &ManagedFields, ours: &Footprint) -> bool {
    let owns = |map, key| entry.fields.has(&["metadata", map, key]);
    if entry.operation == Operation::Update {
        return owns("annotations", LAST_APPLIED);
    }
    if owns("labels", PART_OF) {
        return true;
    }
    let theirs = Footprint::of([&entry.fields]);
    if !ours.content.is_empty() {
        // A controller adds fields or changes values. Only another manifest repeats our values.
        return !ours.content.is_disjoint(&theirs.content);
    }
    if entry.manager.contains("inject") {
        return false;
    }
    // The manager has forced all content away from us, or the object has no content and the metadata must tell.
    !theirs.content.is_empty() || !ours.metadata.is_disjoint(&theirs.metadata) || ours.is_empty() && !theirs.is_empty()
}
