//! Looks into a Namespace or CRD before it is deleted, since all that it holds goes with it.
//!
//! The search reads only metadata. It ends with an object that must stay, or else with the objects that will go
//! although nothing accounts for them. Whatever keeps the search from seeing every object keeps the Namespace or CRD.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::guard::{Candidate, Classified, KeepReason, NamespaceOrCrd, OurOwnership, is_in_every_namespace};
use super::order::has_controllers_finalizer;
use crate::applyset::Parents;
use crate::client::{Failure, Reason, Resource, RetryPolicy};
use crate::cluster::Cluster;
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::{CRD, SECRET};
use crate::ownership::marks::{PART_OF, SET_ID, is_record, keep_mark};
use crate::ownership::{CONTROLLER_MANAGER, OurManager, is_applied_by_kubectl, other_applier};
use crate::ssa::Live;

const LISTS_AT_ONCE: usize = 4;
const SEARCHES_AT_ONCE: usize = 4;
/// How many of the objects that go with a Namespace or CRD are named.
const MOST_NAMED: usize = 5;

/// An object in a Namespace or CRD that the run itself does not deal with.
enum ContainedObject {
    /// With a clause that says why it must stay.
    Protected(ObjectId, String),
    /// It is a member of the set with this id.
    Member(ObjectId, String),
    Unaccounted(ObjectId),
    /// The same, with a controller's finalizer.
    Finalized(Box<Candidate>),
}

impl ContainedObject {
    fn id(&self) -> &ObjectId {
        match self {
            Self::Protected(id, _) | Self::Member(id, _) | Self::Unaccounted(id) => id,
            Self::Finalized(candidate) => &candidate.id,
        }
    }
}

/// What goes with a Namespace or CRD.
pub(super) struct CascadedObjects {
    /// A clause that names the objects.
    pub clause: String,
    /// Those that must go while their controller still runs.
    pub finalized: Vec<Candidate>,
}

/// Keeps each Namespace and CRD that holds an object which must stay. For each of the others that takes objects along,
/// it returns those. `set_ids` are the run's own sets. It fails only when the run cannot go on.
pub(super) async fn search(
    cluster: &Cluster,
    us: OurManager<'_>,
    set_ids: &[String],
    classified: &mut Classified,
) -> Result<HashMap<ObjectId, CascadedObjects>, Failure> {
    let exists = |candidate: &&Candidate| !candidate.live.uid().is_empty();
    let holders: Vec<_> = classified
        .to_delete
        .iter()
        .filter(exists)
        .filter(|candidate| candidate.as_namespace_or_crd().is_some())
        .collect();
    let mut cascaded = HashMap::new();
    if holders.is_empty() {
        return Ok(cascaded);
    }
    let staying = classified.to_keep.iter().chain(&classified.to_release).map(|(candidate, _)| candidate);
    let judged = classified.to_delete.iter().chain(staying).map(|candidate| &candidate.id).collect();
    let search = Search { cluster, us, set_ids, judged };
    let searches: Vec<_> = holders.iter().map(|holder| search.contents(holder)).collect();
    let found: Vec<_> = stream::iter(searches).buffered(SEARCHES_AT_ONCE).collect().await;

    for (holder, contents) in holders.into_iter().zip(found) {
        let reason = match contents {
            Err(failure) if matches!(failure.reason, Reason::Stopped(_) | Reason::Unauthorized) => return Err(failure),
            Err(failure) => KeepReason::Unreadable(format!("what it holds cannot be listed: {}", failure.message)),
            Ok(held) => match held
                .iter()
                .find(|held| matches!(held, ContainedObject::Protected(..) | ContainedObject::Member(..)))
            {
                Some(ContainedObject::Protected(id, reason)) => {
                    KeepReason::Holds(format!("it holds {id}, and {reason}"))
                }
                Some(ContainedObject::Member(id, set)) => {
                    let set = Parents::default().find(cluster, set, id.namespace.as_deref()).await;
                    KeepReason::Holds(format!("it holds {id}, a member of a set, {set}"))
                }
                _ => {
                    if holder.id.is(CRD) {
                        // A kept object of an unknown owner does not count as needing its CRD otherwise.
                        let kept = classified.to_keep.iter().map(|(own, _)| &own.id);
                        let kept = kept
                            .filter(|id| holder.as_namespace_or_crd() == Some(NamespaceOrCrd::Crd(id.kind.clone())));
                        let others = held.iter().map(ContainedObject::id).chain(kept).cloned().collect();
                        classified.facts.other_resources.insert(holder.id.clone(), others);
                    }
                    cascaded.extend(cascaded_of(held).map(|cascaded| (holder.id.clone(), cascaded)));
                    continue;
                }
            },
        };
        classified.facts.found_by_reading.insert(holder.id.clone(), reason);
    }
    classified.ask_guards();
    Ok(cascaded)
}

fn cascaded_of(held: Vec<ContainedObject>) -> Option<CascadedObjects> {
    let named: Vec<_> = held.iter().take(MOST_NAMED).map(|held| held.id().to_string()).collect();
    let clause = match held.len() - named.len() {
        _ if held.is_empty() => return None,
        0 => format!("along with {}", named.join(", ")),
        more => format!("along with {} and {more} more", named.join(", ")),
    };
    let finalized = |held| if let ContainedObject::Finalized(candidate) = held { Some(*candidate) } else { None };
    Some(CascadedObjects { clause, finalized: held.into_iter().filter_map(finalized).collect() })
}

