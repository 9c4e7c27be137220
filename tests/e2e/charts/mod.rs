//! Charts, with the real Helm. A `Site` is a bootstrap directory `p` with a chart, and a stand-in ends its hooks.

mod against_helm;
mod hooks;
mod others;
mod overlays;
mod platform;
mod reading;
mod releases;
mod rendering;
mod stored_format;
mod values;

use std::collections::HashSet;
use std::ops::Deref;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use testbed::Api;

use crate::support::*;

const FIRST_REVISION: &str = "secrets/sh.helm.release.v1.demo.v1";
const PRUNE: &str = "--applyset set --prune";

struct Site(Case);

impl Deref for Site {
    type Target = Case;

    fn deref(&self) -> &Case {
        &self.0
    }
}

impl Site {
    /// The chart `web` with these templates, as the release `demo`. Its value `tag` is 1.
    fn new(templates: &[String]) -> Self {
        Self::of(Case::shared(), templates)
    }

    fn of(case: Case, templates: &[String]) -> Self {
        let site = Self(case);
        site.write("p/chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.2.3\n");
        site.templates(templates).tag(1).source("{chart: chart, values: [values.yaml]}");
        site
    }

    fn templates(&self, templates: &[String]) -> &Self {
        self.write("p/chart/templates/all.yaml", &templates.concat());
        self
    }

    fn tag(&self, tag: u32) -> &Self {
        self.write("p/values.yaml", &format!("tag: {tag}\n"));
        self
    }

    fn source(&self, source: &str) -> &Self {
        self.stages(&format!("{{name: demo, sources: [{source}]}}"))
    }

    fn stages(&self, stages: &str) -> &Self {
        self.write("p/bootapply.yaml", &format!("apiVersion: bootapply/v1\nkind: Bootstrap\nstages: [{stages}]\n"));
        self
    }

    fn command(&self, words: &str) -> Command {
        with_helm(self.0.command(words))
    }

    fn run(&self, words: &str) -> Ran {
        run(&mut self.command(words))
    }

    fn shell(&self, script: &str) -> Ran {
        run(with_helm(self.program("bash", "-eo pipefail -c")).args([&self.expand(script), BINARY]))
    }

    fn helm(&self, words: &str) -> Ran {
        run(&mut self.program(testbed::binaries::find("helm"), words))
    }

    fn data(&self, short: &str) -> Value {
        self.get(short)["data"].clone()
    }

    /// The writes in the case's namespace so far, from the audit log. The stand-in's are left out.
    fn writes(&self) -> Vec<Value> {
        let mut writes = self.plane().writes();
        writes
            .retain(|write| write["objectRef"]["namespace"] == *self.ns && write["objectRef"]["subresource"].is_null());
        writes.sort_by_key(|write| write["requestReceivedTimestamp"].to_string());
        writes
    }

    /// A diff is empty, and an apply sends no write and needs no Helm.
    #[track_caller]
    fn is_settled(&self, path: &str) {
        self.run(&format!("diff {path}")).exits(0);
        let relay = self.relay(|_| Action::Pass);
        run(self.command(&format!("apply {path}")).env("PATH", "")).exits(0);
        self.edit_kubeconfig(|_| ());
        let writes: Vec<_> = relay.seen().into_iter().filter(|seen| seen.is_write()).map(|seen| seen.path).collect();
        assert_eq!(writes, [""; 0]);
    }

    /// The outcome of each chart in the JSON of a `status`.
    fn chart_outcomes(&self, words: &str) -> Vec<Value> {
        let events = self.run(&format!("status {words} -o json")).events();
        events.iter().filter(|event| event["event"] == "chart").map(|chart| chart["outcome"].clone()).collect()
    }

    /// The status of each revision, as `helm history` has it.
    fn history(&self) -> Vec<String> {
        let history: Vec<Value> =
            serde_json::from_str(&self.helm("history demo -n $NS -o json").exits(0).stdout).unwrap();
        history
            .iter()
            .map(|revision| format!("{} {}", revision["revision"], revision["status"].as_str().unwrap()))
            .collect()
    }

    /// The decoded value `p` of a Secret.
    fn password(&self, name: &str) -> String {
        let data = self.data(&format!("secrets/{name}"));
        String::from_utf8(BASE64_STANDARD.decode(data["p"].as_str().unwrap()).unwrap()).unwrap()
    }

