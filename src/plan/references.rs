//! The objects that a manifest names and cannot work without.

use serde_json::Value;

use super::step::Step;
use super::tier::Tier;
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::{self, ADMISSION, CLAIM, CONFIG_MAP, RBAC, SECRET, SERVICE, SERVICE_ACCOUNT};

/// For a webhook configuration or an APIService, these are its Services, each once.
pub(super) fn of(step: &Step) -> Vec<ObjectId> {
    let namespace = step.id.namespace.as_deref();
    let body = || step.manifest.body();
    if let Some(pointer) = kinds::pod_spec(&step.id.kind) {
        return body().pointer(&pointer).map(|spec| of_pod(spec, namespace)).unwrap_or_default();
    }
    match step.id.kind.pair() {
        (RBAC, "RoleBinding" | "ClusterRoleBinding") => {
            let role = &body()["roleRef"];
            let kind = role["kind"].text();
            vec![ObjectId::new((RBAC, kind), if kind == "Role" { namespace } else { None }, role["name"].text())]
        }
        SECRET if Tier::of(&step.manifest) == Tier::Bindings => {
            Vec::from_iter(kinds::token_account(&body()).map(|name| ObjectId::new(SERVICE_ACCOUNT, namespace, name)))
        }
        CLAIM => vec![ObjectId::new(kinds::STORAGE_CLASS, None, body()["spec"]["storageClassName"].text())],
        kinds::API_SERVICE => vec![service(&body()["spec"]["service"])],
        (ADMISSION, _) => policy_of_binding(step).map_or_else(|| webhook_services(&body()), |policy| vec![policy]),
        _ => Vec::new(),
    }
}

/// The admission policy that a step binds, if the step is a binding.
pub(super) fn policy_of_binding(step: &Step) -> Option<ObjectId> {
    if step.id.kind.group != ADMISSION {
        return None;
    }
    let policy_kind = step.id.kind.kind.strip_suffix("Binding")?;
    Some(ObjectId::new((ADMISSION, policy_kind), None, step.manifest.body()["spec"]["policyName"].text()))
}

fn webhook_services(configuration: &Value) -> Vec<ObjectId> {
    let webhooks = configuration["webhooks"].items();
    let mut services: Vec<_> = webhooks.iter().map(service_of_webhook).collect();
    services.sort_unstable();
    services.dedup();
    services
}

pub(crate) fn service_of_webhook(webhook: &Value) -> ObjectId {
    service(&webhook["clientConfig"]["service"])
}

fn service(reference: &Value) -> ObjectId {
    ObjectId::new(SERVICE, reference["namespace"].as_str(), reference["name"].text())
}

fn of_pod(spec: &Value, namespace: Option<&str>) -> Vec<ObjectId> {
    let mut found = vec![
        ObjectId::new(SERVICE_ACCOUNT, namespace, spec["serviceAccountName"].as_str().unwrap_or("default")),
        ObjectId::new(("scheduling.k8s.io", "PriorityClass"), None, spec["priorityClassName"].text()),
        ObjectId::new(("node.k8s.io", "RuntimeClass"), None, spec["runtimeClassName"].text()),
    ];
    let mut require = |kind, reference: &Value, member: &str| {
        if reference["optional"] != true
            && let Some(name) = reference[member].as_str()
        {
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
