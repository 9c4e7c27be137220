//! Proves that the server has loaded the validating admission policies written so far.
//!
//! The server reloads all policies and bindings together, from watches that deliver in order, and reports nothing.
//! So the probe writes one more policy and binding, which deny a single dry-run request and nothing else. Once that
//! request is denied, every earlier policy and binding is in force as well. The probe is then deleted.
//!
//! Each run names its probe differently, so that concurrent runs do not overwrite each other's. A run cannot tell a
//! probe that was left behind from one that is in use, so it deletes all that it finds when it starts, and a run whose
//! probe has no effect writes it again.

use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use super::context::Context;
use crate::client::{Detail, Failure, Request, Resource, Selection};
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::{ADMISSION, CONFIG_MAP};
use crate::plan::Plan;
use crate::run::QUIET_WAIT;

/// The probe's field manager, and the start of its name. For version 0.2 it was the whole name.
const NAME: &str = "bootapply-probe";
const LABEL: &str = "bootapply/probe";
/// A reload comes once a second, so asking more often than this gains little.
const BETWEEN_DRY_RUNS: Duration = Duration::from_millis(50);
/// A probe that has had no effect for this long may have been deleted.
const REWRITE_AFTER: Duration = Duration::from_secs(2);
/// A server whose policy plugin is turned off never denies the request.
const GIVE_UP_AFTER: Duration = Duration::from_secs(15);

/// What one run knows of probes.
pub(super) struct Probes {
    own_name: String,
    proof: Mutex<Proof>,
    /// Whether another run's probe was found.
    has_found_others: OnceCell<bool>,
}

#[derive(Clone, Copy)]
enum Proof {
    NotTried,
    /// All that was written before this instant is in force.
    UpTo(Instant),
    Impossible,
}

impl Probes {
    pub(super) fn new() -> Self {
        let own_name = format!("{NAME}-{:016x}", fastrand::u64(..));
        Self { own_name, proof: Mutex::new(Proof::NotTried), has_found_others: OnceCell::new() }
    }
}

fn is_probe_name(name: &str) -> bool {
    let suffix = name.strip_prefix(NAME).and_then(|rest| rest.strip_prefix('-'));
    name == NAME || suffix.is_some_and(|digits| digits.len() == 16 && digits.chars().all(|c| c.is_ascii_hexdigit()))
}

/// Whether a probe can prove that an object of this kind is in force.
pub(super) fn covers(id: &ObjectId) -> bool {
    id.kind.group == ADMISSION && id.kind.kind.starts_with("ValidatingAdmissionPolicy")
}

/// Deletes the probes of other runs, once in a run, and returns whether there were any. An input that could never
/// have made a probe is spared the two lists. A failure is not reported, since a probe matches no request.
pub(super) async fn remove_leftovers(context: &Context<'_>) -> bool {
    let remove = || async {
        if !context.writes() || !may_probe(context.plan) {
            return false;
        }
        let (binding, policy) = tokio::join!(
            remove_leftovers_of(context, Resource::of::<ValidatingAdmissionPolicyBinding>()),
            remove_leftovers_of(context, Resource::of::<ValidatingAdmissionPolicy>()),
        );
        binding || policy
    };
    *context.probes.has_found_others.get_or_init(remove).await
}

/// Whether the input, or an earlier version with a stage more, can have made a probe.
fn may_probe(plan: &Plan) -> bool {
    !plan.stages.is_empty() || plan.steps.iter().any(|step| covers(&step.id) || step.depends_on.iter().any(covers))
}

async fn remove_leftovers_of(context: &Context<'_>, resource: Resource) -> bool {
    let mut leftovers = Vec::new();
    let note = |found: Value| {
        let id = resource.id_of(&found);
        let is_others = is_probe_name(&id.name) && id.name != context.probes.own_name;
        if is_others && !context.plan.steps.iter().any(|step| step.id == id) {
            leftovers.push(Request::delete(&resource, &id, found.uid()));
        }
    };
    let _ = context.cluster.list_as(Detail::Metadata, &resource, &Selection::default(), note).await;
    let deletions: Vec<_> = leftovers.into_iter().map(|request| context.cluster.send(request)).collect();
    !join_all(deletions).await.is_empty()
}

/// False where the probe cannot be made, as for a user who may not write it.
pub(super) async fn proves_loaded(context: &Context<'_>, written_at: Instant) -> bool {
    let mut last = context.probes.proof.lock().await;
    match *last {
        Proof::Impossible => false,
        Proof::UpTo(proven) if proven >= written_at => true,
        _ => {
            let started = Instant::now();
            let probe = Probe { context, token: format!("probe-{:016x}", fastrand::u64(..)) };
            let is_proven = Box::pin(probe.run()).await.unwrap_or(false);
            *last = if is_proven { Proof::UpTo(started) } else { Proof::Impossible };
            is_proven
        }
    }
}

struct Probe<'a> {
    context: &'a Context<'a>,
    /// Tells this probe's denial from any other.
    token: String,
}

/// The probe's policy and binding with their UIDs, as far as they are written.
type Cleanup = [Option<(Resource, ObjectId, String)>; 2];

impl Probe<'_> {
    async fn run(&self) -> Result<bool, Failure> {
        // Nothing is written for a user who may not send the dry run.
        self.dry_run().await?;
        let mut written = Cleanup::default();
        let result = self.write_and_await(&mut written).await;
        let cluster = self.context.cluster;
        for (resource, id, uid) in written.iter().flatten().rev() {
            // A probe that stays behind matches no request, since its token is never used again.
            let _ = cluster.retrying(id.to_string(), || cluster.send(Request::delete(resource, id, uid))).await;
        }
        result
    }

    async fn write_and_await(&self, written: &mut Cleanup) -> Result<bool, Failure> {
        let cluster = self.context.cluster;
        let (started, mut next_write) = (Instant::now(), Duration::ZERO);
        while started.elapsed() < GIVE_UP_AFTER {
            if started.elapsed() >= next_write {
                self.write(written).await?;
                next_write = started.elapsed() * 2 + REWRITE_AFTER;
            }
            if let Err(refusal) = self.dry_run().await {
                return Ok(refusal.message.contains(&self.token));
            }
            if started.elapsed() >= QUIET_WAIT {
                cluster.run().waiting(NAME, || "waiting for the server to load the admission policies".to_owned());
            }
            cluster.pause(BETWEEN_DRY_RUNS.max(started.elapsed() / 8)).await?;
        }
        Ok(false)
    }

    async fn write(&self, written: &mut Cleanup) -> Result<(), Failure> {
        let name = &self.context.probes.own_name;
        for ((resource, spec), written) in self.objects().into_iter().zip(written) {
            let (id, kind) = (resource.kind.named(None, name), &resource.kind.kind);
            let body = json!({ "apiVersion": resource.api_version(), "kind": kind, "metadata": { "name": name }, "spec": spec });
            let request = Request::apply(&resource, &id, &body, NAME, true).without_warnings();
            let uid = self.context.cluster.send(request).await?.object()?.uid().to_owned();
            *written = Some((resource, id, uid));
        }
        Ok(())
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
        let binding = json!({
            "policyName": self.context.probes.own_name, "validationActions": ["Deny"],
            "matchResources": { "objectSelector": selector },
        });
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
