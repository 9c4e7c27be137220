//! Turns an install bundle into a chart that is written as published charts are.
//!
//! Every object gets its labels from helpers, and every pod is put together from the values. Most of a published chart
//! is switched off by default, and Helm parses it all the same, so there are disabled components too.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::input;

/// What differs between the charts.
pub struct Shape {
    pub name: &'static str,
    pub namespace: &'static str,
    /// With the disabled ones. Each adds about 150 template actions and 5 to 10 kB of values.
    pub components: usize,
    pub traits: &'static [Trait],
}

#[derive(PartialEq)]
pub enum Trait {
    /// They are templates, and not in `crds/`.
    TemplatedCrds,
    ChecksApis,
    /// It is random, and kept by `lookup`.
    Password,
    /// It is generated with its CA, and kept by `lookup`.
    Certificate,
}

const POD_OPTIONS: &str = "affinity automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks hostAliases \
    hostNetwork hostPID imagePullSecrets initContainers nodeSelector priorityClassName restartPolicy runtimeClassName \
    schedulerName securityContext serviceAccountName shareProcessNamespace terminationGracePeriodSeconds tolerations \
    topologySpreadConstraints volumes";
const CONTAINER_OPTIONS: &str = "args command env envFrom imagePullPolicy lifecycle livenessProbe ports readinessProbe \
    resizePolicy resources securityContext startupProbe terminationMessagePolicy volumeMounts workingDir";
/// The objects that each component can have, and by default has not.
const EXTRAS: [(&str, &str); 6] = [
    ("HorizontalPodAutoscaler", "autoscaling/v2"),
    ("Ingress", "networking.k8s.io/v1"),
    ("NetworkPolicy", "networking.k8s.io/v1"),
    ("PodDisruptionBudget", "policy/v1"),
    ("PrometheusRule", "monitoring.coreos.com/v1"),
    ("ServiceMonitor", "monitoring.coreos.com/v1"),
];

impl Shape {
    pub fn write(&self, objects: Vec<Value>, directory: &Path) {
        let save = |file: &str, text: &str| {
            let path = directory.join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let mut workloads = Vec::new();
        for (index, object) in objects.into_iter().enumerate() {
            match object["kind"].as_str().unwrap() {
                // Each tool creates the release's namespace.
                "Namespace" => {}
                // Helm writes these after the webhook that judges them, which no pod serves.
                "IPAddressPool" | "L2Advertisement" => {}
                "CustomResourceDefinition" if !self.has(Trait::TemplatedCrds) => {
                    save(&format!("crds/{index}.yaml"), &as_yaml(&object))
                }
                _ if object["spec"]["template"].is_object() => workloads.push(object),
                _ => save(&format!("templates/{index}.yaml"), &template(object)),
            }
        }

        let mut values = common_values();
        let is_served =
            if self.has(Trait::ChecksApis) { "($.Capabilities.APIVersions.Has $extra.apiVersion)" } else { "" };
        for (index, workload) in workloads.iter().cycle().take(self.components).enumerate() {
            let component = format!("component{index}");
            values += &component_values(&component, &workload["spec"]["template"], index < workloads.len());
            let extras = include_str!("extras.tpl").replace("@IS_SERVED@", is_served);
            for (file, text) in [("workload", workload_template(workload.clone())), ("extras", extras)] {
                save(&format!("templates/{component}/{file}.yaml"), &text.replace("@COMPONENT@", &component));
            }
        }

        // Pods have a checksum of this file, and so of the password.
        let password = if self.has(Trait::Password) { include_str!("password.tpl") } else { "" };
        save("templates/config.yaml", &[include_str!("config.tpl"), password].concat());
        if self.has(Trait::Certificate) {
            save("templates/certificate.yaml", include_str!("certificate.tpl"));
        }
        save("templates/_helpers.tpl", include_str!("helpers.tpl"));
        save("values.yaml", &values);
        save("Chart.yaml", &format!("apiVersion: v2\nname: {}\nversion: 1.0.0\n", self.name));
    }

    fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }
}

