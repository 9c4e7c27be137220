//! Kubernetes' own kinds and removed API versions, for warnings without a server.

use crate::error::Problem;
use crate::id::{GroupKind, split_api_version};
use crate::kinds::is_closed_group;

/// Each group's newest API version, with the kinds that the group stores.
const KINDS: &[(&str, &str)] = &[
    (
        "v1",
        "Binding ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod \
         PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount",
    ),
    (
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding \
         ValidatingWebhookConfiguration",
    ),
    ("admissionregistration.k8s.io/v1beta1", "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding"),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("apiregistration.k8s.io/v1", "APIService"),
    ("apps/v1", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("batch/v1", "CronJob Job"),
    ("certificates.k8s.io/v1", "CertificateSigningRequest"),
    ("certificates.k8s.io/v1beta1", "ClusterTrustBundle PodCertificateRequest"),
    ("coordination.k8s.io/v1", "Lease"),
    ("coordination.k8s.io/v1beta1", "LeaseCandidate"),
    ("discovery.k8s.io/v1", "EndpointSlice"),
    ("events.k8s.io/v1", "Event"),
    ("flowcontrol.apiserver.k8s.io/v1", "FlowSchema PriorityLevelConfiguration"),
    ("networking.k8s.io/v1", "IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR"),
    ("node.k8s.io/v1", "RuntimeClass"),
    ("policy/v1", "PodDisruptionBudget"),
    ("rbac.authorization.k8s.io/v1", "ClusterRole ClusterRoleBinding Role RoleBinding"),
    ("resource.k8s.io/v1", "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice"),
    ("scheduling.k8s.io/v1", "PriorityClass"),
    ("storage.k8s.io/v1", "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment VolumeAttributesClass"),
];

/// An API version, the kinds that left it, and the Kubernetes release that stopped serving them.
const REMOVED: &[(&str, &str, &str)] = &[
    ("admissionregistration.k8s.io/v1beta1", "MutatingWebhookConfiguration ValidatingWebhookConfiguration", "1.22"),
    ("admissionregistration.k8s.io/v1beta1", "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding", "1.34"),
    ("apiextensions.k8s.io/v1beta1", "CustomResourceDefinition", "1.22"),
    ("apiregistration.k8s.io/v1beta1", "APIService", "1.22"),
    ("apps/v1beta1", "ControllerRevision Deployment ReplicaSet StatefulSet", "1.16"),
    ("apps/v1beta2", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet", "1.16"),
    ("autoscaling/v2beta1", "HorizontalPodAutoscaler", "1.25"),
    ("autoscaling/v2beta2", "HorizontalPodAutoscaler", "1.26"),
    ("batch/v1beta1", "CronJob", "1.25"),
    ("certificates.k8s.io/v1beta1", "CertificateSigningRequest", "1.22"),
    ("coordination.k8s.io/v1beta1", "Lease", "1.22"),
    ("discovery.k8s.io/v1beta1", "EndpointSlice", "1.25"),
    ("events.k8s.io/v1beta1", "Event", "1.25"),
    ("extensions/v1beta1", "DaemonSet Deployment NetworkPolicy PodSecurityPolicy ReplicaSet", "1.16"),
    ("extensions/v1beta1", "Ingress", "1.22"),
    ("flowcontrol.apiserver.k8s.io/v1beta1", "FlowSchema PriorityLevelConfiguration", "1.26"),
    ("flowcontrol.apiserver.k8s.io/v1beta2", "FlowSchema PriorityLevelConfiguration", "1.29"),
    ("flowcontrol.apiserver.k8s.io/v1beta3", "FlowSchema PriorityLevelConfiguration", "1.32"),
    ("networking.k8s.io/v1beta1", "Ingress IngressClass", "1.22"),
    ("networking.k8s.io/v1beta1", "IPAddress ServiceCIDR", "1.37"),
    ("node.k8s.io/v1beta1", "RuntimeClass", "1.25"),
    ("policy/v1beta1", "PodDisruptionBudget PodSecurityPolicy", "1.25"),
    ("rbac.authorization.k8s.io/v1beta1", "ClusterRole ClusterRoleBinding Role RoleBinding", "1.22"),
    ("resource.k8s.io/v1beta1", "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice", "1.38"),
    ("scheduling.k8s.io/v1beta1", "PriorityClass", "1.22"),
    ("storage.k8s.io/v1beta1", "CSIDriver CSINode StorageClass VolumeAttachment", "1.22"),
    ("storage.k8s.io/v1beta1", "CSIStorageCapacity", "1.27"),
    ("storage.k8s.io/v1beta1", "VolumeAttributesClass", "1.37"),
];

/// What is wrong with a kind, if its group cannot come from a CRD. A kind that resembles no known kind passes, since
/// a newer Kubernetes may have it.
pub(super) fn check(kind: &GroupKind, version: &str) -> Option<Problem> {
    if !is_closed_group(&kind.group) {
        return None;
    }
    let api_version = kind.api_version(version);
    removal(kind, &api_version).or_else(|| misspelling(kind, &api_version))
}

/// Whether the kind is not Kubernetes' own in this group, but resembles one that is.
pub(crate) fn is_misspelt(kind: &GroupKind) -> bool {
    misspelling(kind, "").is_some()
}

/// The kind that has the same objects in another group, as Ingress moved out of `extensions`.
pub(crate) fn moved_to(kind: &GroupKind) -> Option<GroupKind> {
    let (api_version, _) = known().find(|&(_, name)| kind.group == "extensions" && name == kind.kind)?;
    Some(GroupKind::new(split_api_version(api_version).0, &kind.kind))
}

/// Every known kind, after its API version.
fn known() -> impl Iterator<Item = (&'static str, &'static str)> {
    KINDS.iter().flat_map(|&(api_version, kinds)| kinds.split(' ').map(move |kind| (api_version, kind)))
}

fn removal(kind: &GroupKind, api_version: &str) -> Option<Problem> {
    let name = kind.kind.as_str();
    let mut rows = REMOVED.iter().filter(|(removed, ..)| *removed == api_version);
    let (.., release) = rows.find(|(_, kinds, _)| kinds.split(' ').any(|removed| removed == name))?;
    let successors = known().filter(|&(_, known)| known == name);
    let remedy = match successors.min_by_key(|(successor, _)| split_api_version(successor).0 != kind.group) {
        Some((successor, _)) => format!("change the apiVersion to {successor}, and any fields that changed with it"),
        None => "remove the object, since no API version has this kind any more".to_owned(),
    };
    Some(Problem::new(format!("{name} was removed from {api_version} in Kubernetes {release}")).remedy(remedy))
}

fn misspelling(kind: &GroupKind, api_version: &str) -> Option<Problem> {
    let is_same_group = |other: &str| split_api_version(other).0 == kind.group;
    if known().any(|(other, name)| name == kind.kind && is_same_group(other)) {
        return None;
    }
    let written = kind.kind.to_lowercase();
    let distance = |name: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &written);
    let similar = known().filter(|(_, name)| distance(name) <= (written.len() / 4).max(1));
    let (other, name) = similar.min_by_key(|(other, name)| (distance(name), !is_same_group(other)))?;
    let cause = format!("Kubernetes has no kind {} in {api_version}; did you mean {name} in {other}?", kind.kind);
    Some(Problem::new(cause).remedy(if name == kind.kind { "correct the apiVersion" } else { "correct the kind" }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warning(api_version: &str, kind: &str) -> String {
        let (group, version) = split_api_version(api_version);
        let problem = check(&GroupKind::new(group, kind), version);
        problem.map(|problem| format!("{}: {}", problem.cause, problem.remedy.unwrap())).unwrap_or_default()
    }

    #[test]
    fn current_custom_and_unheard_of_kinds_pass() {
        let others =
            [("autoscaling/v1", "HorizontalPodAutoscaler"), ("a.example/v1", "Deploymnt"), ("apps/v1", "Fleet")];
        for (api_version, kind) in known().chain(others) {
            assert_eq!(warning(api_version, kind), "");
        }
    }

    #[test]
    fn a_misspelt_kind_or_group_gets_the_nearest_kind() {
        assert!(warning("apps/v1", "Deploymnet").ends_with("Deployment in apps/v1?: correct the kind"));
        assert!(warning("v1", "configmap").ends_with("ConfigMap in v1?: correct the kind"));
        assert!(warning("v1", "Deployment").ends_with("Deployment in apps/v1?: correct the apiVersion"));
        assert!(warning("app/v1", "Deployment").ends_with("Deployment in apps/v1?: correct the apiVersion"));
    }

    #[test]
    fn a_removed_version_gets_its_release_and_its_successor() {
        assert!(
            warning("extensions/v1beta1", "Ingress").contains("1.22: change the apiVersion to networking.k8s.io/v1,")
        );
        assert!(warning("events.k8s.io/v1beta1", "Event").contains("to events.k8s.io/v1,"));
        let policy = warning("admissionregistration.k8s.io/v1beta1", "ValidatingAdmissionPolicyBinding");
        assert!(policy.contains("1.34: change the apiVersion to admissionregistration.k8s.io/v1,"));
        assert!(warning("networking.k8s.io/v1beta1", "ServiceCIDR").contains("1.37"));
        assert!(warning("storage.k8s.io/v1beta1", "VolumeAttributesClass").contains("1.37"));
        assert!(warning("policy/v1beta1", "PodSecurityPolicy").contains("1.25: remove the object"));
    }
}
