//! Reads a release's objects before the first write, to tell which of them it may write.

use std::collections::HashMap;

use futures_util::future::join_all;
use serde_json::Value;

use super::release::Release;
use super::revision::ReleaseName;
use crate::client::{Failure, Reason, Request, RetryPolicy};
use crate::cluster::{Cluster, Read};
use crate::error::Problem;
use crate::id::ObjectId;
use crate::json::Json;
use crate::manifest::hooks::HOOK;
use crate::manifest::{Manifest, Role};
use crate::ownership::marks::{HELM_MANAGER, MADE_BY, PART_OF};
use crate::ownership::{OurManager, other_applier};
use crate::ssa::adoption::{Adoption, BEFORE_FIRST_APPLY};
use crate::ssa::normalize::build_body;
use crate::ssa::{ApplyConfig, FieldPath, Live, merge};

/// The objects that were asked for. None is one that does not exist.
pub(super) type Lives = HashMap<ObjectId, Option<Live>>;

/// Adds those of these objects that are not known yet. Without a version, the server's preferred one is read.
///
/// This run may be what brings a conversion webhook or an aggregated API back. So an object behind one that is down
/// stays unknown, and that failure is returned for a caller that must know.
pub(super) async fn read<'m>(
    cluster: &Cluster,
    lives: &mut Lives,
    wanted: impl IntoIterator<Item = (&'m ObjectId, Option<&'m str>)>,
    metadata_only: bool,
) -> Result<Option<Failure>, Failure> {
    let wanted: HashMap<_, _> =
        wanted.into_iter().filter(|(id, _)| !lives.contains_key(id) && !id.name.ends_with('*')).collect();
    let reads: Vec<_> = wanted.iter().map(|(id, version)| read_one(cluster, id, *version, metadata_only)).collect();
    let (answers, mut unread) = (join_all(reads).await, None);
    for (&id, answer) in wanted.keys().zip(answers) {
        match answer {
            Err(failure) if matches!(failure.reason, Reason::Backend(_)) => unread = Some(failure),
            answer => _ = lives.insert(id.clone(), answer?),
        }
    }
    Ok(unread)
}

pub(super) fn with_version(manifest: &Manifest) -> (&ObjectId, Option<&str>) {
    (&manifest.id, Some(&manifest.version))
}

async fn read_one(
    cluster: &Cluster,
    id: &ObjectId,
    version: Option<&str>,
    metadata_only: bool,
) -> Result<Option<Live>, Failure> {
    let attempt = || async {
        let mapper = cluster.mapper();
        let exact = if let Some(version) = version { mapper.lookup(&id.kind, version).await? } else { None };
        let resource = if exact.is_some() { exact } else { mapper.preferred(&id.kind).await? };
        let Some(resource) = resource else { return Ok(None) };
        let request = Request::get(resource.object_path(&resource.scoped(id))).without_warnings();
        match cluster.send(if metadata_only { request.metadata_only() } else { request }).await {
            Err(failure) if failure.reason == Reason::NotFound => Ok(None),
            reply => Ok(Some(reply?.live()?).filter(|live| !live.is_terminating())),
        }
    };
    let briefly = |failure: Failure| match failure.reason {
        Reason::NotServed => failure.retried(RetryPolicy::Briefly),
        _ => failure.without_retry(),
    };
    match Read::of(cluster.retrying(id, || async { attempt().await.map_err(briefly) }).await) {
        Ok(Read::Denied(failure)) => {
            Err(failure.remedy("print the account's roles again with 'bootapply rbac', and apply them"))
        }
        read => read?.allowed(),
    }
}

/// The fields that applying the manifest would change or remove, apart from the removal of labels and annotations.
pub(super) fn changes(manifest: &Manifest, live: &Live, manager: &str) -> Vec<FieldPath> {
    let id = manifest.id.kind.named(live.body.namespace(), live.name());
    let body = build_body(manifest, &id, true, None).map_or_else(|_| manifest.body(), |(body, _)| body);
    let config = ApplyConfig { id: &id, body: &body, schema: None, manager };
    let mut changed = merge::changed_fields(config, live, &Adoption::of(live, config, &[]));
    changed.retain(|path| path.top() != "metadata" || path.get(&body).is_some());
    changed
}

