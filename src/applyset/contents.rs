//! Looks into a Namespace or CRD for an object that must not be deleted with it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::locate::Parents;
use super::member::has_entry;
use crate::client::{self, Failure, Page, Reason, Request, Resource, Selection};
use crate::cluster::Cluster;
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::{CRD, NAMESPACE, PROJECT};
use crate::ownership::marks::{PART_OF, SET_ID, keep_mark};
use crate::ownership::object::{CONTROLLER_MANAGER, OurManager, other_applier};
use crate::ssa::Live;

/// One object's metadata can hold 256 KiB of annotations. Small pages of few lists bound the memory.
const PAGE_SIZE: usize = 32;
const LISTS_AT_ONCE: usize = 4;
const CONTAINERS_AT_ONCE: usize = 4;
/// Helm's release records outlive a takeover by bootapply, and are worthless without their objects.
const HELM_RECORD_PREFIX: &str = "sh.helm.release.";

/// An object whose deletion deletes others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Container {
    /// A Namespace or an OpenShift Project.
    Namespace(String),
    /// A CRD, by the kind that it defines.
    Definition(GroupKind),
}

impl Container {
    pub(crate) fn of(id: &ObjectId, object: &Value) -> Option<Self> {
        let spec = &object["spec"];
        match id.kind.pair() {
            NAMESPACE | PROJECT => Some(Self::Namespace(id.name.clone())),
            CRD => Some(Self::Definition(GroupKind::new(spec["group"].text(), spec["names"]["kind"].text()))),
            _ => None,
        }
    }

    /// The containers that an object is in.
    pub(crate) fn around(id: &ObjectId) -> impl Iterator<Item = Self> {
        id.namespace.clone().map(Self::Namespace).into_iter().chain([Self::Definition(id.kind.clone())])
    }
}

/// Why an object in a container must stay.
enum Hold {
    /// A clause about the object.
    Because(String),
    /// The object is a member of the set with this id.
    MemberOf(String),
}

pub(crate) struct Search<'a> {
    pub cluster: &'a Cluster,
    pub claimant: OurManager<'a>,
    /// The id of the run's own set.
    pub set_id: Option<&'a str>,
    /// Objects that the caller has judged already.
    pub judged: HashSet<ObjectId>,
}

