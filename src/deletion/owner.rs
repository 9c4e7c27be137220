//! Gives objects an owner reference, so that the garbage collector deletes them with their owner.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::contents;
use super::guard::{Candidate, Classified, GuardFacts, KeepReason, OurOwnership, Purpose};
use crate::ApplyOptions;
use crate::applyset::ApplySet;
use crate::client::{Failure, Reason, Resource};
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::id::ObjectId;
use crate::json::Json;
use crate::manifest::{Input, Manifest, Role};
use crate::ownership::OurManager;
use crate::ownership::marks::{PART_OF, keep_mark};
use crate::plan::{Plan, Step};
use crate::resolve::{self, split_reference};
use crate::ssa::Live;

pub(crate) struct Owner {
    reference: Value,
    /// The owner itself, and what must not be deleted with it.
    unowned: HashSet<ObjectId>,
}

impl Owner {
    /// `owner` is `KIND/NAME`. Fails if Kubernetes forbids the reference, or the owner does not appear in time.
    pub(crate) async fn find(
        cluster: &Cluster,
        owner: &str,
        plan: &Plan,
        options: &ApplyOptions,
        set: Option<&ApplySet>,
    ) -> Result<Self, Error> {
        let (kind, name) = split_reference(owner)?;
        let found = cluster.retrying(format!("the owner {owner}"), || find(cluster, kind, name)).await;
        let (id, live) = found.map_err(Failure::into_error)?;
        check_references(plan, &id)?;
        let us = OurManager { adopt_from: &options.adopt_from, ..OurManager::new(&options.field_manager) };
        let mut unowned = kept_from_the_collector(cluster, plan, us, set).await.map_err(Failure::into_error)?;
        unowned.insert(id);
        let reference =
            json!({ "apiVersion": live["apiVersion"], "kind": live["kind"], "name": name, "uid": live.uid() });
        Ok(Self { reference, unowned })
    }

    pub(crate) fn add_to(self, input: &mut Input, plan: &mut Plan) {
        let owned = input.manifests.iter_mut().filter(|manifest| !self.unowned.contains(&plan.id_of(manifest)));
        owned.for_each(|manifest| self.own(manifest));
        let owned = plan.steps.iter_mut().filter(|step| !self.unowned.contains(&step.id));
        owned.for_each(|step| self.own(&mut step.manifest));
        input.owner = Some(self.reference);
    }

    fn own(&self, manifest: &mut Arc<Manifest>) {
        let mut body = manifest.body();
        let mut references = body["metadata"]["ownerReferences"].items().to_vec();
        if references.iter().all(|other| other["uid"] != self.reference["uid"]) {
            references.push(self.reference.clone());
        }
        body.set_metadata("ownerReferences", references.into());
        Arc::make_mut(manifest).set_body(&body);
    }
}

async fn find(cluster: &Cluster, kind: &str, name: &str) -> Result<(ObjectId, Value), Failure> {
    let resource = cluster.mapper().find(kind).await?;
    let id = resource.scoped(&resource.kind.named(Some(cluster.namespace()), name));
    match cluster.get(&resource, &id).await? {
        None => Err(Failure::new(Reason::Missing, format!("the owner {id} does not exist"))
            .remedy("create it first, or check -n")),
        // The garbage collector would delete all that we apply.
        Some(live) if live.is_terminating() => {
            Err(Failure::new(Reason::Rejected, format!("the owner {id} is being deleted")))
        }
        Some(live) => Ok((id, live)),
    }
}

fn check_references(plan: &Plan, owner: &ObjectId) -> Result<(), Error> {
    let is_out_of_reach =
        |step: &&Step| owner.namespace.is_some() && step.id.namespace != owner.namespace && step.role.joins_a_set();
    let refusal =
        Problem::new(format!("{owner} cannot own it: a namespaced owner owns only objects in its own namespace"))
            .remedy("choose a cluster-scoped owner, or apply this object in a run of its own");
    Error::unless_empty(plan.steps.iter().filter(is_out_of_reach).map(|step| step.locate(refusal.clone())).collect())?;

    let Some(step) = plan.steps.iter().find(|step| step.id == *owner && step.manifest.directives.recreate) else {
        return Ok(());
    };
    let problem =
        Problem::new("it may be recreated, which would delete all that it owns").remedy("choose another owner");
    Err(Error::input(step.locate(problem)))
}

