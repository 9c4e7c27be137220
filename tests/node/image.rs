//! The images of the release, and the examples in real pods.
//!
//! `TEST_IMAGE` and `TEST_HELM_IMAGE` name the OCI archives that scripts/build-image made.

use std::fs;
use std::path::PathBuf;
use std::sync::Once;

use crate::support::*;

const IMAGE: &str = concat!("example.com/bootapply:", env!("CARGO_PKG_VERSION"));
const HELM_IMAGE: &str = concat!("example.com/bootapply:", env!("CARGO_PKG_VERSION"), "-helm");

fn import_images() {
    static IMPORTED: Once = Once::new();
    IMPORTED.call_once(|| {
        for (variable, image) in [("TEST_IMAGE", IMAGE), ("TEST_HELM_IMAGE", HELM_IMAGE)] {
            let archive = std::env::var_os(variable).unwrap_or_else(|| panic!("no {variable}; run scripts/test-node"));
            NODE.import_image(&fs::canonicalize(archive).unwrap());
            let tag = format!("--namespace k8s.io images tag {} {image}", image.replace("example.com", "localhost"));
            run(NODE.command("ctr").args(tag.split(' '))).exits(0);
        }
    });
}

/// The example, with the toolbox in place of the image of the user's own application.
fn example(case: &Case, name: &str, edit: impl Fn(String) -> String) -> PathBuf {
    import_images();
    let text = fs::read_to_string(project("examples").join(name)).unwrap();
    assert!(text.contains(IMAGE), "{name} does not name {IMAGE}");
    let path = NODE.file(&format!("{}-{name}", case.namespace));
    fs::write(&path, edit(text.replace("example.com/web:1", TOOLBOX_IMAGE))).unwrap();
    path
}

#[test]
#[ignore = "needs root"]
fn the_init_container_example_applies_what_its_application_then_reads() {
    let case = Case::new();
    run(case.command("apply --wait").arg(example(&case, "init-container.yaml", |text| text))).exits(0);
    let greeting = NODE.kubectl(&format!("exec --namespace {} deployment/web -c web -- env", case.namespace));
    assert!(greeting.contains("greeting=hello"), "{greeting}");
}

#[test]
#[ignore = "needs root"]
fn two_replicas_of_the_chart_example_make_one_revision_and_share_its_generated_key() {
    let case = Case::new();
    let example = example(&case, "init-container-chart.yaml", |text| text);
    run(case.command("apply --wait").arg(example)).exits(0);

    let releases = case.get("secrets --selector owner=helm")["items"].clone();
    let [release] = &releases.as_array().unwrap()[..] else { panic!("not one revision: {releases}") };
    assert_eq!(release["metadata"]["name"], "sh.helm.release.v1.shop.v1");
    assert_eq!(release["metadata"]["labels"]["status"], "deployed");

    let key_of = |pod: &Value| {
        assert_eq!(pod["status"]["containerStatuses"][0]["ready"], true, "{pod}");
        assert_eq!(pod["status"]["initContainerStatuses"][0]["restartCount"], 0, "{pod}");
        let name = pod["metadata"]["name"].as_str().unwrap();
        let env = NODE.kubectl(&format!("exec --namespace {} {name} -c web -- env", case.namespace));
        env.lines().find_map(|line| line.strip_prefix("SIGNING_KEY=")).unwrap().to_owned()
    };
    let keys: Vec<_> = case.pods().iter().map(key_of).collect();
    let stored = "secret/shop-key --output go-template={{.data.SIGNING_KEY|base64decode}}";
    let stored = NODE.kubectl(&format!("get --namespace {} {stored}", case.namespace));
    assert_eq!(stored.len(), 32);
    assert_eq!(keys, [stored.as_str(); 2]);

    // The role must be what `rbac` prints for the very files that the pod mounts.
    let mut pod = case.get("deployment/shop")["spec"]["template"]["spec"].clone();
    let account = format!("{}/shop", case.namespace);
    let args = json!({ "name": "main", "args": ["rbac", "/bootstrap", "--service-account", account, "-o", "json"] });
    pod["containers"] = json!([with(pod["initContainers"].take()[0].take(), args)]);
    pod["restartPolicy"] = "Never".into();
    let mut rbac = job("rbac", Value::Null);
    rbac["spec"]["template"]["spec"] = pod;
    case.run("apply --wait --logs", &[rbac]).exits(0);
    let log = NODE.kubectl(&format!("logs --namespace {} job/rbac", case.namespace));
    // A log mixes in the lines of stderr.
    let list: String = log.lines().filter(|line| line.starts_with(['{', ']'])).collect();
    let printed: Value = serde_json::from_str(&list).unwrap();
    let rules: Vec<_> = printed["items"].as_array().unwrap().iter().filter_map(|item| item.get("rules")).collect();
    assert_eq!(rules, [&case.get("role/shop")["rules"]]);
}

