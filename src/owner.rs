//! Gives objects an owner reference, so that the garbage collector deletes them with their owner.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::apply::ApplyOptions;
use crate::applyset::{ApplySet, Container, Search};
use crate::client::{Failure, Reason};
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::id::ObjectId;
use crate::json::Json;
use crate::manifest::Input;
use crate::ownership::marks::{PART_OF, keep_mark};
use crate::ownership::object::{Objection, OurManager, objection};
use crate::ownership::predecessors::keeper_of_data;
use crate::plan::{Plan, PlanOptions, Step};
use crate::resolve::{self, split_reference};
use crate::ssa::Live;

/// The same as [`set_owner_for`], for an apply with the default options.
///
/// # Errors
/// As for [`set_owner_for`].
pub async fn set_owner(cluster: &Cluster, input: &mut Input, owner: &str) -> Result<(), Error> {
    set_owner_for(cluster, input, owner, &ApplyOptions::default()).await
}

/// Makes `owner`, written `KIND/NAME` and looked up in the cluster's default namespace, an owner of every object
/// that an apply with these options may delete. That leaves out patches, objects that are marked to be kept or are
/// another tool's, and each Namespace or CRD that holds such an object or another set's member.
///
/// # Errors
/// [`Error::Input`] when Kubernetes forbids the reference: a namespaced owner owns only objects in its
/// own namespace. [`Error::Cluster`] when the owner does not appear within the missing timeout.
pub async fn set_owner_for(
    cluster: &Cluster,
    input: &mut Input,
    owner: &str,
    options: &ApplyOptions,
) -> Result<(), Error> {
    let (kind, name) = split_reference(owner)?;
    let set = options.applyset.as_ref().map(|set| ApplySet::new(&set.name, cluster.namespace())).transpose()?;
    let plan = resolve::plan(cluster, input, &PlanOptions::default()).await?;
    let (id, live) = cluster
        .retrying(format!("the owner {owner}"), || find(cluster, kind, name))
        .await
        .map_err(Failure::into_error)?;
    check_references(&plan, &id)?;

    let claimant = OurManager { adopt_from: &options.adopt_from, ..OurManager::new(&options.field_manager) };
    let spared = spared(cluster, &plan, claimant, set.as_ref()).await.map_err(Failure::into_error)?;
    let reference = json!({ "apiVersion": live["apiVersion"], "kind": live["kind"], "name": name, "uid": live.uid() });
    let spared_as_written: HashSet<_> =
        plan.steps.iter().filter(|step| spared.contains(&step.id)).map(|step| step.manifest.id.clone()).collect();
    // A manifest may lack the namespace that its step has, or name one for a cluster-scoped kind.
    let is_spared = |id: &ObjectId| match &id.namespace {
        Some(_) => spared.contains(id) || spared.contains(&id.kind.named(None, &id.name)),
        None => spared_as_written.contains(id) || spared.contains(&id.kind.named(Some(cluster.namespace()), &id.name)),
    };
    for manifest in &mut input.manifests {
        if manifest.id.kind == id.kind && manifest.id.name == id.name || is_spared(&manifest.id) {
            continue;
        }
        let mut body = manifest.body();
        let mut references = body["metadata"]["ownerReferences"].items().to_vec();
        if references.iter().all(|other| other["uid"] != reference["uid"]) {
            references.push(reference.clone());
        }
        body.set_metadata("ownerReferences", references.into());
        Arc::make_mut(manifest).set_body(&body);
    }
    Ok(())
}

