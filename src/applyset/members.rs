//! Finds the members of a set in the cluster.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use super::{ApplySet, ParentRecord};
use crate::client::{self, Detail, Failure, Resource, Selection};
use crate::cluster::Cluster;
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::is_built_in;
use crate::ownership::OurManager;
use crate::ownership::marks::PART_OF;
use crate::ssa::Live;

pub(crate) struct Members<T> {
    pub found: Vec<T>,
    /// Kinds that are not served and are not known to be gone, so that they may have members.
    pub unseen: BTreeSet<GroupKind>,
}

/// A member needs both the set's label and an entry of a manager that has applied the set, because controllers
/// copy labels, as from a Service to its Endpoints. `keep` gets each member with that manager, which is `manager` if
/// possible, and returns what is needed of it.
pub(crate) async fn find<T>(
    cluster: &Cluster,
    set: &ApplySet,
    record: &ParentRecord,
    manager: &str,
    detail: Detail,
    keep: impl Fn(&Arc<Resource>, Live, &str) -> T,
) -> Result<Members<T>, Failure> {
    let lister = Lister { cluster, set, record, manager, detail, keep };
    let lists: Vec<_> = record.scope.kinds.iter().map(|kind| lister.of_kind(kind)).collect();
    let mut members = Members { found: Vec::new(), unseen: BTreeSet::new() };
    let mut unserved = BTreeSet::new();
    for (kind, found) in record.scope.kinds.iter().zip(try_join_all(lists).await?) {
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
    record: &ParentRecord,
    manager: &str,
) -> Result<Vec<ObjectId>, Failure> {
    Ok(find(cluster, set, record, manager, Detail::Metadata, |resource, live, _| resource.id_of(&live.body))
        .await?
        .found)
}

/// Whether the server lists the kind's group, but does not say what the group holds.
pub(crate) async fn is_group_unseen(cluster: &Cluster, kind: &GroupKind) -> Result<bool, Failure> {
    cluster.retrying_transient(kind, || async { cluster.mapper().is_unseen(&kind.group).await }).await
}

struct Lister<'a, F> {
    cluster: &'a Cluster,
    set: &'a ApplySet,
    record: &'a ParentRecord,
    manager: &'a str,
    detail: Detail,
    keep: F,
}

impl<T, F: Fn(&Arc<Resource>, Live, &str) -> T> Lister<'_, F> {
    /// None when the kind is not served.
    async fn of_kind(&self, kind: &GroupKind) -> Result<Option<Vec<T>>, Failure> {
        let explain =
            |failure: Failure| Failure { message: format!("{kind} cannot be listed: {}", failure.message), ..failure };
        let Some(resource) = self.cluster.look_up(kind).await.map_err(explain)? else { return Ok(None) };
        self.everywhere(&resource).await.map(Some).map_err(explain)
    }

    async fn everywhere(&self, resource: &Arc<Resource>) -> Result<Vec<T>, Failure> {
        let namespaces = &self.record.scope.namespaces;
        let retrying =
            |namespace| self.cluster.retrying_transient(&resource.plural, move || self.list(resource, namespace));
        if !resource.namespaced {
            return retrying(None).await;
        }
        if namespaces.len() > Selection::FEW_NAMESPACES
            && let Ok(members) = self.list(resource, None).await
        {
            return Ok(members);
        }
        let lists: Vec<_> = namespaces.iter().map(|namespace| retrying(Some(namespace))).collect();
        Ok(try_join_all(lists).await?.into_iter().flatten().collect())
    }

    async fn list(&self, resource: &Arc<Resource>, namespace: Option<&str>) -> Result<Vec<T>, Failure> {
        let selection = Selection { labels: format!("{PART_OF}={}", self.set.id), ..Selection::of(namespace) };
        let mut members = Vec::new();
        let each = |live| members.extend(client::live(live).map(|live| self.member(resource, live)).transpose());
        self.cluster.list_as(self.detail, resource, &selection, each).await?;
        members.into_iter().collect()
    }

    fn member(&self, resource: &Arc<Resource>, live: Live) -> Option<T> {
        if live.body.namespace().is_some_and(|namespace| !self.record.scope.namespaces.contains(namespace)) {
            return None;
        }
        let mut managers = [self.manager].into_iter().chain(self.record.managers.iter().map(String::as_str));
        let manager = managers.find(|manager| OurManager::new(manager).has_written(&live))?;
        Some((self.keep)(resource, live, manager))
    }
}

/// Those of `kinds` that have a CRD. Discovery lacks the kinds of a restarted server, and those with no served version.
pub(crate) async fn defined_kinds(
    cluster: &Cluster,
    kinds: &BTreeSet<GroupKind>,
) -> Result<HashSet<GroupKind>, Failure> {
    let crds = Resource::of::<CustomResourceDefinition>();
    let is_in_groups =
        |name: &str| name.split_once('.').is_some_and(|(_, group)| kinds.iter().any(|kind| kind.group == group));
    // Only the CRDs of these groups are read whole, because schemas are large.
    let candidates =
        cluster.pick_from_list(&crds, None, |crd| is_in_groups(crd.name()).then(|| crds.id_of(&crd.body))).await?;
    let mut defined = HashSet::new();
    for id in &candidates {
        if let Some(crd) = cluster.retrying(id, || cluster.get(&crds, id)).await? {
            defined.insert(GroupKind::new(crd["spec"]["group"].text(), crd["spec"]["names"]["kind"].text()));
        }
    }
    Ok(defined)
}
