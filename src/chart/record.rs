//! The stored format of a release: one small Secret. Every later version of bootapply must read it.
//!
//! The record is no Helm release, and no history. It says what was last asked for and how far that got, and holds what
//! a command needs when it has no chart to render. It is a Secret because a weak password could be guessed from the
//! digests. It is no member of a set: the set's parent names it, so that pruning needs no right to list Secrets.

use base64::prelude::*;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::model::{Generated, ReleaseInput};
use crate::client::{Failure, Reason, Request, Resource};
use crate::cluster::Cluster;
use crate::error::Problem;
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::SECRET;
use crate::manifest::{HookEvent, decode_base64};
use crate::report::{ChartOutcome, ChartStatus};

pub(crate) const NAME_PREFIX: &str = "bootapply.release.";
const TYPE: &str = "bootapply/release";
const KEY: &str = "release";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ReleaseRecord {
    pub release: String,
    pub chart: String,
    pub version: String,
    /// Of the chart and its values.
    pub digest: String,
    /// When the operation last made progress, in RFC 3339.
    pub time: String,
    pub operation: ReleaseOperation,
    pub progress: ReleaseState,
    /// The id of the set that last applied the chart. An earlier set may still name the record.
    pub set: Option<String>,
    /// The last hook, if the run that started it did not wait for it.
    pub running_hook: Option<RunningHook>,
    pub generated: Vec<Generated>,
    /// Of the rendered objects without their generated fields.
    pub render_digest: String,
    /// What the hooks of the install, and of the last upgrade, have made. A later render may not have them.
    pub install_hooks: Vec<StoredId>,
    pub upgrade_hooks: Vec<StoredId>,
    pub has_delete_hooks: bool,
    /// The names of the CRDs in `crds/` that another source of the input provided.
    pub crds_from_elsewhere: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum ReleaseOperation {
    #[default]
    Install,
    Upgrade,
}

impl ReleaseOperation {
    pub(crate) fn event(self) -> HookEvent {
        match self {
            Self::Install => HookEvent::Install,
            Self::Upgrade => HookEvent::Upgrade,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum ReleaseState {
    /// It is under way, or its run was killed or timed out.
    #[default]
    Begun,
    Failed,
    /// Every object is written, and every hook has succeeded or is the running one.
    Finished,
    /// The `pre-delete` hooks have succeeded, and objects may be gone.
    Deleting,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunningHook {
    pub id: StoredId,
    /// The hooks to delete once it has succeeded.
    pub clean_up: Vec<StoredId>,
}

/// An identity as `Job.batch/NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct StoredId(String);

impl StoredId {
    pub(crate) fn of(id: &ObjectId) -> Self {
        Self(format!("{}/{}/{}", id.kind, id.namespace.as_deref().unwrap_or_default(), id.name))
    }

    pub(crate) fn id(&self) -> ObjectId {
        let mut parts = self.0.splitn(3, '/');
        let [kind, namespace, name] = [(); 3].map(|()| parts.next().unwrap_or_default());
        GroupKind::parse(kind).named((!namespace.is_empty()).then_some(namespace), name)
    }
}

/// The chart is in the name because the charts of one stage have the same release name by default.
pub(super) fn id_of(release: &ReleaseInput, default_namespace: &str) -> ObjectId {
    let words: Vec<_> =
        release.chart.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let chart = if words.is_empty() { "chart".to_owned() } else { words.join("-").to_ascii_lowercase() };
    let namespace = release.namespace.as_deref().unwrap_or(default_namespace);
    ObjectId::new(SECRET, Some(namespace), &format!("{NAME_PREFIX}{}.{chart}", release.name))
}

/// None if there is none. A record that is being deleted belongs to objects that are going too.
pub(crate) async fn read(cluster: &Cluster, id: &ObjectId) -> Result<Option<ReleaseRecord>, Failure> {
    let secret = cluster.read(&Resource::of::<Secret>(), id).await?.allowed()?;
    let Some(secret) = secret.filter(|secret| !secret.is_terminating()) else { return Ok(None) };
    let record = decode_base64(secret.body["data"][KEY].text()).and_then(|json| serde_json::from_slice(&json).ok());
    record.map(Some).ok_or_else(|| {
        Failure::new(Reason::Rejected, format!("{id} is not a release record that this version can read"))
            .remedy("delete it; the chart then counts as installed if its objects exist")
    })
}

impl ReleaseRecord {
    /// Stores the record with the present time. `owner` is an owner reference.
    pub(crate) async fn write(
        &self,
        cluster: &Cluster,
        id: &ObjectId,
        manager: &str,
        owner: Option<&Value>,
    ) -> Result<(), Failure> {
        let record = Self { time: format!("{:.0}", Timestamp::now()), ..self.clone() };
        let mut secret = json!({
            "apiVersion": "v1", "kind": "Secret", "type": TYPE, "metadata": { "name": id.name },
            "data": { KEY: BASE64_STANDARD.encode(json!(record).to_string()) },
        });
        if let Some(owner) = owner {
            secret.set_metadata("ownerReferences", json!([owner]));
        }
        let attempt = || async {
            let request = Request::apply(&Resource::of::<Secret>(), id, &secret, manager, true);
            // As suspects, the record's words would hide the names in a refusal.
            cluster.send(Request { secrets: Default::default(), ..request }.metadata_only()).await?.object().map(drop)
        };
        cluster.retrying_transient(id, attempt).await
    }

    pub(crate) fn is_of_another_set(&self, id: &str) -> bool {
        self.set.as_deref().is_some_and(|own| own != id)
    }

    pub(crate) fn hooks(&self) -> impl Iterator<Item = ObjectId> {
        self.install_hooks.iter().chain(&self.upgrade_hooks).map(StoredId::id)
    }

    pub(crate) fn status(&self, id: &ObjectId) -> ChartStatus {
        ChartStatus {
            release: self.release.clone(),
            namespace: id.namespace.clone().unwrap_or_default(),
            chart: self.chart.clone(),
            version: self.version.clone(),
            time: self.time.clone(),
            outcome: match (self.operation, self.progress) {
                (_, ReleaseState::Deleting) => ChartOutcome::Deleting,
                (ReleaseOperation::Install, ReleaseState::Finished) => ChartOutcome::Installed,
                (ReleaseOperation::Upgrade, ReleaseState::Finished) => ChartOutcome::Upgraded,
                (ReleaseOperation::Install, ReleaseState::Begun) => ChartOutcome::Installing,
                (ReleaseOperation::Upgrade, ReleaseState::Begun) => ChartOutcome::Upgrading,
                (ReleaseOperation::Install, ReleaseState::Failed) => ChartOutcome::InstallFailed,
                (ReleaseOperation::Upgrade, ReleaseState::Failed) => ChartOutcome::UpgradeFailed,
            },
        }
    }
}

/// Deletes the Secret only if it is a record, since its name may come from an annotation that anyone has edited.
pub(crate) async fn delete(cluster: &Cluster, id: &ObjectId) -> Result<(), Failure> {
    let secret = cluster.read(&Resource::of::<Secret>(), id).await?.allowed()?;
    let Some(secret) = secret.filter(|secret| secret.body["type"] == TYPE) else { return Ok(()) };
    let attempt = || async {
        match cluster.send(Request::delete(&Resource::of::<Secret>(), id, secret.uid())).await {
            Err(failure) if failure.reason == Reason::NotFound => Ok(()),
            reply => reply?.confirms_deletion(),
        }
    };
    cluster.retrying_transient(id, attempt).await
}

/// For a request that failed. `consequence` completes "so ...".
pub(crate) fn problem(id: &ObjectId, verb: &str, consequence: &str, failure: Failure) -> Problem {
    let remedy = match failure.reason {
        Reason::Denied => Some("make the account's roles again with 'bootapply rbac'".to_owned()),
        Reason::Missing => Some("create the namespace, or give the stage 'createNamespace: true'".to_owned()),
        _ => failure.remedy,
    };
    let cause = format!("the chart's record {id} cannot be {verb}, so {consequence}: {}", failure.message);
    Problem { remedy, ..Problem::new(cause) }
}
