//! A `Case` gives a test a namespace of its own on a node that the tests share.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use serde_json::{Value, json};
pub use testbed::eventually;
pub use testbed::node::{Node, TOOLBOX_IMAGE};

pub use crate::process::{Ran, Running, at_deadline, run};

pub const BINARY: &str = env!("CARGO_BIN_EXE_bootapply");

pub static NODE: LazyLock<Node> = LazyLock::new(Node::up);

pub struct Case {
    pub namespace: String,
}

impl Case {
    pub fn new() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let namespace = format!("case{}", NEXT.fetch_add(1, Ordering::Relaxed));
        NODE.kubectl(&format!("create namespace {namespace}"));
        Self { namespace }
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = NODE.command(BINARY);
        command.args(words.split_whitespace()).args(["--namespace", &self.namespace]);
        command
    }

    /// Runs the command with these objects as its input.
    pub fn run(&self, words: &str, objects: &[Value]) -> Ran {
        let input = NODE.file(&format!("{}.json", self.namespace));
        fs::write(&input, json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string()).unwrap();
        run(self.command(words).arg(input))
    }

    #[track_caller]
    pub fn get(&self, words: &str) -> Value {
        NODE.get(&format!("{words} --namespace {}", self.namespace))
    }

    pub fn pods(&self) -> Vec<Value> {
        self.get("pods")["items"].as_array().cloned().unwrap_or_default()
    }

    /// Waits until the kubelet or the scheduler has recorded an event whose message contains `text`.
    #[track_caller]
    pub fn awaits_event(&self, text: &str) {
        eventually(text, || {
            let events = self.get("events")["items"].as_array().cloned()?;
            events.iter().any(|event| event["message"].as_str().is_some_and(|said| said.contains(text))).then_some(())
        });
    }
}

/// A container of the toolbox image that runs a shell script.
pub fn shell(script: &str) -> Value {
    json!({ "name": "main", "image": TOOLBOX_IMAGE, "command": ["sh", "-c", script] })
}

/// `object` with the top-level fields of `more`.
pub fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

pub fn deployment(name: &str, container: Value) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name },
        "spec": {
            "selector": { "matchLabels": { "app": name } },
            "template": {
                "metadata": { "labels": { "app": name } },
                "spec": { "terminationGracePeriodSeconds": 0, "containers": [container] },
            },
        },
    })
}

pub fn job(name: &str, container: Value) -> Value {
    json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": name },
        "spec": { "backoffLimit": 0, "template": { "spec": { "restartPolicy": "Never", "containers": [container] } } },
    })
}

/// A path in the checkout.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
