//! The labels and annotations that say who manages an object, and that ask for an object to be kept.

use serde_json::Value;

use crate::error::Problem;
use crate::json::Json;
use crate::kinds::LAST_APPLIED;
pub(crate) use crate::manifest::directives::{DIGEST, MADE_BY, OUTLASTS};

/// The label that holds the id of a member's set.
pub(crate) const PART_OF: &str = "applyset.kubernetes.io/part-of";
/// The label that holds a set's id on the set's parent.
pub(crate) const SET_ID: &str = "applyset.kubernetes.io/id";

/// Whether bootapply itself writes this label or annotation.
pub(crate) fn is_our_mark(key: &str) -> bool {
    [PART_OF, MADE_BY, DIGEST].contains(&key)
}

/// The name under which the server records our fields, unless the user gives another.
pub const FIELD_MANAGER: &str = "bootapply";

pub(crate) const HELM_MANAGER: &str = "helm";
/// The annotations with which Helm names an object's release.
pub(crate) const HELM_RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub(crate) const HELM_RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
pub(crate) const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// Whether a Secret of this name only records or locks a release, whose objects are judged on their own.
pub(crate) fn is_record(name: &str) -> bool {
    ["sh.helm.release.", "bootapply.release.", "bootapply.lock."].iter().any(|prefix| name.starts_with(prefix))
}

/// The object without what only says which tool has managed it.
pub(crate) fn without_tool_marks(object: &Value) -> Value {
    let mut object = object.clone();
    for key in [LAST_APPLIED, HELM_RELEASE_NAME, HELM_RELEASE_NAMESPACE] {
        object.remove_annotation(key);
    }
    if object.label(MANAGED_BY) == Some("Helm") {
        object.remove_label(MANAGED_BY);
    }
    object
}

/// The warning for an object that is adopted out of a Helm release, by a manifest that belongs to none.
pub(crate) fn remaining_record(live: &Value, manifest: &Value) -> Option<Problem> {
    let release = live.annotation(HELM_RELEASE_NAME).filter(|_| manifest.annotation(HELM_RELEASE_NAME).is_none())?;
    let namespace = live.annotation(HELM_RELEASE_NAMESPACE).unwrap_or_default();
    let cause =
        format!("Helm's record of the release {release} remains, so `helm uninstall` may still delete its objects");
    let remedy = format!(
        "once they are adopted, delete the Secrets labelled owner=helm,name={release} in the namespace {namespace}"
    );
    Some(Problem::new(cause).remedy(remedy))
}

/// Each key with the value that protects an object from every kind of deletion. All match as a label or an annotation,
/// in any letter case, and also as one item of a comma-separated list.
const KEEP_MARKS: &[(&str, &str)] = &[
    ("client.lifecycle.config.k8s.io/deletion", "detach"),
    ("helm.sh/resource-policy", "keep"),
    ("cli-utils.sigs.k8s.io/on-remove", "keep"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("argocd.argoproj.io/sync-options", "Delete=false"),
    ("argocd.argoproj.io/sync-options", "Prune=confirm"),
    ("argocd.argoproj.io/sync-options", "Delete=confirm"),
    ("kapp.k14s.io/delete-strategy", "orphan"),
];

/// What a tool writes on every object that it manages, whatever its field manager is called.
/// Flux's marks come before Helm's, because a HelmRelease leaves both.
pub(super) const TRACKING_MARKS: [TrackingMark; 9] = [
    TrackingMark { map: "labels", key: "kustomize.toolkit.fluxcd.io/name", owner: "the Flux Kustomization" },
    TrackingMark { map: "labels", key: "helm.toolkit.fluxcd.io/name", owner: "the Flux HelmRelease" },
    TrackingMark { map: "annotations", key: HELM_RELEASE_NAME, owner: "the Helm release" },
    TrackingMark { map: "annotations", key: "argocd.argoproj.io/tracking-id", owner: "the Argo CD application" },
    TrackingMark { map: "labels", key: "argocd.argoproj.io/instance", owner: "the Argo CD application" },
    TrackingMark { map: "labels", key: "kapp.k14s.io/app", owner: "the kapp app" },
    TrackingMark { map: "annotations", key: "config.k8s.io/owning-inventory", owner: "the kpt inventory" },
    TrackingMark { map: "annotations", key: "objectset.rio.cattle.io/owner-name", owner: "the Rancher object set" },
    TrackingMark { map: "labels", key: "addonmanager.kubernetes.io/mode", owner: "the add-on manager, in the mode" },
];

pub(super) struct TrackingMark {
    /// `labels` or `annotations`.
    map: &'static str,
    key: &'static str,
    /// What the mark's value is the name of.
    owner: &'static str,
}

impl TrackingMark {
    pub(super) fn path(&self) -> [&str; 3] {
        ["metadata", self.map, self.key]
    }

    /// Such as `the Helm release web`, if the object has this mark.
    pub(super) fn owner_of(&self, object: &Value) -> Option<String> {
        let value = object["metadata"][self.map][self.key].as_str()?;
        // Argo CD's tracking id continues with the object's own identity.
        let name = value.split_once(':').map_or(value, |(name, _)| name);
        Some(format!("{} {name}", self.owner))
    }
}

/// The mark, if any, that asks for an object never to be deleted. Flux reads its mark from labels too.
pub(crate) fn keep_mark(object: &Value) -> Option<String> {
    let is_present = |&(key, wanted): &(&str, &str)| {
        let values = [object.annotation(key), object.label(key)].into_iter().flatten();
        values.flat_map(|value| value.split(',')).any(|item| item.trim().eq_ignore_ascii_case(wanted))
    };
    KEEP_MARKS.iter().copied().find(is_present).map(|(key, value)| format!("{key}: {value}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_keep_mark_counts_as_a_label_or_among_other_options_and_only_with_its_value() {
        let is_kept =
            |map: &str, key: &str, value: &str| keep_mark(&json!({ "metadata": { map: { key: value } } })).is_some();
        assert!(is_kept("labels", "kustomize.toolkit.fluxcd.io/prune", "Disabled"));
        assert!(is_kept("annotations", "argocd.argoproj.io/sync-options", "Replace=true, Delete=false"));
        assert!(!is_kept("annotations", "argocd.argoproj.io/sync-options", "PruneLast=false,Prune=true"));
        assert!(!is_kept("annotations", "kustomize.toolkit.fluxcd.io/prune", "enabled"));
    }
}