struct Search<'a> {
    cluster: &'a Cluster,
    us: OurManager<'a>,
    set_ids: &'a [String],
    /// The candidates, which the guards have judged already.
    judged: HashSet<&'a ObjectId>,
}

impl Search<'_> {
    async fn contents(&self, holder: &Candidate) -> Result<Vec<ContainedObject>, Failure> {
        match holder.as_namespace_or_crd() {
            None => Ok(Vec::new()),
            Some(NamespaceOrCrd::Namespace(name)) => self.in_namespace(&name).await,
            Some(NamespaceOrCrd::Crd(kind)) => self.of_crd(kind, &holder.live.body).await,
        }
    }

    async fn in_namespace(&self, name: &str) -> Result<Vec<ContainedObject>, Failure> {
        // A CRD that was deleted a moment ago is still in the list of groups.
        let discover = || async { self.cluster.mapper().namespaced_resources().await.map_err(briefly_if_not_served) };
        let resources = self.cluster.retrying("the list of kinds", discover).await?;
        let worth_listing = resources.into_iter().filter(|resource| resource.kind.kind != "Event");
        let lists: Vec<_> = worth_listing.map(|resource| self.of_kind(resource, name)).collect();
        stream::iter(lists).buffered(LISTS_AT_ONCE).try_concat().await
    }

    async fn of_kind(&self, resource: Arc<Resource>, namespace: &str) -> Result<Vec<ContainedObject>, Failure> {
        let attempt = || async {
            match self.list(&resource, Some(namespace)).await {
                // A kind has no objects only if discovery agrees that its CRD is gone.
                Err(failure) if matches!(failure.reason, Reason::NotServed | Reason::NotFound) => {
                    let is_gone = self.cluster.mapper().is_gone(&resource).await?;
                    if is_gone { Ok(Vec::new()) } else { Err(failure.retried(RetryPolicy::Briefly)) }
                }
                listed => listed.map_err(|failure| failure.retried(RetryPolicy::Never)),
            }
        };
        self.cluster.retrying(&resource.plural, attempt).await
    }

    async fn of_crd(&self, kind: GroupKind, crd: &Value) -> Result<Vec<ContainedObject>, Failure> {
        // A CRD whose names were never accepted has no objects, and its plural may be another CRD's.
        if crd["status"]["acceptedNames"]["kind"] != kind.kind.as_str() {
            return Ok(Vec::new());
        }
        // The storage version can be listed while the conversion webhook is down.
        let served = crd["spec"]["versions"].items().iter().filter(|version| version["served"] == true);
        let Some(version) = served.max_by_key(|version| version["storage"] == true) else {
            return Err(Failure::new(Reason::Rejected, "it serves no version"));
        };
        let resource = Resource::new(kind, version["name"].text(), crd["spec"]["names"]["plural"].text());
        self.list(&resource, None).await
    }

    async fn list(&self, resource: &Resource, namespace: Option<&str>) -> Result<Vec<ContainedObject>, Failure> {
        self.cluster.pick_from_list(resource, namespace, |object| self.judge(resource, object)).await
    }

    fn judge(&self, resource: &Resource, object: &Live) -> Option<ContainedObject> {
        let id = resource.id_of(&object.body);
        if self.judged.contains(&id) || object.is_terminating() || is_controllers_copy(object) {
            return None;
        }
        if let Some(mark) = keep_mark(&object.body) {
            return Some(ContainedObject::Protected(id, format!("that is marked {mark}")));
        }
        // Operators copy labels and annotations to what they make. The owner is judged instead.
        if object.body.controller().is_some() {
            return None;
        }
        if id.is(SECRET) && is_record(&id.name) {
            return (!self.us.has_written(object)).then_some(ContainedObject::Unaccounted(id));
        }
        let is_own_set = |set: &str| self.set_ids.iter().any(|own| own == set);
        match (object.label(SET_ID), object.label(PART_OF)) {
            (Some(set), _) if is_own_set(set) => None,
            (Some(_), _) => Some(ContainedObject::Protected(id, "that is the parent of another set".to_owned())),
            (_, Some(set)) if !is_own_set(set) || self.us.has_written(object) => {
                Some(ContainedObject::Member(id, set.to_owned()))
            }
            _ => match other_applier(object, &self.us) {
                Some(tool) => Some(ContainedObject::Protected(id, tool.to_string())),
                None if is_in_every_namespace(&id) => None,
                None if is_applied_by_kubectl(object) => {
                    Some(ContainedObject::Protected(id, "that is managed by kubectl apply".to_owned()))
                }
                None if has_controllers_finalizer(&id, object) => {
                    let mut candidate = Candidate::new(resource.clone().into(), object.clone(), &Value::Null, &self.us);
                    // It goes in any case, so no later change to it matters.
                    (candidate.ownership, candidate.live.meta.resource_version) = (OurOwnership::Contents, None);
                    Some(ContainedObject::Finalized(candidate.into()))
                }
                None => Some(ContainedObject::Unaccounted(id)),
            },
        }
    }
}

fn briefly_if_not_served(failure: Failure) -> Failure {
    if failure.reason == Reason::NotServed { failure.retried(RetryPolicy::Briefly) } else { failure.without_retry() }
}

/// Endpoints get their Service's labels, and ReplicaSets their Deployment's annotations. A PersistentVolumeClaim
/// never counts as a copy, because it holds data.
fn is_controllers_copy(object: &Live) -> bool {
    let mut managers = object.main_entries().peekable();
    object.kind() != "PersistentVolumeClaim"
        && managers.peek().is_some()
        && managers.all(|entry| entry.manager == CONTROLLER_MANAGER)
}
