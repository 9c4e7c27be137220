//! Finds the members of a set in the cluster.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::json;

use super::contents::find_in_list;
use super::member::{Claim, Member, has_entry};
use super::record::Record;
use super::set::ApplySet;
use crate::client::{self, Failure, Resource, Selection};
use crate::cluster::Cluster;
use crate::error::Problem;
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::is_built_in;
use crate::ownership::marks::PART_OF;
use crate::ssa::Live;

#[derive(Default)]
pub(super) struct Members {
    pub found: Vec<Member>,
    /// Kinds that are not served and are not known to be gone, so that they may have members.
    pub unseen: BTreeSet<GroupKind>,
}

impl Members {
    /// Why the parent must stay although every member that was found has gone.
    pub(super) fn doubt(&self) -> Option<Problem> {
        let kind = self.unseen.first()?;
        Some(Problem::new(format!("the set may have members of the kind {kind}, which is not served now")))
    }
}

/// The parent as an object to delete.
pub(super) fn parent(set: &ApplySet, record: &Record) -> Member {
    let live = json!({ "metadata": { "name": set.parent.name, "namespace": set.parent.namespace, "uid": record.uid } });
    let live = Live { meta: Default::default(), managers: Vec::new(), body: live };
    Member::new(Arc::new(set.resource.clone()), live, &record.claimant(""))
}

/// A member needs both the set's label and an entry of a manager that has applied the set, because controllers
/// copy labels, as from a Service to its Endpoints.
pub(super) async fn find(
    cluster: &Cluster,
    set: &ApplySet,
    record: &Record,
    manager: &str,
) -> Result<Members, Failure> {
    let lister = Lister { cluster, set, record, manager };
    let lists: Vec<_> = record.extent.kinds.iter().map(|kind| lister.of_kind(kind)).collect();
    let mut members = Members::default();
    let mut unserved = BTreeSet::new();
    for (kind, found) in record.extent.kinds.iter().zip(try_join_all(lists).await?) {
        match found {
            Some(found) => members.found.extend(found),
            None if is_group_unseen(cluster, kind).await? => drop(members.unseen.insert(kind.clone())),
            None if is_built_in(&kind.group) => {}
            None => drop(unserved.insert(kind.clone())),
        }
    }
    if !unserved.is_empty()
        && let Ok(defined) = defined_kinds(cluster, &unserved).await
    {
        unserved.retain(|kind| defined.contains(kind));
    }
    members.unseen.extend(unserved);
    Ok(members)
}

/// The identities of a set's members.
pub(crate) async fn member_ids(
    cluster: &Cluster,
    set: &ApplySet,
    record: &Record,
    manager: &str,
) -> Result<Vec<ObjectId>, Failure> {
    Ok(find(cluster, set, record, manager).await?.found.into_iter().map(|member| member.id).collect())
}

/// Whether the server lists the kind's group, but does not say what the group holds.
pub(super) async fn is_group_unseen(cluster: &Cluster, kind: &GroupKind) -> Result<bool, Failure> {
    let attempt = || async { cluster.mapper().is_unseen(&kind.group).await.map_err(Failure::without_retry) };
    cluster.retrying(kind, attempt).await
}

struct Lister<'a> {
    cluster: &'a Cluster,
    set: &'a ApplySet,
    record: &'a Record,
    manager: &'a str,
}

impl Lister<'_> {
    /// None when the kind is not served.
    async fn of_kind(&self, kind: &GroupKind) -> Result<Option<Vec<Member>>, Failure> {
        let explain =
            |failure: Failure| Failure { message: format!("{kind} cannot be listed: {}", failure.message), ..failure };
        let preferred = || async { self.cluster.mapper().preferred(kind).await.map_err(Failure::without_retry) };
        let Some(resource) = self.cluster.retrying(kind, preferred).await.map_err(explain)? else { return Ok(None) };
        self.everywhere(&resource).await.map(Some).map_err(explain)
    }

    async fn everywhere(&self, resource: &Arc<Resource>) -> Result<Vec<Member>, Failure> {
        let namespaces = &self.record.extent.namespaces;
        if !resource.namespaced {
            return self.retrying(resource, None).await;
        }
        if namespaces.len() > Selection::FEW_NAMESPACES
            && let Ok(members) = self.list(resource, None).await
        {
            return Ok(members);
        }
        let lists: Vec<_> = namespaces.iter().map(|namespace| self.retrying(resource, Some(namespace))).collect();
        Ok(try_join_all(lists).await?.into_iter().flatten().collect())
    }

    async fn retrying(&self, resource: &Arc<Resource>, namespace: Option<&str>) -> Result<Vec<Member>, Failure> {
        self.cluster.retrying(&resource.plural, || self.list(resource, namespace)).await
    }

    async fn list(&self, resource: &Arc<Resource>, namespace: Option<&str>) -> Result<Vec<Member>, Failure> {
        let selection = Selection { labels: format!("{PART_OF}={}", self.set.id), ..Selection::of(namespace) };
        let mut members = Vec::new();
        let listed = self
            .cluster
            .list(resource, &selection, |live| {
                members.extend(client::live(live).map(|live| self.member(resource, live)).transpose())
            })
            .await;
        listed.map_err(Failure::without_retry)?;
        members.into_iter().collect()
    }

    fn member(&self, resource: &Arc<Resource>, live: Live) -> Option<Member> {
        if live.body.namespace().is_some_and(|namespace| !self.record.extent.namespaces.contains(namespace)) {
            return None;
        }
        let claim = if has_entry(&live, self.manager) {
            Claim::Entry
        } else {
            Claim::OtherManager(self.record.managers.iter().find(|other| has_entry(&live, other))?.clone())
        };
        Some(Member { claim, ..Member::new(resource.clone(), live, &self.record.claimant(self.manager)) })
    }
}

/// Those of `kinds` that have a CRD. Discovery lacks the kinds of a restarted server, and those with no served version.
pub(super) async fn defined_kinds(
    cluster: &Cluster,
    kinds: &BTreeSet<GroupKind>,
) -> Result<HashSet<GroupKind>, Failure> {
    let crds = Resource::of::<CustomResourceDefinition>();
    let is_in_groups =
        |name: &str| name.split_once('.').is_some_and(|(_, group)| kinds.iter().any(|kind| kind.group == group));
    // Only the CRDs of these groups are read whole, because schemas are large.
    let mut candidates = Vec::new();
    let collect = |crd: &Live| {
        candidates.extend(is_in_groups(crd.name()).then(|| crds.id_of(&crd.body)));
        None::<()>
    };
    find_in_list(cluster, &crds, None, collect).await?;
    let mut defined = HashSet::new();
    for id in &candidates {
        if let Some(crd) = cluster.retrying(id, || cluster.get(&crds, id)).await? {
            defined.insert(GroupKind::new(crd["spec"]["group"].text(), crd["spec"]["names"]["kind"].text()));
        }
    }
    Ok(defined)
}
