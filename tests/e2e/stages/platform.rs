//! A platform of four real bundles through its whole life, one command at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::support::*;

const BOOTSTRAP: &str = "\
apiVersion: bootapply/v1
kind: Bootstrap
stages:
  - {name: network, sources: [{path: flannel.yaml}]}
  - {name: certificates, sources: [{path: cert-manager.yaml}]}
  - {name: issuer, sources: [{path: issuer.yaml}]}
  - {name: ingress, needs: [network], sources: [{path: ingress-nginx.yaml}]}
  - {name: gitops, needs: [issuer, ingress], namespace: argocd, createNamespace: true, sources: [{path: argo-cd.yaml}]}
overrides:
  - match: {kind: Service, name: ingress-nginx-controller}
    annotations: {bootapply/wait: 'false'}
";

/// Writes `site/`, with cert-manager's webhooks pointed at `webhook`. None if the test is skipped.
fn write_site(case: &Case, webhook: &Webhook) -> Option<()> {
    let hooks = webhook.configuration.lines().find_map(|line| line.strip_prefix("webhooks: ")).unwrap();
    let on_loopback = serde_json::from_str::<Value>(hooks).unwrap()[0]["clientConfig"].clone();
    for name in ["flannel", "cert-manager", "ingress-nginx", "argo-cd"] {
        let objects = run(case.command("render -o json").arg(bundle(name)?)).items();
        let mut text = String::new();
        for mut object in objects {
            if let Some(hook) = object.pointer_mut("/webhooks/0").filter(|_| name == "cert-manager") {
                hook["clientConfig"] = on_loopback.clone();
            }
            // A Job that its TTL has removed is created again by every run, which would be a write.
            if object["kind"] == "Job" {
                object["spec"].as_object_mut().unwrap().remove("ttlSecondsAfterFinished");
            }
            text += &format!("---\n{object}\n");
        }
        std::fs::create_dir_all(case.file("site")).unwrap();
        std::fs::write(case.file(&format!("site/{name}.yaml")), text).unwrap();
    }
    case.write("site/issuer.yaml", &object("cert-manager.io/v1", "ClusterIssuer", "own", "spec: {selfSigned: {}}"));
    case.write("site/bootapply.yaml", BOOTSTRAP);
    Some(())
}

/// Stands in for a kubelet and for cert-manager until it is dropped.
struct StandIn(Arc<AtomicBool>, Option<std::thread::JoinHandle<()>>);

impl StandIn {
    fn start(case: &Case) -> Self {
        let labels = json!({ "kubernetes.io/os": "linux" });
        case.create("nodes", json!({ "metadata": { "name": "only", "labels": labels } }));
        case.set_condition("nodes/only", "Ready", "True");
        case.merge("nodes/only", json!({ "spec": { "taints": null } }));
        let (api, is_over) = (case.api().clone(), Arc::new(AtomicBool::new(false)));
        let stop = is_over.clone();
        let ready = json!([{ "type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z" }]);
        let thread = std::thread::spawn(move || {
            let set_status = |path: &str, status| {
                api.send(
                    "PATCH",
                    &format!("{path}/status"),
                    "application/merge-patch+json",
                    &json!({ "status": status }),
                )
            };
            while !is_over.load(Ordering::Relaxed) {
                for pod in api.list("/api/v1/pods?fieldSelector=status.phase%3DPending") {
                    let [namespace, name] = ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap());
                    let phase = if pod["spec"]["restartPolicy"] == "Always" { "Running" } else { "Succeeded" };
                    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
                    set_status(&path, json!({ "phase": phase, "conditions": ready }));
                }
                set_status("/apis/cert-manager.io/v1/clusterissuers/own", json!({ "conditions": ready }));
                std::thread::sleep(Duration::from_millis(250));
            }
        });
        Self(stop, Some(thread))
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
        let _ = self.1.take().map(std::thread::JoinHandle::join);
    }
}

#[test]
fn a_staged_platform_is_diffed_applied_reapplied_upgraded_partly_released_and_deleted() {
    let case = Case::fresh();
    let webhook = Webhook::new(&case, "clusterissuers");
    let Some(()) = write_site(&case, &webhook) else { return };
    let _server = webhook.serve(|_| json!({ "allowed": true, "warnings": ["seen by cert-manager"] }));
    case.plane().start_controllers();
    let _stand_in = StandIn::start(&case);
    let on_site =
        |command: &str, flags: &str| case.run(&format!("{command} site --applyset platform --timeout 4m {flags}"));
    let argo = "/apis/apps/v1/namespaces/argocd/deployments/argocd-server";

    on_site("diff", "--prune -o json").exits(1).counts("135 created, 0 configured, 0 unchanged, 0 failed");
    assert!(!case.has("namespaces/kube-flannel"));
    on_site("apply", "--prune --wait")
        .exits(0)
        .total("135 created, 0 configured, 0 unchanged, 0 failed; 15 of 15 ready")
        .says("seen by cert-manager")
        .says("stage gitops        ready");
    assert!(case.has(argo));

    let relay = testbed::Relay::start(case.api(), |_| Action::Pass);
    on_site("apply", &format!("--prune --server {} -o json", relay.url))
        .exits(0)
        .counts("0 created, 0 configured, 134 unchanged");
    // A run with a set takes and returns its lock on the set's parent, which is no object of the platform.
    let writes = relay.seen().into_iter().filter(|seen| seen.is_write()).map(|seen| seen.path);
    assert_eq!(writes.filter(|path| !path.contains("/configmaps/platform?")).collect::<Vec<_>>(), [""; 0]);

    // The upgrade changes an image, and drops a NetworkPolicy.
    case.shell("sed -i 's|cert-manager-controller:v|&9|' site/cert-manager.yaml").exits(0);
    case.shell("sed -i '/\"name\":\"argocd-redis-network-policy\"/d' site/argo-cd.yaml").exits(0);
    on_site("apply", "--prune --wait -o json").exits(0).counts("0 created, 1 configured, 132 unchanged, 1 pruned");

    case.run("release site/flannel.yaml --applyset platform -o json").exits(0).counts("6 released");
    let without_network = BOOTSTRAP.replace("  - {name: network, sources: [{path: flannel.yaml}]}\n", "");
    case.write("site/bootapply.yaml", &without_network.replace("[network]", "[]"));
    let deleted = on_site("delete", "--yes").exits(0).stdout;
    let place =
        |object: &str| deleted.find(&format!("{object} deleted")).unwrap_or_else(|| panic!("{object}: {deleted}"));
    let in_reverse =
        ["deployment.apps/argocd-server", "clusterissuer.cert-manager.io/own", "deployment.apps/cert-manager"];
    assert!(in_reverse.map(place).is_sorted(), "{deleted}");
    assert!(!case.has(argo) && case.has("/apis/apps/v1/namespaces/kube-flannel/daemonsets/kube-flannel-ds"));
}
