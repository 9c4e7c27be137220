//! Adds findings to the status of an unready object.
//!
//! A workload is explained by its pods and events, and on request by what its failing containers wrote. A custom
//! resource is also explained by the unready objects that it owns. This module reads those from the cache, and
//! `diagnose` puts them into words.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::cache::{Cache, View};
use super::diagnose::{self, Diagnosis, Severity};
use super::facts::{ClusterFacts, kinds_of_group};
use super::history::History;
use super::rules;
use super::status::Status;
use crate::client::{Reason, Request, Resource};
use crate::cluster::Cluster;
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::{self, POD};
use crate::report::Finding;
use crate::run::QUIET_WAIT;
use crate::sync::lock;

/// How many of the objects that a custom resource owns are shown.
const MOST_OWNED: usize = 5;
/// The kinds of a larger API group are read once for a diagnosis, and not watched.
const MOST_WATCHED_KINDS: usize = 24;
/// How old a copy of a log may be before it is fetched again. Each fetch goes through the server to a kubelet.
const LOG_REFRESH: Duration = Duration::from_secs(3);
/// The server may take half a minute to find a kubelet unreachable, and `status` would wait for that.
const LOG_TIMEOUT: Duration = Duration::from_secs(5);
const MOST_LOG_BYTES: usize = 256 << 10;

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

pub(super) fn explain(view: &View<'_>, id: &ObjectId, live: &Arc<Value>, status: &mut Status) {
    // Most custom resources are unready for a moment, and looking costs a list for each kind of their group.
    let is_worth_a_search = status.is_final || !view.cache.follows() || view.started.elapsed() >= QUIET_WAIT;
    if is_worth_a_search && !kinds::is_built_in(&id.kind.group) {
        explain_by_owned_objects(view, id, live, status);
    }
    if id.namespace.is_some() {
        explain_by_pods_and_events(view, id, live, status);
    }
}

/// Goes down through unready objects of the owner's API group, as from a Certificate to its CertificateRequest.
fn explain_by_owned_objects(view: &View<'_>, id: &ObjectId, live: &Arc<Value>, status: &mut Status) {
    let resources = kinds_of_group(view, &id.kind.group);
    let mut owners = VecDeque::from([(id.clone(), live.clone())]);
    let mut seen = HashSet::from([live.uid().to_owned()]);
    let mut shown = 0;
    while let Some((owner_id, owner)) = owners.pop_front() {
        // An object in a namespace can own only objects in that namespace.
        for resource in resources.iter().filter(|resource| resource.namespaced || owner_id.namespace.is_none()) {
            for owned in view.owned_by(&owner_id, resource, resources.len() <= MOST_WATCHED_KINDS) {
                let references = owned["metadata"]["ownerReferences"].items();
                if !references.iter().any(|found| found["uid"] == owner.uid()) || !seen.insert(owned.uid().to_owned()) {
                    continue;
                }
                let id = resource.id_of(&owned);
                let own = rules::assess(&id.kind, &owned, &ClusterFacts { view, id: &id, resource, age: None });
                if own.passes() {
                    continue;
                }
                let cause = format!("it owns {id}: {}", view.cache.quoter.quote(&own.detail, &owned));
                status.is_stuck |= own.is_final;
                status.causes.push((cause.clone(), cause.clone()));
                status.findings.push(Finding { pod: None, pods: 0, cause });
                shown += 1;
                if shown == MOST_OWNED {
                    return;
                }
                owners.push_back((id, owned));
            }
        }
    }
}

