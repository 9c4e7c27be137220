//! Re-runs a healthy platform of four stages, made of real install bundles.
//!
//! The bundles' images cannot run here. A stand-in reports their workloads as ready, and answers for their webhooks.

use std::path::{Path, PathBuf};
use std::thread::{self, sleep};
use std::time::Duration;

use base64::prelude::*;
use bootapply::Manifest;
use serde_json::{Value, json};
use testbed::http::Server;
use testbed::{Api, ControlPlane};

use crate::input;
use crate::measure::{self, Measured, Phase, SETTLE};
use crate::tool::{CommandLine, Contender, Tool};

const STATUS_INTERVAL: Duration = Duration::from_millis(200);
const ISSUER: &str =
    "{apiVersion: cert-manager.io/v1, kind: ClusterIssuer, metadata: {name: own}, spec: {selfSigned: {}}}";
const ARGO_NAMESPACE: &str = "{apiVersion: v1, kind: Namespace, metadata: {name: argocd}}";

struct Stage {
    file: &'static str,
    bundle: &'static str,
    /// A document that comes before the bundle's own.
    extra: Option<&'static str>,
    /// The namespace of the stage's workloads.
    namespace: &'static str,
}

const STAGES: [Stage; 4] = [
    Stage { file: "1-network.yaml", bundle: "flannel", extra: None, namespace: "kube-flannel" },
    Stage { file: "2-certificates.yaml", bundle: "cert-manager", extra: None, namespace: "cert-manager" },
    Stage { file: "3-ingress.yaml", bundle: "ingress-nginx", extra: Some(ISSUER), namespace: "ingress-nginx" },
    Stage { file: "4-gitops.yaml", bundle: "argo-cd", extra: Some(ARGO_NAMESPACE), namespace: "argocd" },
];

pub fn measure(bundles: &Path, has_stages: bool, contender: &Contender) -> Measured {
    if matches!(contender.tool, Tool::Floor | Tool::Kapp) || contender.tool == Tool::Kubectl && !has_stages {
        return Ok(Vec::new());
    }
    let plane = ControlPlane::up();
    let webhook = Server::answering(0, Some(&plane.authority.issue(&["127.0.0.1"])), allow);
    let stages = write_stages(bundles, &plane, webhook.port);
    let mut script = script(contender, &stages);

    thread::scope(|scope| {
        let first_run = scope.spawn(|| measure::commands(&plane, &plane.api.url, &script));
        while !first_run.is_finished() {
            report_ready(&plane.api);
            sleep(STATUS_INTERVAL);
        }
        first_run.join().unwrap()
    })?;
    sleep(SETTLE);
    if !has_stages {
        script = vec![contender.command_on("apply --wait --namespace argocd", &stages)];
    }
    let mut samples = vec![(Phase::Again, measure::commands(&plane, &plane.api.url, &script)?)];
    if contender.tool != Tool::Kubectl {
        samples.extend(measure::round_trips(&plane, &script)?);
    }
    Ok(samples)
}

fn script(contender: &Contender, stages: &Path) -> Vec<CommandLine> {
    if contender.tool != Tool::Kubectl {
        return vec![contender.command_on("apply --wait --namespace argocd --stages", stages)];
    }
    let mut script = Vec::new();
    for Stage { file, namespace, .. } in STAGES {
        // kubectl refuses --namespace for a file whose objects name another, and only Argo CD's name none.
        let apply = if namespace == "argocd" { "apply --server-side -n argocd -f" } else { "apply --server-side -f" };
        script.push(contender.command_on(apply, &stages.join(file)));
        script.push(contender.command(&format!("rollout status -n {namespace} daemonsets,deployments,statefulsets")));
    }
    script
}

fn write_stages(bundles: &Path, plane: &ControlPlane, webhook_port: u16) -> PathBuf {
    let client_config = json!({
        "url": format!("https://127.0.0.1:{webhook_port}/"),
        "caBundle": BASE64_STANDARD.encode(plane.authority.identity().certificate),
    });
    let document = |manifest: &Manifest| {
        if !manifest.id().kind.kind.ends_with("WebhookConfiguration") {
            return manifest.yaml();
        }
        let mut configuration = input::object(manifest);
        for webhook in configuration["webhooks"].as_array_mut().unwrap() {
            webhook["clientConfig"] = client_config.clone();
        }
        configuration.to_string()
    };
    let directory = plane.file("stages");
    for stage in STAGES {
        let bundle = input::load(&bundles.join(stage.bundle));
        let documents = stage.extra.map(str::to_owned).into_iter().chain(bundle.manifests().map(document));
        // A leading comment keeps kubectl from reading a first document in braces as JSON.
        input::save(directory.join(stage.file), documents.map(|text| format!("# {}\n{text}", stage.bundle)));
    }
    directory
}

fn allow(_path: &str, body: &[u8]) -> (u16, Vec<u8>) {
    let review: Value = serde_json::from_slice(body).unwrap();
    let response = json!({ "uid": review["request"]["uid"], "allowed": true });
    let reply = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response });
    (200, reply.to_string().into())
}

/// Gives every object the status that its controller would, once its pods were ready.
fn report_ready(api: &Api) {
    let collections = [
        ("/apis/apps/v1", "daemonsets"),
        ("/apis/apps/v1", "deployments"),
        ("/apis/apps/v1", "statefulsets"),
        ("/apis/batch/v1", "jobs"),
        ("/api/v1", "services"),
        ("/apis/cert-manager.io/v1", "clusterissuers"),
    ];
    for (base, plural) in collections {
        let list = api.find(&format!("{base}/{plural}")).unwrap_or_default();
        for object in list["items"].as_array().into_iter().flatten() {
            let Some(status) = ready_status(plural, object) else { continue };
            let scope = object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}"));
            let name = object["metadata"]["name"].as_str().unwrap();
            let path = format!("{base}{}/{plural}/{name}/status", scope.unwrap_or_default());
            api.merge(&path, &json!({ "status": status }));
        }
    }
}

fn ready_status(plural: &str, object: &Value) -> Option<Value> {
    const TIME: &str = "2026-01-01T00:00:00Z";
    let generation = &object["metadata"]["generation"];
    let replicas = &object["spec"]["replicas"];
    let condition = |name: &str| json!({ "type": name, "status": "True", "reason": name, "lastTransitionTime": TIME });
    Some(match plural {
        "daemonsets" => json!({
            "observedGeneration": generation, "desiredNumberScheduled": 1, "currentNumberScheduled": 1,
            "updatedNumberScheduled": 1, "numberReady": 1, "numberAvailable": 1,
        }),
        "deployments" => json!({
            "observedGeneration": generation, "replicas": replicas, "updatedReplicas": replicas,
            "readyReplicas": replicas, "availableReplicas": replicas,
            "conditions": [
                condition("Available"),
                { "type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable" },
            ],
        }),
        "statefulsets" => json!({
            "observedGeneration": generation, "replicas": replicas, "updatedReplicas": replicas,
            "currentReplicas": replicas, "readyReplicas": replicas, "availableReplicas": replicas,
            "currentRevision": "first", "updateRevision": "first",
        }),
        "jobs" => json!({
            "succeeded": 1, "startTime": TIME, "completionTime": TIME,
            "conditions": [condition("SuccessCriteriaMet"), condition("Complete")],
        }),
        "services" if object["spec"]["type"] == "LoadBalancer" => {
            json!({ "loadBalancer": { "ingress": [{ "ip": "127.0.0.1" }] } })
        }
        "clusterissuers" => json!({ "conditions": [condition("Ready")] }),
        _ => return None,
    })
}