impl Search<'_> {
    /// For each of these live objects that is a container and must not be deleted, a clause that says why.
    pub(crate) async fn objections(
        &self,
        objects: Vec<(&ObjectId, &Value)>,
    ) -> Result<HashMap<ObjectId, String>, Failure> {
        let searches: Vec<_> = objects.iter().map(|(id, live)| self.objection(id, live)).collect();
        let found: Vec<_> = stream::iter(searches).buffered(CONTAINERS_AT_ONCE).collect().await;
        let mut objections = HashMap::new();
        for ((id, _), objection) in objects.into_iter().zip(found) {
            objections.extend(objection?.map(|objection| (id.clone(), objection)));
        }
        Ok(objections)
    }

    /// A clause that says why `live` must not be deleted, if it is a container that holds an object which must stay,
    /// or that cannot be searched. It fails only when the run cannot go on.
    async fn objection(&self, id: &ObjectId, live: &Value) -> Result<Option<String>, Failure> {
        let found = match Container::of(id, live) {
            None => return Ok(None),
            Some(Container::Namespace(name)) => self.in_namespace(&name).await,
            Some(Container::Definition(kind)) => self.in_definition(kind, live).await,
        };
        match found {
            Ok(None) => Ok(None),
            Ok(Some((held, Hold::Because(reason)))) => Ok(Some(format!("it holds {held}, and {reason}"))),
            Ok(Some((held, Hold::MemberOf(set)))) => {
                let set = Parents::default().find(self.cluster, &set, held.namespace.as_deref()).await;
                Ok(Some(format!("it holds {held}, a member of a set, {set}")))
            }
            Err(failure) if matches!(failure.reason, Reason::Stopped(_) | Reason::Unauthorized) => Err(failure),
            Err(failure) => Ok(Some(format!("what it holds cannot be listed: {}", failure.message))),
        }
    }

    async fn in_namespace(&self, name: &str) -> Result<Option<(ObjectId, Hold)>, Failure> {
        let discover = || async { self.cluster.mapper().namespaced_resources().await.map_err(Failure::without_retry) };
        let resources = self.cluster.retrying("the list of kinds", discover).await?;
        let worth_listing = resources.into_iter().filter(|resource| resource.kind.kind != "Event");
        let lists: Vec<_> = worth_listing.map(|resource| self.in_list(resource, Some(name))).collect();
        let mut lists = stream::iter(lists).buffered(LISTS_AT_ONCE);
        while let Some(found) = lists.next().await {
            if let Some(found) = found? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    async fn in_definition(&self, kind: GroupKind, crd: &Value) -> Result<Option<(ObjectId, Hold)>, Failure> {
        // A CRD whose names were never accepted has no objects, and its plural may be another CRD's.
        if crd["status"]["acceptedNames"]["kind"] != kind.kind.as_str() {
            return Ok(None);
        }
        // The storage version can be listed while the conversion webhook is down.
        let served = crd["spec"]["versions"].items().iter().filter(|version| version["served"] == true);
        let Some(version) = served.max_by_key(|version| version["storage"] == true) else {
            return Err(Failure::new(Reason::Rejected, "it serves no version"));
        };
        let resource = Resource::new(kind, version["name"].text(), crd["spec"]["names"]["plural"].text());
        let hold = |object: &Live| self.hold_on(&resource, object);
        find_in_list(self.cluster, &resource, None, hold).await
    }

    async fn in_list(
        &self,
        resource: Arc<Resource>,
        namespace: Option<&str>,
    ) -> Result<Option<(ObjectId, Hold)>, Failure> {
        match find_in_list(self.cluster, &resource, namespace, |object| self.hold_on(&resource, object)).await {
            // The kind's CRD was deleted after discovery was read.
            Err(failure) if matches!(failure.reason, Reason::NotServed | Reason::NotFound) => Ok(None),
            found => found,
        }
    }

    fn hold_on(&self, resource: &Resource, object: &Live) -> Option<(ObjectId, Hold)> {
        let id = resource.id_of(&object.body);
        if self.judged.contains(&id) || object.is_terminating() || is_controllers_copy(object) {
            return None;
        }
        let is_own_set = |set: &str| Some(set) == self.set_id;
        let hold = if let Some(mark) = keep_mark(&object.body) {
            Hold::Because(format!("that is marked {mark}"))
        } else if object.body.controller().is_some() || object.name().starts_with(HELM_RECORD_PREFIX) {
            // Operators copy labels and annotations to what they make. The owner is judged instead.
            return None;
        } else if object.label(SET_ID).is_some_and(|set| !is_own_set(set)) {
            Hold::Because("that is the parent of another set".to_owned())
        } else if let Some(set) =
            object.label(PART_OF).filter(|set| !is_own_set(set) || has_entry(object, self.claimant.name))
        {
            Hold::MemberOf(set.to_owned())
        } else {
            Hold::Because(other_applier(object, &self.claimant)?.to_string())
        };
        Some((id, hold))
    }
}

/// Endpoints get their Service's labels, and ReplicaSets their Deployment's annotations. A PersistentVolumeClaim
/// never counts as a copy, because it holds data.
fn is_controllers_copy(object: &Live) -> bool {
    let mut managers = object.main_entries().peekable();
    object.kind() != "PersistentVolumeClaim"
        && managers.peek().is_some()
        && managers.all(|entry| entry.manager == CONTROLLER_MANAGER)
}

/// Pages through the metadata of a collection until `pick` returns something. It keeps no page.
pub(super) async fn find_in_list<T>(
    cluster: &Cluster,
    resource: &Resource,
    namespace: Option<&str>,
    mut pick: impl FnMut(&Live) -> Option<T>,
) -> Result<Option<T>, Failure> {
    let selection = Selection::of(namespace);
    let mut next = String::new();
    loop {
        let read_page = || async {
            match cluster
                .send(Request::list(resource, &selection, PAGE_SIZE, &next).metadata_list().without_warnings())
                .await
            {
                Err(failure) if matches!(failure.reason, Reason::NotServed | Reason::Expired) => Ok(Err(failure)),
                reply => reply.map(Ok).map_err(Failure::without_retry),
            }
        };
        // Retrying mends neither an expired continue token nor a kind that is gone.
        let reply = cluster.retrying(&resource.plural, read_page).await??;
        let page = Page::of(&reply)?;
        for item in page.items() {
            if let Some(found) = pick(&client::live(resource.item(item.get().as_bytes())?)?) {
                return Ok(Some(found));
            }
        }
        if page.metadata.next.is_empty() {
            return Ok(None);
        }
        next = page.metadata.next;
    }
}