fn template(mut object: Value) -> String {
    let mut metadata = include_str!("metadata.tpl").to_owned();
    for (key, placeholder) in [("labels", "@LABELS@"), ("annotations", "@ANNOTATIONS@")] {
        let own = object["metadata"].as_object_mut().unwrap().remove(key).filter(Value::is_object);
        metadata = metadata.replace(placeholder, &format!("`{}`", own.unwrap_or(json!({}))));
    }
    insert_below("metadata", &as_yaml(&object).replace("{{", "{{ \"{{\" }}"), &metadata)
}

fn workload_template(mut workload: Value) -> String {
    workload["spec"].as_object_mut().unwrap().remove("template");
    let options = |names: &str, holder: &str, indent: usize| {
        let lines = names.split(' ').flat_map(|name| {
            let render = format!("include \"chart.render\" (dict \"value\" {holder}.{name} \"context\" $)");
            [
                format!("{{{{- if not (kindIs \"invalid\" {holder}.{name}) }}}}"),
                format!("{name}:"),
                format!("  {{{{- {render} | nindent {} }}}}", indent + 2),
                "{{- end }}".to_owned(),
            ]
        });
        lines.map(|line| " ".repeat(indent) + &line).collect::<Vec<_>>().join("\n")
    };
    let pod = include_str!("pod.tpl")
        .replace("@POD_OPTIONS@", &options(POD_OPTIONS, "$own", 6))
        .replace("@CONTAINER_OPTIONS@", &options(CONTAINER_OPTIONS, "$container", 10));
    format!(
        "{{{{- if .Values.@COMPONENT@.enabled }}}}\n{}{{{{- end }}}}\n",
        insert_below("spec", &template(workload), &pod)
    )
}

/// Adds lines to the map that is under this key at the top of a document.
fn insert_below(key: &str, document: &str, lines: &str) -> String {
    let (before, after) = document.split_once(&format!("\n{key}:\n")).unwrap();
    format!("{before}\n{key}:\n{lines}{after}")
}

fn common_values() -> String {
    let mut values = String::new();
    for (key, value) in [
        ("nameOverride", json!("")),
        ("global", json!({ "imageRegistry": "" })),
        ("commonLabels", json!({ "benchmark/version": "{{ .Values.version }}" })),
        ("commonAnnotations", json!({})),
    ] {
        values += &documented(0, key, &value);
    }
    values += "settings:\n";
    for index in 0..40 {
        let value = if index % 10 == 0 { "{{ .Release.Name }}.{{ .Release.Namespace }}.svc" } else { "default" };
        values += &documented(2, &format!("setting-{index}"), &value.into());
    }
    values
}

fn component_values(component: &str, pod: &Value, is_enabled: bool) -> String {
    let mut values = format!("{component}:\n  enabled: {is_enabled}\n");
    values += &documented(2, "podLabels", pod["metadata"].get("labels").unwrap_or(&json!({})));
    values += &documented(2, "podAnnotations", &pod["metadata"]["annotations"]);
    for name in POD_OPTIONS.split(' ').chain(["containers"]) {
        values += &documented(2, name, &pod["spec"][name]);
    }
    values += "  extras:\n";
    for (kind, api_version) in EXTRAS {
        let extra = json!({ "enabled": false, "apiVersion": api_version, "labels": {}, "annotations": {}, "spec": {} });
        values += &documented(4, kind, &extra);
    }
    values
}

/// Comments are most of a published values file.
fn documented(indent: usize, key: &str, value: &Value) -> String {
    let indent = " ".repeat(indent);
    format!("{indent}# -- Sets {key}. It may be a template, and is left out if it is null.\n{indent}{key}: {value}\n")
}

fn as_yaml(object: &Value) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, object.to_string()).unwrap();
    input::load(file.path()).manifests().map(bootapply::Manifest::yaml).collect()
}
