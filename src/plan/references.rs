//! The objects that a manifest names and cannot work without.

use std::collections::HashMap;

use serde_json::Value;

use super::Step;
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::{self, ADMISSION, CLAIM, CONFIG_MAP, RBAC, SECRET, SERVICE, SERVICE_ACCOUNT};
use crate::plan::Tier;

pub(super) fn of(step: &Step, steps: &[Step], positions: &HashMap<&ObjectId, usize>) -> Vec<ObjectId> {
    let namespace = step.id.namespace.as_deref();
    let body = || step.manifest.body();
    if let Some(pointer) = kinds::pod_spec(&step.id.kind) {
        return body().pointer(&pointer).map(|spec| of_pod(spec, namespace)).unwrap_or_default();
    }
    let backend = |service: &Value| backend(service, steps, positions);
    match step.id.kind.pair() {
        (RBAC, "RoleBinding" | "ClusterRoleBinding") => {
            let role = &body()["roleRef"];
            let kind = role["kind"].text();
            vec![ObjectId::new((RBAC, kind), namespace.filter(|_| kind == "Role"), role["name"].text())]
        }
        SECRET if Tier::of(&step.manifest) == Tier::Bindings => {
            let body = body();
            let account = body.annotation("kubernetes.io/service-account.name");
            account.map(|name| ObjectId::new(SERVICE_ACCOUNT, namespace, name)).into_iter().collect()
        }
        CLAIM => vec![ObjectId::new(kinds::STORAGE_CLASS, None, body()["spec"]["storageClassName"].text())],
        kinds::API_SERVICE => backend(&body()["spec"]["service"]),
        (ADMISSION, kind) => match kind.strip_suffix("Binding") {
            Some(policy) => vec![ObjectId::new((ADMISSION, policy), None, body()["spec"]["policyName"].text())],
            None => {
                body()["webhooks"].items().iter().flat_map(|hook| backend(&hook["clientConfig"]["service"])).collect()
            }
        },
        _ => Vec::new(),
    }
}

fn of_pod(spec: &Value, namespace: Option<&str>) -> Vec<ObjectId> {
    let mut found = vec![
        ObjectId::new(SERVICE_ACCOUNT, namespace, spec["serviceAccountName"].as_str().unwrap_or("default")),
        ObjectId::new(("scheduling.k8s.io", "PriorityClass"), None, spec["priorityClassName"].text()),
        ObjectId::new(("node.k8s.io", "RuntimeClass"), None, spec["runtimeClassName"].text()),
    ];
    let mut require = |kind, reference: &Value, member: &str| {
        if let (Some(name), false) = (reference[member].as_str(), reference["optional"] == true) {
            found.push(ObjectId::new(kind, namespace, name));
        }
    };
    for volume in spec["volumes"].items() {
        require(CONFIG_MAP, &volume["configMap"], "name");
        require(SECRET, &volume["secret"], "secretName");
        require(CLAIM, &volume["persistentVolumeClaim"], "claimName");
        for source in volume["projected"]["sources"].items() {
            require(CONFIG_MAP, &source["configMap"], "name");
            require(SECRET, &source["secret"], "name");
        }
    }
    for container in kinds::CONTAINER_LISTS.iter().flat_map(|list| spec[list].items()) {
        for source in container["envFrom"].items() {
            require(CONFIG_MAP, &source["configMapRef"], "name");
            require(SECRET, &source["secretRef"], "name");
        }
        for variable in container["env"].items() {
            require(CONFIG_MAP, &variable["valueFrom"]["configMapKeyRef"], "name");
            require(SECRET, &variable["valueFrom"]["secretKeyRef"], "name");
        }
    }
    found
}

/// A Service and the workloads behind it. A webhook that is registered without them locks the cluster.
fn backend(reference: &Value, steps: &[Step], positions: &HashMap<&ObjectId, usize>) -> Vec<ObjectId> {
    let service = ObjectId::new(SERVICE, reference["namespace"].as_str(), reference["name"].text());
    let Some(&position) = positions.get(&service) else { return Vec::new() };
    let selector = &steps[position].manifest.body()["spec"]["selector"];
    let is_selected = |step: &&Step| {
        let Some(template) = kinds::pod_template(&step.id.kind).filter(|_| step.id.kind.group == "apps") else {
            return false;
        };
        let body = step.manifest.body();
        let pod = body.pointer(template).unwrap_or(&Value::Null);
        selector.entries().count() > 0 && selector.entries().all(|(key, value)| pod.label(key) == value.as_str())
    };
    let workloads = steps.iter().filter(|step| step.id.namespace == service.namespace).filter(is_selected);
    workloads.map(|step| step.id.clone()).chain([service.clone()]).collect()
}

/// The claims that a workload mounts.
pub(crate) fn claims(kind: &GroupKind, body: &Value, namespace: Option<&str>) -> Vec<ObjectId> {
    let spec = kinds::pod_spec(kind).and_then(|pointer| body.pointer(&pointer));
    spec.into_iter().flat_map(|spec| of_pod(spec, namespace)).filter(|id| id.is(CLAIM)).collect()
}

/// The webhooks that a configuration declares.
pub(crate) fn webhook_names(step: &Step) -> Vec<String> {
    if step.id.kind.group != ADMISSION {
        return Vec::new();
    }
    step.manifest.body()["webhooks"].items().iter().map(|hook| hook["name"].text().to_owned()).collect()
}
