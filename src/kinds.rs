//! What is known about Kubernetes' own kinds without asking a server.

use serde_json::Value;

use crate::id::{GroupKind, ObjectId, split_api_version};
use crate::json::Json;

pub(crate) const ADMISSION: &str = "admissionregistration.k8s.io";
pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";

pub(crate) const API_SERVICE: (&str, &str) = ("apiregistration.k8s.io", "APIService");
pub(crate) const AUTOSCALER: (&str, &str) = ("autoscaling", "HorizontalPodAutoscaler");
pub(crate) const CLAIM: (&str, &str) = ("", "PersistentVolumeClaim");
pub(crate) const CONFIG_MAP: (&str, &str) = ("", "ConfigMap");
pub(crate) const CRD: (&str, &str) = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub(crate) const JOB: (&str, &str) = ("batch", "Job");
pub(crate) const NAMESPACE: (&str, &str) = ("", "Namespace");
pub(crate) const NODE: (&str, &str) = ("", "Node");
pub(crate) const POD: (&str, &str) = ("", "Pod");
/// Deleting an OpenShift Project deletes its namespace.
pub(crate) const PROJECT: (&str, &str) = ("project.openshift.io", "Project");
pub(crate) const SCALED_OBJECT: (&str, &str) = ("keda.sh", "ScaledObject");
pub(crate) const SECRET: (&str, &str) = ("", "Secret");
pub(crate) const SERVICE: (&str, &str) = ("", "Service");
pub(crate) const SERVICE_ACCOUNT: (&str, &str) = ("", "ServiceAccount");
pub(crate) const STORAGE_CLASS: (&str, &str) = ("storage.k8s.io", "StorageClass");
pub(crate) const VOLUME: (&str, &str) = ("", "PersistentVolume");

pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The fields of a ConfigMap or a Secret that hold its keys.
pub(crate) const DATA_MAPS: [&str; 2] = ["data", "binaryData"];

pub(crate) const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

/// Groups that the API server itself serves, or once served. Waiting adds no kind to them.
pub(crate) fn is_built_in(group: &str) -> bool {
    const SUFFIXED: [&str; 19] = [
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "authentication",
        "authorization",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "internal.apiserver",
        "lifecycle",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
        "storagemigration",
    ];
    matches!(group, "" | "apps" | "autoscaling" | "batch" | "extensions" | "policy")
        || group.strip_suffix(".k8s.io").is_some_and(|stem| SUFFIXED.contains(&stem))
}

/// Whether no CRD can add a kind to this group. A CRD's group must have a dot.
pub(crate) fn is_closed_group(group: &str) -> bool {
    is_built_in(group) || !group.contains('.')
}

/// The scope to plan with until a server's discovery says otherwise.
pub(crate) fn is_cluster_scoped(kind: &GroupKind) -> bool {
    match kind.pair() {
        ("", "Namespace" | "Node" | "PersistentVolume")
        | (RBAC, "ClusterRole" | "ClusterRoleBinding")
        | ("networking.k8s.io", "IngressClass" | "IPAddress" | "ServiceCIDR")
        | ("resource.k8s.io", "DeviceClass" | "DeviceTaintRule" | "ResourcePoolStatusRequest" | "ResourceSlice")
        | ("storagemigration.k8s.io", "StorageVersionMigration")
        | ("certificates.k8s.io", "CertificateSigningRequest" | "ClusterTrustBundle")
        | ("scheduling.k8s.io", "PriorityClass")
        | (
            ADMISSION
            | "apiextensions.k8s.io"
            | "apiregistration.k8s.io"
            | "flowcontrol.apiserver.k8s.io"
            | "node.k8s.io",
            _,
        ) => true,
        ("storage.k8s.io", kind) => kind != "CSIStorageCapacity",
        _ => false,
    }
}

/// The JSON pointer to the pod, or pod template, in a built-in workload.
pub(crate) fn pod_template(kind: &GroupKind) -> Option<&'static str> {
    match kind.pair() {
        POD => Some(""),
        ("", "PodTemplate") => Some("/template"),
        ("", "ReplicationController") | ("apps", "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet") | JOB => {
            Some("/spec/template")
        }
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template"),
        _ => None,
    }
}

/// The JSON pointer to the pod spec in a built-in workload.
pub(crate) fn pod_spec(kind: &GroupKind) -> Option<String> {
    pod_template(kind).map(|template| format!("{template}/spec"))
}

/// The members of a pod spec that list containers.
pub(crate) const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

/// Kinds whose deletion destroys data or other objects.
pub(crate) fn holds_data(kind: &GroupKind) -> bool {
    matches!(kind.pair(), NAMESPACE | PROJECT | CRD | VOLUME | CLAIM)
}

/// The kinds for whose end Helm waits when they are hooks.
pub(crate) fn runs_to_completion(id: &ObjectId) -> bool {
    id.is(JOB) || id.is(POD)
}

/// The ServiceAccount whose token a Secret is to hold.
pub(crate) fn token_account(secret: &Value) -> Option<&str> {
    if secret["type"] != "kubernetes.io/service-account-token" {
        return None;
    }
    secret.annotation("kubernetes.io/service-account.name")
}

pub(crate) fn is_autoscaler(id: &ObjectId) -> bool {
    id.is(AUTOSCALER) || id.is(SCALED_OBJECT)
}

/// The workload that an autoscaler scales. KEDA's target is a Deployment unless it says otherwise.
pub(crate) fn scale_target(autoscaler: &Value, namespace: Option<&str>) -> ObjectId {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    let group = split_api_version(target["apiVersion"].as_str().unwrap_or("apps/v1")).0;
    ObjectId::new((group, target["kind"].as_str().unwrap_or("Deployment")), namespace, target["name"].text())
}
