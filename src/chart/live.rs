//! Reads a release's objects, for the decisions that are made before the first write.
//!
//! An object that may not be read is told from one that is absent, since only the second is a reason to write anything.

use futures_util::future::try_join_all;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use super::record::{ReleaseRecord, ReleaseState};
use super::release::Release;
use crate::client::{Failure, Reason, Resource};
use crate::cluster::{Cluster, Read};
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::JOB;
use crate::manifest::Manifest;
use crate::ssa::Live;

pub(super) async fn read_all<'m>(
    cluster: &Cluster,
    release: &Release,
    manifests: impl Iterator<Item = &'m Manifest>,
) -> Result<Vec<Read<Live>>, Failure> {
    let ids: Vec<_> = manifests.map(|manifest| (release.place(&manifest.id), manifest.version.as_str())).collect();
    try_join_all(ids.iter().map(|(id, version)| read(cluster, id, version)).collect::<Vec<_>>()).await
}

async fn read(cluster: &Cluster, id: &ObjectId, version: &str) -> Result<Read<Live>, Failure> {
    let attempt = || async {
        let Some(resource) = cluster.mapper().lookup(&id.kind, version).await? else { return Ok(None) };
        cluster.get_live(&resource, &resource.scoped(id)).await
    };
    match cluster.retrying_transient(id, attempt).await {
        Ok(Some(live)) if !live.body.is_terminating() => Ok(Read::Found(live)),
        Ok(_) => Ok(Read::Absent),
        Err(failure) if failure.reason == Reason::NotServed => Ok(Read::Absent),
        // This run may be what brings a conversion webhook or an aggregated API back.
        Err(failure) if matches!(failure.reason, Reason::Denied | Reason::Backend(_)) => Ok(Read::Denied(failure)),
        Err(failure) => Err(failure),
    }
}

impl ReleaseRecord {
    /// The recorded progress, with what has since become of a hook that was left running.
    pub(crate) async fn progress_now(&self, cluster: &Cluster) -> Result<ReleaseState, Failure> {
        Ok(match self.read_running_hook(cluster).await? {
            None => self.progress,
            Some(hook) if has_failed(&hook.body) => ReleaseState::Failed,
            Some(_) => ReleaseState::Begun,
        })
    }

    /// None if there is none, or it has succeeded. One that has gone, as a Job with a TTL does, counts as that too.
    pub(crate) async fn read_running_hook(&self, cluster: &Cluster) -> Result<Option<Live>, Failure> {
        let Some(hook) = &self.running_hook else { return Ok(None) };
        match read(cluster, &hook.id.id(), "v1").await? {
            Read::Found(live) if !has_succeeded(&live.body) => Ok(Some(live)),
            _ => Ok(None),
        }
    }
}

/// For a Job or a Pod.
pub(crate) fn has_failed(hook: &Value) -> bool {
    let is_true = |condition| hook.condition(condition)["status"] == "True";
    hook["status"]["phase"] == "Failed" || is_true("Failed") || is_true("FailureTarget")
}

fn has_succeeded(hook: &Value) -> bool {
    hook["status"]["phase"] == "Succeeded" || hook.condition("Complete")["status"] == "True"
}

/// `kind` is `Job` or `Pod`.
pub(crate) fn resource_of_hook(kind: &str) -> Resource {
    if kind == JOB.1 { Resource::of::<Job>() } else { Resource::of::<Pod>() }
}