/// Without a volume, `/tmp` is the image's own.
#[test]
#[ignore = "needs root"]
fn the_image_with_helm_renders_a_chart_and_a_kustomization_without_a_volume_to_write_to() {
    import_images();
    let stage = json!({ "name": "both", "sources": [{ "chart": "chart" }, { "kustomize": "overlay" }] });
    let bootstrap = json!({ "apiVersion": "bootapply/v1", "kind": "Bootstrap", "stages": [stage] }).to_string();
    let files = [
        ("bootapply.yaml", bootstrap.as_str()),
        ("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}"),
        ("chart/templates/a.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: helm-{{ mul 6 7 }}"),
        ("overlay/kustomization.yaml", "{namePrefix: kustomize-, resources: [a.yaml]}"),
        ("overlay/a.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: made}}"),
    ];
    let mut input = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "input" } });
    let mut items = Vec::new();
    for (path, text) in files {
        let key = path.replace('/', "-");
        input["data"][&key] = text.into();
        items.push(json!({ "key": key, "path": path }));
    }
    let mut render = job(
        "render",
        json!({
            "name": "main", "image": HELM_IMAGE, "args": ["render", "/input"],
            "volumeMounts": [{ "name": "input", "mountPath": "/input" }],
            "securityContext": { "runAsNonRoot": true },
        }),
    );
    render["spec"]["template"]["spec"]["volumes"] =
        json!([{ "name": "input", "configMap": { "name": "input", "items": items } }]);

    let case = Case::new();
    case.run("apply --wait --logs", &[input, render]).exits(0);
    let rendered = NODE.kubectl(&format!("logs --namespace {} job/render", case.namespace));
    assert!(rendered.contains("name: helm-42") && rendered.contains("name: kustomize-made"), "{rendered}");
}

#[test]
#[ignore = "needs root"]
fn the_job_example_applies_its_manifests_as_a_set() {
    let case = Case::new();
    run(case.command("apply --wait").arg(example(&case, "job.yaml", |text| text))).exits(0);
    assert_eq!(case.get("limitrange/defaults")["spec"]["limits"][0]["defaultRequest"]["cpu"], "100m");
    assert!(case.get("configmap/setup").is_object());
}

#[test]
#[ignore = "needs root"]
fn a_failure_in_the_image_reaches_the_pods_termination_message() {
    let case = Case::new();
    let not_granted = |text: String| text.replace("      name: web-settings\n", "      name: other-settings\n");
    run(case.command("apply").arg(example(&case, "init-container.yaml", not_granted))).exits(0);
    let message = eventually("the init container to fail", || {
        let pod = case.pods().pop()?;
        let status = &pod["status"]["initContainerStatuses"][0];
        status["lastState"]["terminated"]["message"].as_str().map(str::to_owned)
    });
    assert!(message.contains("configmap/other-settings") && message.contains("forbidden"), "{message}");
}

/// No public server is within reach, so the test's authority takes the place of the image's file of roots.
#[test]
#[ignore = "needs root"]
fn the_image_fetches_an_https_source_with_the_roots_that_it_carries() {
    const ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";
    import_images();
    let list_roots = format!("mkdir /var/image; ctr -n k8s.io images mount {IMAGE} /var/image; cat /var/image{ROOTS}");
    let roots = run(NODE.command("sh").args(["-ec", &list_roots])).exits(0).stdout;
    assert!(roots.matches("BEGIN CERTIFICATE").count() > 50);

    let authority = testbed::Authority::generate();
    let serving = authority.issue(&["127.0.0.1"]);
    let files = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "files" },
        "data": {
            "roots": authority.identity().certificate,
            "server.pem": serving.certificate + &serving.key,
            "fetched.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: fetched}}",
        },
    });
    let serve = "httpd -p 8080 -h /files; exec socat OPENSSL-LISTEN:8443,fork,verify=0,cert=/files/server.pem TCP:127.0.0.1:8080";
    let sidecar = json!({
        "name": "server", "restartPolicy": "Always",
        "volumeMounts": [{ "name": "files", "mountPath": "/files" }],
        "startupProbe": { "tcpSocket": { "port": 8443 }, "periodSeconds": 1, "failureThreshold": 100 },
    });
    let render = json!({
        "name": "main", "image": IMAGE, "args": ["render", "https://127.0.0.1:8443/fetched.yaml"],
        "volumeMounts": [{ "name": "files", "mountPath": ROOTS, "subPath": "roots" }],
    });
    let mut fetch = job("fetch", render);
    let pod = &mut fetch["spec"]["template"]["spec"];
    pod["initContainers"] = json!([with(shell(serve), sidecar)]);
    pod["volumes"] = json!([{ "name": "files", "configMap": { "name": "files" } }]);
    pod["terminationGracePeriodSeconds"] = 0.into();

    let case = Case::new();
    case.run("apply --wait --logs", &[files, fetch]).exits(0);
    let rendered = NODE.kubectl(&format!("logs --namespace {} job/fetch -c main", case.namespace));
    assert!(rendered.contains("name: fetched"), "{rendered}");
}
