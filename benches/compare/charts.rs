//! Installs and re-runs a platform of six charts, which are made of real install bundles.
//!
//! Both tools handle the charts side by side, and neither waits for readiness, so no stand-in for a kubelet is needed.

use std::fs;
use std::path::Path;
use std::thread::sleep;

use serde_json::json;
use testbed::ControlPlane;

use crate::chart::Shape;
use crate::chart::Trait::{Certificate, ChecksApis, Password, TemplatedCrds};
use crate::input;
use crate::measure::{self, Measured, Phase, SETTLE};
use crate::tool::{CommandLine, Contender, Tool};

/// Each has the size and the traits of the published chart that its comment names.
const CHARTS: [Shape; 6] = [
    // Argo CD's
    Shape { name: "argo-cd", namespace: "argocd", components: 19, traits: &[TemplatedCrds, ChecksApis] },
    // cert-manager's
    Shape { name: "cert-manager", namespace: "cert-manager", components: 8, traits: &[TemplatedCrds] },
    // Traefik's
    Shape { name: "contour", namespace: "projectcontour", components: 14, traits: &[ChecksApis] },
    // Cilium's
    Shape { name: "flannel", namespace: "kube-flannel", components: 33, traits: &[ChecksApis, Certificate] },
    // ingress-nginx's
    Shape { name: "ingress-nginx", namespace: "ingress-nginx", components: 10, traits: &[ChecksApis] },
    // Bitnami's Redis
    Shape { name: "metallb", namespace: "metallb-system", components: 18, traits: &[ChecksApis, Password] },
];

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
    for shape @ Shape { name, namespace, .. } in &CHARTS {
        shape.write(input::objects(&bundles.join(name)), &platform.join(name));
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