/// Who a run is, for the question of whose an object is.
pub(super) struct Claimant<'a> {
    pub us: OurManager<'a>,
    /// The releases of the input.
    pub releases: &'a [ReleaseName],
    /// The run's set, if the input has all of its stages. Its other releases have then been renamed or removed.
    pub whole_set: Option<&'a str>,
}

impl Claimant<'_> {
    fn adopts(&self, live: &Live) -> bool {
        let is_named = |manager: &str| self.us.adopt_from.iter().any(|name| name == manager);
        live.main_entries().any(|entry| is_named(&entry.manager))
            || is_named(HELM_MANAGER) && ReleaseName::on(&live.body).is_some()
    }

    fn has_left(&self, other: &ReleaseName, live: &Live) -> bool {
        self.whole_set.is_some() && live.label(PART_OF) == self.whole_set && !self.releases.contains(other)
    }

    /// Why a release of the input may not take an object that exists. The plan refuses two manifests that differ.
    pub(super) fn refusal(&self, manifest: &Manifest, live: &Live) -> Option<Problem> {
        let helm = [HELM_MANAGER.to_owned()];
        let creator = live.main_entries().map(|entry| entry.manager.as_str()).find(|&name| name != BEFORE_FIRST_APPLY);
        let is_helms_hook = creator == Some(HELM_MANAGER) && live.annotation(HOOK).is_some();
        let with_helm = OurManager { adopt_from: &helm, manifest: &live.body, ..self.us };
        let (cause, manager) = match (ReleaseName::on(&live.body), other_applier(live, &with_helm)) {
            _ if manifest.role() != Role::Whole || self.adopts(live) => return None,
            (_, Some(tool)) => (tool.to_string(), "MANAGER"),
            (Some(other), _) if self.releases.contains(&other) || self.has_left(&other, live) => return None,
            (Some(other), _) => (format!("it belongs to {other}"), HELM_MANAGER),
            _ if self.us.has_written(live) || is_helms_hook => return None,
            _ => (format!("it exists, and was made by {}", creator?), creator?),
        };
        let problem = Problem::new(format!("conflict: {cause}, so the chart may not take it"));
        let remedy = format!("delete or rename one of the two, or take the object over with --adopt-from {manager}");
        Some(problem.remedy(remedy).at(&manifest.source).about(&manifest.id))
    }

    /// Whether an object of `crds/` that exists is this release's to update. `was_installed` says that an earlier
    /// version of bootapply, which left no mark, has installed the chart with it.
    fn owns_crd(&self, name: &ReleaseName, live: &Live, was_installed: bool) -> bool {
        let is_ours =
            self.us.has_written(live) && live.annotation(MADE_BY).is_none_or(|creator| creator == self.us.name);
        self.adopts(live)
            || ReleaseName::on(&live.body)
                .map_or(was_installed && is_ours, |own| own == *name || self.has_left(&own, live))
    }

    /// Divides `crds/` into what the release writes and what it leaves alone. Only whole objects are compared.
    pub(super) fn divide_crds(
        &self,
        release: &mut Release,
        crds: &[Manifest],
        lives: &Lives,
        was_installed: impl Fn(&ObjectId) -> bool,
    ) {
        (release.crds, release.others_crds) = (Vec::new(), Vec::new());
        for crd in crds {
            let live = lives.get(&crd.id).and_then(Option::as_ref);
            let Some(live) = live.filter(|live| !self.owns_crd(&release.name, live, was_installed(&crd.id))) else {
                release.crds.push(crd.clone());
                continue;
            };
            release.others_crds.push(crd.id.clone());
            let is_whole = live.body["kind"] == crd.id.kind.kind.as_str();
            if is_whole
                && changes(crd, live, "")
                    .iter()
                    .any(|path| path.get(&live.body).unwrap_or(&Value::Null) != &Value::Null || path.top() == "spec")
            {
                let cause = format!(
                    "{} differs from the chart's copy, and is left as it is, since {} did not install it",
                    crd.id, release.name
                );
                let manager = live.main_entries().next().map_or("MANAGER", |entry| &entry.manager);
                release.warnings.push(
                    Problem::new(cause).remedy(format!("to replace it, pass --adopt-from {manager}")).at(&crd.source),
                );
            }
        }
    }
}
