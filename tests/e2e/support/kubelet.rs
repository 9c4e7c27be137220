//! Sets status in place of a kubelet or an operator.

use serde_json::{Value, json};
use testbed::eventually;

use super::Case;

impl Case {
    pub fn set_status(&self, short: &str, status: Value) {
        eventually(short, || self.find(short));
        self.merge(&format!("{short}/status"), json!({ "status": status }));
    }

    pub fn set_condition(&self, short: &str, name: &str, status: &str) {
        self.set_status(short, json!({ "conditions": [{ "type": name, "status": status, "reason": "Tested" }] }));
    }

    /// Waits for `count` pending pods with the label `app`.
    pub fn pending_pods(&self, app: &str, count: usize) -> Vec<String> {
        let pending = || self.names(&format!("pods?labelSelector=app%3D{app}&fieldSelector=status.phase%3DPending"));
        eventually("pods", || Some(pending()).filter(|names| names.len() >= count))
            .iter()
            .map(|name| format!("pods/{name}"))
            .collect()
    }

    pub fn start_pod(&self, short: &str) {
        let ready = json!({ "type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z" });
        self.set_status(short, json!({ "phase": "Running", "conditions": [ready] }));
    }

    pub fn start_pods(&self, app: &str, count: usize) {
        self.pending_pods(app, count).iter().for_each(|pod| self.start_pod(pod));
    }

    /// `phase` is `Succeeded` or `Failed`.
    pub fn end_pod(&self, app: &str, phase: &str) {
        self.set_status(&self.pending_pods(app, 1)[0], json!({ "phase": phase }));
    }

    pub fn hold_container(&self, pod: &str, reason: &str, message: &str, last_state: &Value) {
        let waiting = json!({ "waiting": { "reason": reason, "message": message } });
        let container = json!({ "name": "app", "image": "app:1", "imageID": "", "ready": false, "restartCount": 1, "state": waiting, "lastState": last_state });
        self.set_status(pod, json!({ "containerStatuses": [container] }));
    }

    pub fn warn_about(&self, pod: &str, reason: &str, message: &str) {
        let metadata = &self.get(pod)["metadata"];
        let subject = json!({ "apiVersion": "v1", "kind": "Pod", "namespace": self.ns, "name": metadata["name"], "uid": metadata["uid"] });
        let event = json!({ "metadata": { "generateName": "e" }, "involvedObject": subject, "type": "Warning", "reason": reason, "message": message });
        self.create("events", event);
    }
}