async fn find(cluster: &Cluster, kind: &str, name: &str) -> Result<(ObjectId, Value), Failure> {
    let resource = cluster.mapper().find(kind).await?;
    let id = resource.place(&resource.kind.named(None, name), cluster.namespace());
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
    let is_out_of_reach = |step: &&Step| {
        owner.namespace.is_some() && step.id.namespace != owner.namespace && !step.manifest.directives.patch
    };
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

/// What is known of an object before the apply.
struct Standing {
    /// Only containers are kept whole, because only they are searched.
    container: Option<Value>,
    set_id: Option<String>,
    objection: Option<String>,
}

/// The objects that must not be deleted with the owner, because the garbage collector knows none of our rules.
async fn spared(
    cluster: &Cluster,
    plan: &Plan,
    claimant: OurManager<'_>,
    set: Option<&ApplySet>,
) -> Result<HashSet<ObjectId>, Failure> {
    let reads: Vec<_> = plan.steps.iter().map(|step| standing(cluster, step, claimant)).collect();
    let standings = try_join_all(reads).await?;
    let mut spared = HashSet::new();
    let mut occupied = HashSet::new();
    for (step, standing) in plan.steps.iter().zip(&standings) {
        if step.manifest.directives.patch || standing.objection.is_some() {
            spared.insert(step.id.clone());
        }
        if standing.objection.is_some() {
            occupied.extend(Container::around(&step.id));
        }
    }
    let mut to_search = Vec::new();
    for (step, standing) in plan.steps.iter().zip(&standings).filter(|(_, standing)| standing.objection.is_none()) {
        match Container::of(&step.id, &step.manifest.body()) {
            Some(container) if occupied.contains(&container) => drop(spared.insert(step.id.clone())),
            _ => to_search.extend(standing.container.as_ref().map(|live| (&step.id, live))),
        }
    }
    // `render --owner` names no set, but the labels of the input's own objects do.
    let set_id =
        set.map(|set| set.id.as_str()).or_else(|| standings.iter().find_map(|standing| standing.set_id.as_deref()));
    let judged = plan.steps.iter().filter(|step| !step.manifest.directives.patch).map(|step| step.id.clone()).collect();
    for (id, objection) in (Search { cluster, claimant, set_id, judged }).objections(to_search).await? {
        cluster.run().warn(Problem::new(format!("{id} gets no owner: {objection}")));
        spared.insert(id);
    }
    Ok(spared)
}

async fn standing(cluster: &Cluster, step: &Step, claimant: OurManager<'_>) -> Result<Standing, Failure> {
    let mut standing = Standing { container: None, set_id: None, objection: None };
    if step.manifest.directives.patch {
        return Ok(standing);
    }
    let read = if step.manifest.directives.generated { Ok(None) } else { read(cluster, step).await };
    let body = step.manifest.body();
    standing.objection = keep_mark(&body);
    let unexpected = match read {
        Ok(None) => None,
        Err(failure) if matches!(failure.reason, Reason::Stopped(_) | Reason::Unauthorized) => return Err(failure),
        Err(failure) => Some(format!("it cannot be read, so it may be someone else's: {}", failure.message)),
        Ok(Some(live)) => {
            standing.set_id = live.label(PART_OF).map(str::to_owned);
            let unexpected = match objection(&live, &claimant) {
                Some(Objection::Marked(mark)) if standing.objection.as_ref() == Some(&mark) => None,
                Some(objection) => Some(objection.to_string()),
                None => keeper_of_data(&step.id, &live, &body, &claimant)
                    .map(|_| "it holds data that the manifest does not".to_owned()),
            };
            standing.container = Container::of(&step.id, &live.body).map(|_| live.body);
            unexpected
        }
    };
    if let Some(reason) = unexpected {
        cluster.run().warn(Problem::new(format!("{} gets no owner: {reason}", step.id)).at(&step.manifest.source));
        standing.objection = Some(reason);
    }
    Ok(standing)
}

async fn read(cluster: &Cluster, step: &Step) -> Result<Option<Live>, Failure> {
    let Some(resource) = resolve::served(cluster, step).await? else { return Ok(None) };
    let id = resource.place(&step.id, cluster.namespace());
    cluster.retrying(&id, || async { cluster.get_live(&resource, &id).await.map_err(Failure::without_retry) }).await
}
