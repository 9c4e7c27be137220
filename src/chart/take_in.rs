//! The one path for a chart without a release: a new one, one that bootapply 0.2 or 0.3 has installed, one whose release
//! was deleted, and one whose release was renamed.
//!
//! Generated values that are live always stay. Version 0.3 kept a record of each chart, which decides if there is one,
//! and is deleted as the release is stored. Without one, the chart counts as installed only if every object exists.

use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;

use super::model::{Chart, Generated};
use super::objects::{self, Lives};
use super::release::{DueHooks, outcome};
use super::revision::{Operation, ReleaseName, Status, StoredId};
use super::store::delete_secret;
use super::template::Target;
use crate::client::{Failure, Reason, Resource};
use crate::cluster::Cluster;
use crate::deletion::has_failed;
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::{SECRET, holds_data, runs_to_completion};
use crate::manifest::{HookEvent, Manifest, Role, decode_base64};
use crate::ownership::marks::keep_mark;
use crate::report::ChartStatus;

/// What version 0.3 stored of a chart, in a Secret of the type `bootapply/release`.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    #[serde(skip, default = "unnamed")]
    pub id: ObjectId,
    #[serde(skip)]
    uid: String,
    pub release: String,
    chart: String,
    version: String,
    /// Of the chart and its values.
    digest: String,
    time: String,
    operation: Operation,
    progress: Progress,
    pub set: Option<String>,
    /// The last hook, if the run that started it did not wait for it.
    running_hook: Option<RunningHook>,
    generated: Vec<Generated>,
    pub install_hooks: Vec<StoredId>,
    pub upgrade_hooks: Vec<StoredId>,
    pub has_delete_hooks: bool,
    /// The names of the CRDs in `crds/` that another source of the input provided.
    pub crds_from_elsewhere: Vec<String>,
}