/// The objects that must not be deleted with the owner.
async fn kept_from_the_collector(
    cluster: &Cluster,
    plan: &Plan,
    us: OurManager<'_>,
    set: Option<&ApplySet>,
) -> Result<HashSet<ObjectId>, Failure> {
    let (whole, others): (Vec<_>, Vec<_>) = plan.steps.iter().partition(|step| step.role.joins_a_set());
    let reads: Vec<_> = whole.iter().map(|step| candidate(cluster, step, us)).collect();
    let (mut facts, mut candidates) = (GuardFacts::new(Purpose::Owner), Vec::new());
    for (candidate, unreadable) in try_join_all(reads).await? {
        facts.found_by_reading.extend(unreadable.map(|clause| (candidate.id.clone(), KeepReason::Unreadable(clause))));
        candidates.push(candidate);
    }
    facts.has_unread_stages = plan.is_selection;
    // `render --owner` names no set, but the labels of the input's own objects do.
    let set_id = set
        .map(|set| set.id.as_str())
        .or_else(|| candidates.iter().find_map(|candidate| candidate.live.label(PART_OF)));
    let set_ids = Vec::from_iter(set_id.map(str::to_owned));
    let mut classified = Classified::new(candidates, facts);
    contents::search(cluster, us, &set_ids, &mut classified).await?;

    let mut kept: HashSet<_> = others.iter().map(|step| step.id.clone()).collect();
    for (candidate, reason) in classified.to_keep.into_iter().chain(classified.to_release) {
        let Some(manifest) = &candidate.manifest else { continue };
        let is_plain_from_the_manifest =
            matches!(reason, KeepReason::Marked(_)) && keep_mark(&manifest.body()).is_some();
        if !is_plain_from_the_manifest {
            cluster.run().warn(Problem::new(format!("{} gets no owner: {reason}", candidate.id)).at(&manifest.source));
        }
        kept.insert(candidate.id);
    }
    Ok(kept)
}

/// The object as it is, or as it will be created. It comes with a clause if it cannot be read.
async fn candidate(cluster: &Cluster, step: &Step, us: OurManager<'_>) -> Result<(Candidate, Option<String>), Failure> {
    let read = if step.role == Role::Generated { Ok(None) } else { read(cluster, step).await };
    let unreadable = match read {
        Ok(Some((resource, live))) => {
            // Nothing is released here, so our entry makes no difference.
            return Ok((
                Candidate {
                    id: step.id.clone(),
                    ownership: OurOwnership::Nothing,
                    ..Candidate::of_step(step, resource, live, &us)
                },
                None,
            ));
        }
        Ok(None) => None,
        Err(failure) if matches!(failure.reason, Reason::Stopped(_) | Reason::Unauthorized) => return Err(failure),
        Err(failure) => Some(format!("it cannot be read, so it may be someone else's: {}", failure.message)),
    };
    let body = step.manifest.body();
    let planned = Candidate {
        id: step.id.clone(),
        // Its kind may not be served yet, and no request is sent for it.
        resource: Arc::new(Resource::new(step.id.kind.clone(), &step.manifest.version, "")),
        keep_mark: keep_mark(&body),
        live: Live { meta: Default::default(), managers: Vec::new(), body },
        manifest: Some(step.manifest.clone()),
        phase: step.phase.index(),
        ownership: OurOwnership::Nothing,
        other_owner: None,
        adopt_from: Vec::new(),
    };
    Ok((planned, unreadable))
}

async fn read(cluster: &Cluster, step: &Step) -> Result<Option<(Arc<Resource>, Live)>, Failure> {
    let Some(resource) = resolve::served(cluster, step).await? else { return Ok(None) };
    let id = resource.scoped(&step.id);
    Ok(cluster.read(&resource, &id).await?.allowed()?.map(|live| (resource, live)))
}