fn explain_by_pods_and_events(view: &View<'_>, id: &ObjectId, live: &Arc<Value>, status: &mut Status) {
    // A container without a probe is ready between its crashes, and the wait may end in such a moment.
    let has_restarted = lock(&view.cache.histories).get(id).is_some_and(History::has_restarted);
    let mut pods = pods_of(view, id, live);
    pods.retain(|pod| diagnose::is_unready(pod) || has_restarted && diagnose::has_crashed(pod));
    let warnings = |pod: Option<&Value>| view.events_of(pod.map(pod_id).as_ref().unwrap_or(id), "type=Warning");
    let diagnoses = diagnose::diagnose(live, &pods, warnings, &view.cache.quoter);

    let mut output = Vec::new();
    let mut shown = HashSet::new();
    for Diagnosis { cause, pod, pods } in diagnoses {
        status.is_stuck |= cause.severity <= Severity::Broken;
        if cause.severity != Severity::Starting {
            status.causes.push((cause.key, cause.text.clone()));
        }
        status.findings.push(Finding { pod: pod.map(|pod| pod.name().to_owned()), pods, cause: cause.text });
        // One pod stands for all that have the same container.
        if let Some((pod, container)) =
            pod.zip(cause.container).filter(|(_, container)| shown.insert(container.clone()))
        {
            output.extend(container_output(view, pod, &container, cause.output.as_deref()));
        }
    }
    status.findings.extend(output);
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
    match log_tail(cache, &source, count) {
        Some(Ok(text)) if text.trim().is_empty() => lines.push(format!("the log of container {name} is empty")),
        Some(Ok(text)) => lines.extend(quoted("log", &text)),
        Some(Err(why)) => {
            lines.push(format!("the log of container {name} cannot be read: {}", cache.quoter.quote(&why, pod)));
        }
        None => view.is_incomplete.set(true),
    }
    lines.into_iter().map(|cause| Finding { pod: Some(pod.name().to_owned()), pods: 1, cause }).collect()
}

/// One run of one container.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct LogSource {
    pod: ObjectId,
    container: String,
    /// The run before the current one is wanted.
    previous: bool,
    restarts: i64,
}

/// A log's text, or why it cannot be read.
type Fetched = Result<String, String>;

#[derive(Default)]
pub(super) struct Slot {
    asked_at: Option<Instant>,
    fetched: Option<Fetched>,
}

/// The ends of containers' logs. They are fetched while a wait lasts, since no request can be made after its deadline.
pub(super) type Logs = Arc<Mutex<HashMap<LogSource, Slot>>>;

/// None until the first fetch has ended, which the cache then signals as a change.
fn log_tail(cache: &Cache, source: &LogSource, lines: usize) -> Option<Fetched> {
    let mut slots = lock(&cache.logs);
    let slot = slots.entry(source.clone()).or_default();
    if slot.asked_at.is_none_or(|at| slot.fetched.is_some() && at.elapsed() >= LOG_REFRESH) {
        slot.asked_at = Some(Instant::now());
        let (cluster, source, slots, changed) =
            (cache.cluster.clone(), source.clone(), cache.logs.clone(), cache.changed.clone());
        cache.spawn(async move {
            let Some(fetched) = fetch(&cluster, &source, lines).await else { return };
            let mut slots = lock(&slots);
            let kept = &mut slots.entry(source).or_default().fetched;
            if fetched.is_ok() || !matches!(kept, Some(Ok(_))) {
                *kept = Some(fetched);
            }
            changed.send_replace(());
        });
    }
    slot.fetched.clone()
}

/// None when the run has stopped.
async fn fetch(cluster: &Cluster, source: &LogSource, lines: usize) -> Option<Fetched> {
    let request = Request::get(format!("{}/log", Resource::of::<Pod>().object_path(&source.pod)))
        .with("container", &source.container)
        .with("previous", if source.previous { "true" } else { "" })
        .with("tailLines", &lines.to_string())
        .with("limitBytes", &MOST_LOG_BYTES.to_string())
        .reading_at_most(2 * MOST_LOG_BYTES);
    Some(match timeout(LOG_TIMEOUT, cluster.send(request)).await {
        Ok(Ok(reply)) if reply.body.len() < MOST_LOG_BYTES => Ok(String::from_utf8_lossy(&reply.body).into_owned()),
        Ok(Ok(reply)) => {
            // The limit may have cut a secret in two, and half a secret would not be masked.
            let text = String::from_utf8_lossy(&reply.body);
            Ok(format!("{}\n(the rest is too long to show)", text.rsplit_once('\n').unwrap_or_default().0))
        }
        Ok(Err(failure)) if matches!(failure.reason, Reason::Stopped(_)) => return None,
        Ok(Err(failure)) => Err(failure.message),
        Err(_) => Err("the kubelet did not answer".to_owned()),
    })
}
