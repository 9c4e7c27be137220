//! Installs and re-runs a platform of six charts, which are made of real install bundles.
//!
//! Both tools handle the charts side by side, and neither waits for readiness, so no stand-in for a kubelet is needed.

use std::fs;
use std::path::Path;
use std::thread::sleep;

use serde_json::{Value, json};
use testbed::ControlPlane;

use crate::input;
use crate::measure::{self, Measured, Phase, SETTLE};
use crate::tool::{CommandLine, Contender, Tool};

/// Each bundle with the namespace of its release.
const CHARTS: [(&str, &str); 6] = [
    ("argo-cd", "argocd"),
    ("cert-manager", "cert-manager"),
    ("contour", "projectcontour"),
    ("flannel", "kube-flannel"),
    ("ingress-nginx", "ingress-nginx"),
    ("metallb", "metallb-system"),
];
const VERSION_LABEL: &str = "benchmark/version";
const VERSION_PLACEHOLDER: &str = "the-version-from-the-values";

pub fn measure(bundles: &Path, contender: &Contender) -> Measured {
    if !matches!(contender.tool, Tool::Bootapply | Tool::Before | Tool::Helmfile) {
        return Ok(Vec::new());
    }
    let plane = ControlPlane::up();
    let platform = plane.file("platform");
    write_platform(bundles, &platform);
    let command = [command(contender, &platform)];
    sleep(SETTLE);
    let first = measure::commands(&plane, &plane.api.url, &command)?;
    sleep(SETTLE);
    Ok(vec![(Phase::First, first), (Phase::Again, measure::commands(&plane, &plane.api.url, &command)?)])
}

/// Both tools find the same Helm.
fn command(contender: &Contender, platform: &Path) -> CommandLine {
    let helm = testbed::binaries::find("helm");
    let with_helm = vec!["env".into(), format!("PATH={}", helm.parent().unwrap().display()).into()];
    let own = match contender.tool {
        Tool::Helmfile => contender.command_on("sync --file", &platform.join("helmfile.yaml")),
        _ => contender.command_on("apply", platform),
    };
    [with_helm, own].concat()
}

fn write_platform(bundles: &Path, platform: &Path) {
    let (mut stages, mut releases) = (Vec::new(), Vec::new());
    for (name, namespace) in CHARTS {
        write_chart(name, input::objects(&bundles.join(name)), &platform.join(name));
        let (chart, values) = (format!("./{name}"), json!(["values.yaml"]));
        let sources = json!([{ "chart": chart, "values": values }]);
        stages.push(
            json!({ "name": name, "needs": [], "namespace": namespace, "createNamespace": true, "sources": sources }),
        );
        releases.push(json!({ "name": name, "namespace": namespace, "chart": chart, "values": values }));
    }
    let bootstrap = json!({ "apiVersion": "bootapply/v1", "kind": "Bootstrap", "stages": stages });
    fs::write(platform.join("bootapply.yaml"), format!("{bootstrap:#}")).unwrap();
    // helmfile looks for the key at the start of a line.
    fs::write(platform.join("helmfile.yaml"), format!("releases: {}\n", json!(releases))).unwrap();
    fs::write(platform.join("values.yaml"), "version: one\n").unwrap();
}

/// CRDs go into `crds/`, and every other object into a template of its own that uses a value.
fn write_chart(name: &str, objects: Vec<Value>, directory: &Path) {
    for (index, mut object) in objects.into_iter().enumerate() {
        let file = format!("{index}.yaml");
        match object["kind"].as_str().unwrap() {
            // Each tool creates the release's namespace.
            "Namespace" => {}
            // Helm writes these after the webhook that judges them, which no pod serves.
            "IPAddressPool" | "L2Advertisement" => {}
            "CustomResourceDefinition" => drop(input::save(directory.join("crds").join(file), [as_yaml(&object)])),
            _ => {
                object["metadata"]["labels"][VERSION_LABEL] = VERSION_PLACEHOLDER.into();
                let text = as_yaml(&object).replace("{{", "{{ \"{{\" }}");
                let template = text.replace(VERSION_PLACEHOLDER, "{{ .Values.version | quote }}");
                input::save(directory.join("templates").join(file), [template]);
            }
        }
    }
    fs::write(directory.join("Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n")).unwrap();
}

fn as_yaml(object: &Value) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, object.to_string()).unwrap();
    let input = bootapply::load(&[file.path()], &bootapply::LoadOptions::default()).unwrap();
    input.manifests().map(bootapply::Manifest::yaml).collect()
}
