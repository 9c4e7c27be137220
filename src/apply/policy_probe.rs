//! Proves that the server has loaded the validating admission policies written so far.
//!
//! The server reloads all policies and bindings together, from watches that deliver in order, and reports nothing.
//! So the probe writes one more policy and binding, which deny a single dry-run request and nothing else. Once that
//! request is denied, every earlier policy and binding is in force as well. The probe is then deleted.

use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::context::{Context, PolicyProof};
use crate::client::{Failure, Request, Resource};
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::CONFIG_MAP;

/// The name is fixed, so that the next probe replaces and deletes what an interrupted probe left behind.
const NAME: &str = "bootapply-probe";
const LABEL: &str = "bootapply/probe";
/// A reload comes once a second, so asking more often than this gains little.
const BETWEEN_DRY_RUNS: Duration = Duration::from_millis(50);
/// A server whose policy plugin is turned off never denies the request, nor does one where another run replaced the probe.
const GIVE_UP_AFTER: Duration = Duration::from_secs(15);

/// False where the probe cannot be made, as for a user who may not write it.
pub(super) async fn proves_loaded(context: &Context<'_>, written_at: Instant) -> bool {
    let mut last = context.policy_proof.lock().await;
    match *last {
        PolicyProof::Impossible => false,
        PolicyProof::UpTo(proven) if proven >= written_at => true,
        _ => {
            let started = Instant::now();
            let probe = Probe { context, token: format!("probe-{:016x}", fastrand::u64(..)) };
            let is_proven = Box::pin(probe.run()).await.unwrap_or(false);
            *last = if is_proven { PolicyProof::UpTo(started) } else { PolicyProof::Impossible };
            is_proven
        }
    }
}

struct Probe<'a> {
    context: &'a Context<'a>,
    /// Tells this probe's denial from any other.
    token: String,
}

impl Probe<'_> {
    async fn run(&self) -> Result<bool, Failure> {
        // Nothing is written for a user who may not send the dry run.
        self.dry_run().await?;
        let mut written = Vec::new();
        let result = self.write_and_await(&mut written).await;
        let cluster = self.context.cluster;
        for (resource, id, uid) in written.iter().rev() {
            // A probe that stays behind matches no request, since its token is never used again.
            let _ = cluster.retrying(id.to_string(), || cluster.send(Request::delete(resource, id, uid))).await;
        }
        result
    }

    async fn write_and_await(&self, written: &mut Vec<(Resource, ObjectId, String)>) -> Result<bool, Failure> {
        let cluster = self.context.cluster;
        for (resource, spec) in self.objects() {
            let (id, kind) = (resource.kind.named(None, NAME), &resource.kind.kind);
            let body = json!({ "apiVersion": resource.api_version(), "kind": kind, "metadata": { "name": NAME }, "spec": spec });
            let reply = cluster.send(Request::apply(&resource, &id, &body, NAME, true).without_warnings()).await?;
            written.push((resource, id, reply.object()?.uid().to_owned()));
        }
        let started = Instant::now();
        while started.elapsed() < GIVE_UP_AFTER {
            match self.dry_run().await {
                Ok(()) => cluster.pause(BETWEEN_DRY_RUNS).await?,
                Err(refusal) => return Ok(refusal.message.contains(&self.token)),
            }
        }
        Ok(false)
    }

    fn objects(&self) -> [(Resource, Value); 2] {
        let selector = json!({ "matchLabels": { LABEL: self.token } });
        let rule = json!({
            "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"],
            "resourceNames": [NAME],
        });
        let policy = json!({
            "failurePolicy": "Ignore",
            "matchConstraints": { "resourceRules": [rule], "objectSelector": selector },
            "validations": [{ "expression": "false", "message": self.token }],
        });
        let binding = json!({ "policyName": NAME, "validationActions": ["Deny"], "matchResources": { "objectSelector": selector } });
        [
            (Resource::of::<ValidatingAdmissionPolicy>(), policy),
            (Resource::of::<ValidatingAdmissionPolicyBinding>(), binding),
        ]
    }

    async fn dry_run(&self) -> Result<(), Failure> {
        let id = ObjectId::new(CONFIG_MAP, Some("default"), NAME);
        let metadata = json!({ "name": NAME, "labels": { LABEL: self.token } });
        let body = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata });
        let request = Request::create(&Resource::of::<ConfigMap>(), &id, &body, NAME);
        self.context.cluster.send(request.dry_run(true).without_warnings()).await.map(drop)
    }
}
