//! The commands of the recipes, as the docs give them.

use base64::prelude::*;
use testbed::http::Server;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::charts::with_helm;
use crate::support::*;

fn page(name: &str) -> String {
    std::fs::read_to_string(project("docs").join(name)).unwrap()
}

/// Writes the files of one section of docs/recipes.md, and returns its scripts. Each stand-in replaces a text in both.
fn recipe<const N: usize>(case: &Case, title: &str, stand_ins: &[(&str, &str)]) -> [String; N] {
    let page = page("recipes.md");
    let mut section = page.split("\n## ").find(|section| section.starts_with(title)).unwrap().to_owned();
    for (real, stand_in) in stand_ins {
        assert!(section.contains(real), "the recipe has no {real:?}");
        section = section.replace(real, stand_in);
    }
    let mut scripts = Vec::new();
    // Every second piece between fences is a code block.
    for block in section.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => scripts.push(script.to_owned()),
            ("yaml", file) => case.write(file.lines().next().unwrap().strip_prefix("# ").unwrap(), file),
            (other, _) => panic!("a code block in {other:?} would not be tested"),
        }
    }
    scripts.try_into().unwrap()
}

#[track_caller]
fn follow(case: &Case, script: &str) -> Ran {
    let script = case.expand(&format!("bootapply() {{ \"$0\" \"$@\"; }}\n{script}"));
    run(with_helm(case.program("bash", "-eo pipefail -c")).args([&script, BINARY])).exits(0)
}