    fn stand_in(&self) -> StandIn {
        StandIn::start(self.api(), &[&self.ns])
    }
}

pub fn with_helm(mut command: Command) -> Command {
    let helm = testbed::binaries::find("helm");
    command.env("PATH", format!("{}:{}", helm.parent().unwrap().display(), std::env::var("PATH").unwrap()));
    command
}

fn hook(object: String, events: &str, policy: &str) -> String {
    weighted_hook(object, events, policy, 0)
}

fn weighted_hook(object: String, events: &str, policy: &str, weight: i32) -> String {
    let policy = if policy.is_empty() { String::new() } else { format!(", helm.sh/hook-delete-policy: '{policy}'") };
    object.with(&format!("annotations: {{helm.sh/hook: '{events}', helm.sh/hook-weight: '{weight}'{policy}}}"))
}

/// A ConfigMap that changes with the value `tag`.
fn tagged(name: &str) -> String {
    config_map(name, "tag: '{{ .Values.tag }}'")
}

/// Ends each Job, and makes each Deployment available, in place of controllers and a kubelet.
struct StandIn {
    state: Arc<StandInState>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct StandInState {
    ran: Mutex<Vec<String>>,
    failing: Mutex<String>,
    is_stopped: AtomicBool,
}

impl StandIn {
    fn start(api: &Api, namespaces: &[&str]) -> Self {
        let (api, state) = (api.clone(), Arc::new(StandInState::default()));
        let (namespaces, own): (Vec<_>, _) = (namespaces.iter().map(|name| name.to_string()).collect(), state.clone());
        let thread = std::thread::spawn(move || {
            let mut seen = HashSet::new();
            while !own.is_stopped.load(Ordering::Relaxed) {
                namespaces.iter().for_each(|namespace| own.serve(&api, namespace, &mut seen));
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        Self { state, thread: Some(thread) }
    }

    /// From now on, the Job of this name fails.
    fn fail(&self, job: &str) {
        *self.state.failing.lock().unwrap() = job.to_owned();
    }

    /// The Jobs that ran since the last call.
    fn ran(&self) -> Vec<String> {
        std::mem::take(&mut self.state.ran.lock().unwrap())
    }
}

impl StandInState {
    fn serve(&self, api: &Api, namespace: &str, seen: &mut HashSet<String>) {
        for (group, plural) in [("batch", "jobs"), ("apps", "deployments")] {
            let collection = format!("/apis/{group}/v1/namespaces/{namespace}/{plural}");
            for object in api.list(&collection) {
                let (name, generation) =
                    (object["metadata"]["name"].as_str().unwrap(), &object["metadata"]["generation"]);
                let has_ended = plural == "jobs" && object["status"]["conditions"].is_array();
                if has_ended || !seen.insert(format!("{} {generation}", object["metadata"]["uid"])) {
                    continue;
                }
                let status = if plural == "jobs" {
                    self.ran.lock().unwrap().push(name.to_owned());
                    job_status(*self.failing.lock().unwrap() != name)
                } else {
                    let count = &object["spec"]["replicas"];
                    json!({
                        "observedGeneration": generation, "replicas": count, "updatedReplicas": count,
                        "readyReplicas": count, "availableReplicas": count,
                        "conditions": [condition("Available"), { "type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable" }],
                    })
                };
                let path = format!("{collection}/{name}/status");
                api.send("PATCH", &path, "application/merge-patch+json", &json!({ "status": status }));
            }
        }
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, Ordering::Relaxed);
        let _ = self.thread.take().unwrap().join();
    }
}

fn condition(name: &str) -> Value {
    json!({ "type": name, "status": "True", "reason": name })
}

fn job_status(succeeds: bool) -> Value {
    const TIME: &str = "2026-01-01T00:00:00Z";
    if succeeds {
        let conditions = [condition("SuccessCriteriaMet"), condition("Complete")];
        json!({ "succeeded": 1, "startTime": TIME, "completionTime": TIME, "conditions": conditions })
    } else {
        json!({ "failed": 1, "startTime": TIME, "conditions": [condition("FailureTarget"), condition("Failed")] })
    }
}
