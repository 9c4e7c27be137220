//! Adds findings to the verdict on an unready object, with what its failing containers wrote if that was asked for.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::cache::View;
use super::diagnose::{self, Diagnosis, Severity};
use super::history::History;
use super::judgement::Judgement;
use super::logs::LogSource;
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::{self, POD};
use crate::report::Finding;
use crate::sync::lock;

pub(super) fn pods_of(view: &View<'_>, id: &ObjectId, live: &Arc<Value>) -> Vec<Arc<Value>> {
    match kinds::pod_template(&id.kind) {
        Some("") => vec![live.clone()],
        Some(_) => view.pods_of(id),
        None => Vec::new(),
    }
}

fn pod_id(pod: &Value) -> ObjectId {
    ObjectId::new(POD, pod.namespace(), pod.name())
}

pub(super) fn explain(view: &View<'_>, live: &Arc<Value>, judgement: &mut Judgement) {
    let id = &judgement.entry.object;
    if id.namespace.is_none() {
        return;
    }
    // A container without a probe is ready between its crashes, and the wait may end in such a moment.
    let has_restarted = lock(&view.cache.histories).get(id).is_some_and(History::has_restarted);
    let mut pods = pods_of(view, id, live);
    pods.retain(|pod| diagnose::is_unready(pod) || has_restarted && diagnose::has_crashed(pod));
    let warnings = |pod: Option<&Value>| view.events_of(pod.map(pod_id).as_ref().unwrap_or(id), "type=Warning");
    let diagnoses = diagnose::diagnose(live, &pods, warnings, &view.cache.quoter);

    let mut output = Vec::new();
    let mut shown = HashSet::new();
    for Diagnosis { cause, pod, pods } in diagnoses {
        if cause.severity != Severity::Starting {
            judgement.causes.push((cause.key, cause.text.clone()));
        }
        judgement.entry.findings.push(Finding { pod: pod.map(|pod| pod.name().to_owned()), pods, cause: cause.text });
        // One pod stands for all that have the same container.
        if let Some((pod, container)) =
            pod.zip(cause.container).filter(|(_, container)| shown.insert(container.clone()))
        {
            output.extend(container_output(view, pod, &container, cause.output.as_deref()));
        }
    }
    judgement.entry.findings.extend(output);
}

/// What a container wrote, or without `--logs`, how to see it.
fn container_output(view: &View<'_>, pod: &Value, name: &str, probe_output: Option<&str>) -> Vec<Finding> {
    let Some(container) = diagnose::containers(pod).find(|container| container["name"] == name) else {
        return Vec::new();
    };
    let last_run = &container["lastState"]["terminated"];
    // The kubelet serves the last run of a waiting container as its current log.
    let previous = container["state"]["running"].is_object() && last_run.is_object() && probe_output.is_none();
    let Some(count) = view.options.logs else {
        let (namespace, flag) = (pod.namespace().unwrap_or_default(), if previous { " --previous" } else { "" });
        let command = format!("kubectl logs -n {namespace} {} -c {name}{flag}", pod.name());
        let cause = format!("--logs would print what container {name} wrote; or run: {command}");
        return vec![Finding { pod: None, pods: 0, cause }];
    };

    let cache = view.cache;
    let quoted = |label: &str, text: &str| -> Vec<String> {
        cache.quoter.last_lines(text, pod, count).iter().map(|line| format!("{name} {label}| {line}")).collect()
    };
    let ended = Some(&container["state"]["terminated"]).filter(|ended| ended.is_object()).unwrap_or(last_run);
    let mut lines = quoted("termination message", ended["message"].text());
    lines.extend(quoted("probe or hook", probe_output.unwrap_or_default()));
    let source = LogSource {
        pod: pod_id(pod),
        container: name.to_owned(),
        previous,
        restarts: container["restartCount"].count(),
    };
    match cache.logs.tail(&cache.cluster, &source, count, &cache.changed) {
        Some(Ok(text)) if text.trim().is_empty() => lines.push(format!("the log of container {name} is empty")),
        Some(Ok(text)) => lines.extend(quoted("log", &text)),
        Some(Err(why)) => {
            lines.push(format!("the log of container {name} cannot be read: {}", cache.quoter.quote(&why, pod)));
        }
        None => view.is_incomplete.set(true),
    }
    lines.into_iter().map(|cause| Finding { pod: Some(pod.name().to_owned()), pods: 1, cause }).collect()
}