fn unnamed() -> ObjectId {
    ObjectId::new(SECRET, None, "")
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Progress {
    Begun,
    Failed,
    Finished,
    /// The `pre-delete` hooks have succeeded, and objects may be gone.
    Deleting,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RunningHook {
    id: StoredId,
    /// The hooks to delete once it has succeeded.
    clean_up: Vec<StoredId>,
    #[serde(skip)]
    has_succeeded: bool,
}

pub(super) fn record_id(chart: &Chart, name: &ReleaseName) -> ObjectId {
    let words: Vec<_> =
        chart.release.chart.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let chart = if words.is_empty() { "chart".to_owned() } else { words.join("-").to_ascii_lowercase() };
    ObjectId::new(SECRET, Some(&name.namespace), &format!("bootapply.release.{}.{chart}", name.name))
}

/// The record, with what has since become of a hook that was left running. The name may come from an annotation that
/// anyone has edited, so a Secret of another type counts as none.
pub(super) async fn read_record(cluster: &Cluster, id: ObjectId) -> Result<Option<Record>, Failure> {
    let secret = cluster.read(&Resource::of::<Secret>(), &id).await?.allowed()?;
    let Some(secret) = secret.filter(|secret| secret.body["type"] == "bootapply/release" && !secret.is_terminating())
    else {
        return Ok(None);
    };
    let Some(record) =
        decode_base64(secret.body["data"]["release"].text()).and_then(|json| serde_json::from_slice(&json).ok())
    else {
        return Err(Failure::new(Reason::Rejected, format!("{id} is not a record that this version can read"))
            .remedy("delete it; the chart then counts as installed if its objects exist"));
    };
    let mut record = Record { id, uid: secret.uid().to_owned(), ..record };
    if let Some(mut hook) = record.running_hook.take() {
        let (id, mut lives) = (hook.id.id(), Lives::new());
        objects::read(cluster, &mut lives, [(&id, None)], false).await?;
        // One that has gone, as a Job with a TTL does, counts as a success.
        match lives.remove(&id).flatten() {
            Some(live) if has_failed(&live.body) => record.progress = Progress::Failed,
            Some(live) => {
                hook.has_succeeded =
                    live.body["status"]["phase"] == "Succeeded" || live.body.condition("Complete")["status"] == "True";
                record.running_hook = Some(hook);
            }
            None => {}
        }
    }
    Ok(Some(record))
}

impl Record {
    pub(super) fn status(&self) -> ChartStatus {
        let status = match self.progress {
            Progress::Finished if self.running_hook.as_ref().is_none_or(|hook| hook.has_succeeded) => Status::Deployed,
            Progress::Begun | Progress::Finished => Status::PendingInstall,
            Progress::Failed => Status::Failed,
            Progress::Deleting => Status::Uninstalling,
        };
        let Self { release, chart, version, time, id, .. } = self.clone();
        ChartStatus {
            release,
            namespace: id.namespace.unwrap_or_default(),
            chart,
            version,
            time,
            outcome: outcome(self.operation, status),
        }
    }

    pub(super) fn is_deleting(&self) -> bool {
        self.progress == Progress::Deleting
    }

    pub(super) async fn delete(&self, cluster: &Cluster) -> Result<(), Failure> {
        delete_secret(cluster, &self.id, &self.uid).await
    }

    /// How to render the chart, and which hooks are due. Version 0.3 rendered every revision as the first.
    pub(super) fn decide(&self, digest: &str, may_upgrade: bool) -> (Target, DueHooks) {
        let as_before = Target { operation: self.operation, version: 1 };
        match (self.progress, &self.running_hook) {
            (Progress::Deleting, _) => (Target::INSTALL, DueHooks::All),
            (Progress::Begun | Progress::Failed, _) => (as_before, DueHooks::All),
            _ if self.digest != digest && may_upgrade => (Target::FIRST_UPGRADE, DueHooks::All),
            (_, Some(hook)) => {
                (as_before, DueHooks::Started(hook.clean_up.iter().chain([&hook.id]).map(StoredId::id).collect()))
            }
            (_, None) => (as_before, DueHooks::None),
        }
    }

    pub(super) fn has_digest(&self, digest: &str) -> bool {
        self.digest == digest
    }

    /// With other values, a field that was generated then may be given now.
    pub(super) fn generated(&self, digest: &str) -> &[Generated] {
        if self.has_digest(digest) { &self.generated } else { &[] }
    }
}

/// What the live objects say of a chart that has no record.
#[derive(PartialEq, Eq)]
pub(super) enum Installed {
    No,
    AsRendered,
    Differently,
}

/// `manifests` are those of an install, with the live generated values.
pub(super) fn judge(manifests: &[Manifest], lives: &Lives, manager: &str) -> Installed {
    let live = |manifest: &Manifest| lives.get(&manifest.id)?.as_ref();
    let plain = manifests
        .iter()
        .filter(|manifest| manifest.hook.is_none() && matches!(manifest.role(), Role::Whole | Role::CreateOnly));
    let Some(found) = plain.map(|manifest| Some((manifest, live(manifest)?))).collect::<Option<Vec<_>>>() else {
        return Installed::No;
    };
    // What outlasts a deletion says nothing.
    let has_only_leftovers =
        found.iter().all(|(manifest, live)| holds_data(&manifest.id.kind) || keep_mark(&live.body).is_some());
    let is_install_hook = |manifest: &&Manifest| {
        runs_to_completion(&manifest.id)
            && manifest.hook.as_ref().is_some_and(|hook| hook.has_event(HookEvent::Install))
    };
    if has_only_leftovers
        || manifests.iter().filter(is_install_hook).filter_map(live).any(|hook| has_failed(&hook.body))
    {
        Installed::No
    } else if found
        .iter()
        .all(|(manifest, live)| manifest.role() != Role::Whole || objects::changes(manifest, live, manager).is_empty())
    {
        Installed::AsRendered
    } else {
        Installed::Differently
    }
}
