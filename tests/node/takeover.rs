//! One command that changes what a cluster came with, and then installs on top of it.

use std::fs;

use crate::support::*;

const BOOTSTRAP: &str = "
apiVersion: bootapply/v1
kind: Bootstrap
stages:
  - name: base
    sources: [{path: base}]
  - name: shop
    sources: [{chart: chart}]
";

const CHART_TEMPLATE: &str = r#"
{{- $database := lookup "v1" "Secret" .Release.Namespace "database" }}
apiVersion: v1
kind: Secret
metadata:
  name: shop
data:
  PASSWORD: {{ dig "data" "password" "" $database | required "there is no database Secret" }}
"#;

/// A manifest with only a name, and one of bootapply's annotations.
fn marked(annotation: &str, api_version: &str, kind: &str, name: &str) -> Value {
    let annotations = json!({ format!("bootapply/{annotation}"): "true" });
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name, "annotations": annotations } })
}

fn node_patch(taint: Value) -> Value {
    with(marked("patch", "v1", "Node", "node"), json!({ "spec": { "taints": [taint] } }))
}

#[test]
#[ignore = "needs root"]
fn one_apply_removes_a_daemon_set_patches_a_vendors_manifest_taints_the_node_and_installs_a_chart() {
    let case = Case::new();
    let sleeper = || shell("exec sleep 1d");
    let proxy = NODE.file("old-proxy.json");
    fs::write(&proxy, with(deployment("old-proxy", sleeper()), json!({ "kind": "DaemonSet" })).to_string()).unwrap();
    NODE.kubectl(&format!("create --namespace {} --filename {}", case.namespace, proxy.display()));
    NODE.kubectl(&format!("rollout status --namespace {} --timeout 5m daemonset/old-proxy", case.namespace));
    let taints = || NODE.get("node/node")["spec"]["taints"].as_array().cloned().unwrap_or_default();
    let taints_before = taints();

    let mut absent = marked("absent", "apps/v1", "DaemonSet", "old-proxy");
    absent["metadata"]["namespace"] = case.namespace.as_str().into();
    // As the vendor ships it, its pod cannot start. So the wait ends only if the patch has reached the pod.
    let vendor = deployment("agent", shell(r#"[ "$MODE" = ours ] && exec sleep 1d"#));
    let mut patch = marked("patch", "apps/v1", "Deployment", "agent");
    patch["spec"]["template"]["spec"]["containers"] =
        json!([{ "name": "main", "env": [{ "name": "MODE", "value": "ours" }] }]);
    // This effect keeps no other test's pod off the node.
    let taint = json!({ "key": "example.com/dedicated", "value": "shop", "effect": "PreferNoSchedule" });
    let database = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "database" },
        "stringData": { "password": "swordfish-1234" },
    });
    let shop = deployment("shop", with(sleeper(), json!({ "envFrom": [{ "secretRef": { "name": "shop" } }] })));
    let directory = NODE.file(&case.namespace);
    for (path, text) in [
        ("bootapply.yaml", BOOTSTRAP.to_owned()),
        ("base/agent-patch.json", patch.to_string()),
        ("base/database.json", database.to_string()),
        ("base/node.json", node_patch(taint.clone()).to_string()),
        ("base/old-proxy.json", absent.to_string()),
        ("base/vendor.json", vendor.to_string()),
        ("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}".to_owned()),
        ("chart/templates/secret.yaml", CHART_TEMPLATE.to_owned()),
        ("chart/templates/shop.yaml", format!("{shop:#}")),
    ] {
        let path = directory.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let helm = testbed::binaries::find("helm");
    let apply = || {
        let mut command = NODE.command("env");
        command.arg(format!("PATH={}", helm.parent().unwrap().display()));
        run(command.args([BINARY, "apply", "--wait", "--namespace", &case.namespace]).arg(&directory)).exits(0)
    };

    apply().says("0 failed").never_says("swordfish");

    assert_eq!(case.get("daemonset/old-proxy"), Value::Null);
    let env_of = |name| NODE.kubectl(&format!("exec --namespace {} deployment/{name} -- env", case.namespace));
    assert!(env_of("agent").contains("MODE=ours"));
    // The vendor's version was never written by itself.
    assert_eq!(case.get("deployment/agent")["metadata"]["generation"], 1);
    assert_eq!(taints(), [&taints_before[..], std::slice::from_ref(&taint)].concat());
    assert!(env_of("shop").contains("PASSWORD=swordfish-1234"));
    assert_eq!(case.get("secret/sh.helm.release.v1.shop.v1")["metadata"]["labels"]["status"], "deployed");
    eventually("the DaemonSet's pod to go", || {
        case.pods().iter().all(|pod| pod["metadata"]["labels"]["app"] != "old-proxy").then_some(())
    });

    apply().says("0 created, 0 configured");

    case.run("apply", &[node_patch(with(taint, json!({ "$patch": "delete" })))]).exits(0);
    assert_eq!(taints(), taints_before);
}