fn write_chart(case: &Case, directory: &str, templates: &[String]) {
    let name = directory.rsplit('/').next().unwrap();
    case.write(&format!("{directory}/Chart.yaml"), &format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"));
    case.write(&format!("{directory}/templates/all.yaml"), &templates.concat());
}

/// Serves the chart `shop` as a repository and as a registry, only to the user `deploy` with the password `t0ken`.
fn private_server(case: &Case) -> Server {
    follow(case, "helm package shop -d repo && helm repo index repo");
    let [index, archive] =
        ["repo/index.yaml", "repo/shop-1.0.0.tgz"].map(|name| std::fs::read(case.file(name)).unwrap());
    let config = br#"{"name":"shop","version":"1.0.0"}"#.to_vec();
    let digest = |blob: &[u8]| format!("sha256:{}", testbed::binaries::sha256(blob));
    let describe = |kind: &str, blob: &[u8]| {
        let media_type = format!("application/vnd.cncf.helm.{kind}");
        json!({ "mediaType": media_type, "digest": digest(blob), "size": blob.len() })
    };
    let layers = [describe("chart.content.v1.tar+gzip", &archive)];
    let manifest = json!({ "schemaVersion": 2, "config": describe("config.v1+json", &config), "layers": layers });
    let files = [
        ("/index.yaml ".to_owned(), index),
        ("/shop-1.0.0.tgz ".to_owned(), archive.clone()),
        ("/v2/ ".to_owned(), Vec::new()),
        ("/v2/charts/shop/manifests/".to_owned(), manifest.to_string().into_bytes()),
        (digest(&config), config),
        (digest(&archive), archive),
    ];
    Server::tcp(("127.0.0.1", 0), move |mut stream| {
        let files = files.clone();
        async move {
            let mut request = [0; 8192];
            let length = stream.read(&mut request).await.unwrap_or(0);
            let request = String::from_utf8_lossy(&request[..length]);
            let (status, body) = match files.into_iter().find(|(path, _)| request.contains(path)) {
                _ if !request.contains(&BASE64_STANDARD.encode("deploy:t0ken")) => {
                    ("401 Unauthorized\r\nwww-authenticate: Basic realm=\"charts\"", Vec::new())
                }
                Some((_, body)) => ("200 OK\r\ncontent-type: application/vnd.oci.image.manifest.v1+json", body),
                None => ("404 Not Found", Vec::new()),
            };
            let about = format!("docker-content-digest: {}\r\ncontent-length: {}", digest(&body), body.len());
            let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\n{about}\r\n\r\n");
            let _ = stream.write_all(&[head.as_bytes(), &body].concat()).await;
        }
    })
}

fn write_platform(case: &Case, directory: &str, documents: &[String]) {
    let stages = "stages: [{name: apps, sources: [{path: apps.yaml}]}]";
    case.write(
        &format!("{directory}/bootapply.yaml"),
        &format!("apiVersion: bootapply/v1\nkind: Bootstrap\n{stages}\n"),
    );
    case.write(&format!("{directory}/apps.yaml"), &documents.concat());
}

#[test]
fn a_pull_request_is_rendered_without_credentials_and_its_frozen_copy_is_diffed() {
    let case = Case::shared();
    let page = page("applying.md").replace("ci/reviewer", "$NS/reviewer").replace("$JOB_TEMP", "temp");
    let (_, section) = page.split_once("\n### Check a pull request\n").unwrap();
    let steps: Vec<_> = section.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let run_step = |prelude: &str, step: &str| case.shell(&format!("set -e\n{prelude}\n{step}")).exits(0);

    write_platform(&case, "platform", &[config_map("settings", "size: '${SIZE}'"), config_map("old", "")]);
    case.run("apply platform --var SIZE=small --applyset platform").exits(0);
    run_step(r#"bootapply() { "$0" "$@"; }"#, steps[0]);

    write_platform(&case, "platform", &[config_map("settings", "size: '${SIZE}'")]);
    case.write("prod.env", "SIZE=large\n");
    run_step(r#"unset KUBECONFIG; bootapply() { "$0" "$@"; }"#, steps[1]);
    std::fs::remove_dir_all(case.file("platform")).unwrap();
    run_step(r#"bootapply() { "$0" "$@" --as system:serviceaccount:$NS:reviewer; }"#, steps[2])
        .says("+1 -1  configmap/settings would be configured")
        .says("configmap/old would be pruned");
}

#[test]
fn the_systemd_units_command_applies_a_platform_with_its_credential() {
    let case = Case::shared();
    let page = page("installing.md").replace("\\\n", "");
    let words = page.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/bootapply ")).unwrap();
    let words =
        words.replace("/etc/kubernetes/admin.conf", "kubeconfig").replace("/etc/", "").replace("%d", "credentials");
    write_platform(&case, "platform", &[secret("db", "password: '${DB_PASSWORD}', zone: '${ZONE}'")]);
    case.write("platform/node.env", "ZONE=a\n");
    case.write("credentials/db-password", "abc\n");
    case.run(&words).exits(0);
    assert_eq!(case.get("secrets/db")["data"], json!({ "password": "YWJj", "zone": "YQ==" }));
}

#[test]
fn a_secret_is_made_from_a_file_and_a_value() {
    let case = Case::shared();
    let [script] = recipe(&case, "Make a Secret", &[]);
    case.write("ca.crt", "first: line\nsecond\n");
    follow(&case, &format!("export TOKEN=0123\n{script}"));
    let [token, ca] = ["0123", "first: line\nsecond\n"].map(|text| BASE64_STANDARD.encode(text));
    assert_eq!(case.get("secrets/cloud")["data"], json!({ "token": token, "ca.crt": ca }));
}

#[test]
fn a_password_is_generated_once() {
    let case = Case::shared();
    let [script] = recipe(&case, "Generate a password", &[]);
    let [first, second] = ["1 created", "1 unchanged"].map(|total| {
        follow(&case, &script).says(total);
        BASE64_STANDARD.decode(case.get("secrets/database")["data"]["password"].as_str().unwrap()).unwrap()
    });
    assert_eq!((first.len(), &first), (32, &second));
}

#[test]
fn charts_are_pulled_from_a_private_repository_and_a_registry() {
    let case = Case::shared();
    write_chart(&case, "shop", &[config_map("'{{ .Release.Name }}'", "")]);
    let server = private_server(&case);
    let host = format!("127.0.0.1:{}", server.port);
    let stand_ins = [
        ("https://", "http://"),
        ("repo: oci:", "plainHttp: true\n        repo: oci:"),
        ("registry login", "registry login --plain-http"),
        ("charts.example.com", &host),
        ("registry.example.com", &host),
    ];
    let [script] = recipe(&case, "Pull from a private", &stand_ins);
    follow(&case, &format!("export TOKEN=t0ken\n{script}")).never_says("t0ken");
    assert!(case.has("configmaps/shop") && case.has("configmaps/outlet"));
}

/// The platform that is patched, and later handed over.
fn install_the_patched_shop(case: &Case) {
    let shop = workload("Deployment", "shop", "", "", "env: [{name: THEIRS}]");
    write_chart(case, "platform/charts/shop", &[shop, config_map("dashboards", "")]);
    let [script] = recipe(case, "Patch a chart", &[]);
    follow(case, &script);
}

#[test]
fn a_chart_is_patched() {
    let case = Case::shared();
    install_the_patched_shop(&case);
    let env = &case.get("deployments/shop")["spec"]["template"]["spec"]["containers"][0]["env"];
    assert_eq!(*env, json!([{ "name": "THEIRS" }, { "name": "REGION", "value": "eu" }]));
    assert!(!case.has("configmaps/dashboards"));
    follow(&case, "helm get manifest shop").says("REGION").never_says("dashboards");
}

#[test]
fn kube_proxy_is_replaced() {
    let case = Case::shared();
    case.write("addon.yaml", &workload("DaemonSet", "kube-proxy", "", "", ""));
    case.kubectl("create -f addon.yaml --field-manager kubeadm").exits(0);
    write_chart(&case, "network/charts/cilium", &[config_map("cilium", "host: '{{ .Values.k8sServiceHost }}'")]);
    let [script] = recipe(&case, "Replace kube-proxy", &[("kube-system", "$NS")]);
    let printed = follow(&case, &script).stdout;
    assert!(printed.find("kube-proxy deleted").unwrap() < printed.find("cilium created").unwrap(), "{printed}");
    assert!(!case.has("daemonsets/kube-proxy"));
    assert_eq!(case.get("configmaps/cilium")["data"]["host"], "api.example.com");
    follow(&case, &script).says("kube-proxy absent");
}

#[test]
fn the_selected_nodes_are_labelled_and_tainted() {
    let case = Case::fresh();
    let theirs = json!({ "key": "theirs", "effect": "NoSchedule" });
    for (name, disk) in [("a", "ssd"), ("b", "ssd"), ("c", "hdd")] {
        let labels = json!({ "example.com/disk": disk, "example.com/spare": "yes" });
        case.create("nodes", json!({ "metadata": { "name": name, "labels": labels }, "spec": { "taints": [theirs] } }));
    }
    let [script] = recipe(&case, "Label and taint nodes", &[]);
    follow(&case, &script).never_says("node/c");
    let ours = json!({ "key": "dedicated", "value": "storage", "effect": "NoSchedule" });
    for node in ["nodes/a", "nodes/b"].map(|node| case.get(node)) {
        assert_eq!(node["metadata"]["labels"], json!({ "example.com/disk": "ssd", "example.com/pool": "storage" }));
        assert!([&theirs, &ours].iter().all(|taint| node["spec"]["taints"].as_array().unwrap().contains(taint)));
    }
}

#[test]
fn a_value_is_passed_on() {
    let case = Case::shared();
    case.apply(&[service("ingress", "type: LoadBalancer")], "").exits(0);
    case.merge(
        "services/ingress/status",
        json!({ "status": { "loadBalancer": { "ingress": [{ "ip": "127.0.0.9" }] } } }),
    );
    case.write("dns.yaml", &config_map("dns", "shop: '${ADDRESS}'"));
    let [script] = recipe(&case, "Pass a value on", &[]);
    follow(&case, &script);
    assert_eq!(case.get("configmaps/dns")["data"]["shop"], "127.0.0.9");
}

#[test]
fn a_chart_is_handed_over() {
    let case = Case::shared();
    install_the_patched_shop(&case);
    let uid = case.uid("deployments/shop");
    case.apply(&[crd(FREE_FORM)], "").exits(0);
    let stand_ins = [("helm.toolkit.fluxcd.io/v2", "$NS.example.com/v1"), ("kind: HelmRelease", "kind: Widget")];
    let [release, helm, flux] = recipe(&case, "Hand a chart over", &stand_ins);
    follow(&case, &release);
    assert!(!case.has("configmaps/platform"));
    follow(&case, &helm).says("REVISION: 2");
    follow(&case, &flux);
    assert_eq!((case.uid("deployments/shop"), &case.get("widgets/shop")["spec"]["releaseName"]), (uid, &json!("shop")));
}
