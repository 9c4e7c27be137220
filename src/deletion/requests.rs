//! The requests that delete or release one object, with their retries.

use kube::core::params::DeleteParams;
use serde_json::{Value, json};

use super::guard::{Candidate, GuardFacts, OurOwnership, Purpose, reason_to_keep};
use crate::applyset::SetLease;
use crate::client::{Failure, Reason, Reply, Request, Resource, Secrets};
use crate::cluster::{Cluster, Retry};
use crate::id::ObjectId;
use crate::json::Json;
use crate::ownership::OurManager;
use crate::ownership::marks::{DIGEST, MADE_BY, PART_OF};
use crate::report::Outcome;
use crate::ssa::{FieldPath, Live, ManagedFields, Operation};

/// An object that changed this often between our read and our deletion, and was ours each time, is deleted by its UID
/// alone. A controller that keeps writing a status could otherwise outrun us for ever.
const MOST_REREADS: usize = 3;

/// How the server answered a deletion.
pub(super) enum Deleted {
    Gone,
    /// Finalizers or a grace period may still hold the object.
    Terminating,
    WasAbsent,
    /// Another object has the name now.
    Replaced,
}

pub(super) struct Deleter<'a> {
    pub cluster: &'a Cluster,
    /// Each must still be ours when a deletion is sent.
    pub leases: &'a [SetLease],
    pub us: OurManager<'a>,
}

impl Deleter<'_> {
    /// Deletes the object only in a state that the guards have passed.
    pub(super) async fn delete(&self, candidate: &Candidate, in_foreground: bool) -> Result<Deleted, Failure> {
        let Candidate { id, resource, live, .. } = candidate;
        let mut retry = Retry::new(self.cluster.run(), format!("the deletion of {id}"));
        let mut version = live.resource_version().to_owned();
        let (mut may_have_landed, mut rereads) = (false, 0);
        loop {
            let failure = match self.send(candidate, &version, in_foreground).await {
                Ok(deleted) => return Ok(deleted),
                Err(failure) => failure,
            };
            may_have_landed |= failure.is_ambiguous();
            let absent = if may_have_landed { Deleted::Gone } else { Deleted::WasAbsent };
            if failure.reason == Reason::NotFound {
                return Ok(absent);
            }
            if failure.reason == Reason::Outdated {
                let Some(now) = self.cluster.read(resource, id).await?.allowed()? else { return Ok(absent) };
                if now.uid() != live.uid() {
                    return Ok(Deleted::Replaced);
                }
                // Older servers refuse to delete a Namespace twice.
                if now.is_terminating() {
                    return Ok(Deleted::Terminating);
                }
                rereads += 1;
                version = if rereads < MOST_REREADS { now.resource_version() } else { "" }.to_owned();
                self.check_again(candidate, now)?;
            }
            retry.pause(failure.without_retry()).await?;
        }
    }

    fn check_again(&self, before: &Candidate, now: Live) -> Result<(), Failure> {
        let manifest = before.manifest.as_ref().map(|manifest| manifest.body()).unwrap_or_default();
        let mut now = Candidate::new(
            before.resource.clone(),
            now,
            &manifest,
            &OurManager { adopt_from: &before.adopt_from, ..self.us },
        );
        // The guards have passed the object with this owner.
        now.other_owner.take_if(|owner| Some(&*owner) == before.other_owner.as_ref());
        let was_released = before.ownership == OurOwnership::Entry && now.ownership != OurOwnership::Entry;
        let cause = if was_released || now.live.label(PART_OF) != before.live.label(PART_OF) {
            "it was released, or changed sets, since it was read".to_owned()
        } else if let Some(reason) = reason_to_keep(&now, &GuardFacts::new(Purpose::Delete)) {
            format!("it changed since it was read, and now {reason}")
        } else {
            return Ok(());
        };
        Err(Failure::new(Reason::Conflict, cause).remedy("run it again"))
    }

    async fn send(&self, candidate: &Candidate, version: &str, in_foreground: bool) -> Result<Deleted, Failure> {
        for lease in self.leases {
            lease.confirm().await?;
        }
        let Candidate { id, resource, live, .. } = candidate;
        // A deletion in the foreground leaves its object in place until the objects that it owns are gone.
        let params = if in_foreground { DeleteParams::foreground() } else { DeleteParams::background() };
        let request = Request::delete_as(params, resource, id, live.uid(), version);
        let reply = self.cluster.send(request.hiding(Secrets::of(id, [&live.body]))).await?;
        reply.confirms_deletion()?;
        Ok(if says_gone(live, &reply) { Deleted::Gone } else { Deleted::Terminating })
    }
}

/// The server answers with a Status that names the UID only when it has removed the object from storage.
fn says_gone(live: &Live, reply: &Reply) -> bool {
    reply
        .parse::<kube::core::Status>()
        .is_ok_and(|status| status.is_success() && status.details.is_some_and(|details| details.uid == live.uid()))
}

/// Takes our marks, our owner references and the entry of `manager` off an object, and changes no other value. The outcome is `Released`,
/// `Absent`, or `Unchanged` if there was no such entry.
pub(crate) async fn release_one(
    cluster: &Cluster,
    resource: &Resource,
    id: &ObjectId,
    manager: &str,
    dry_run: bool,
) -> Result<Outcome, Failure> {
    let attempt = || async {
        let Some(live) = cluster.get_live(resource, id).await? else { return Ok(Outcome::Absent) };
        let Some(patch) = patch_without(&live, manager) else { return Ok(Outcome::Unchanged) };
        let request = Request::merge_patch(resource, id, &patch, manager).dry_run(dry_run);
        match cluster.send(request.metadata_only().hiding(Secrets::of(id, [&live.body]))).await {
            Err(failure) if failure.reason == Reason::NotFound => return Ok(Outcome::Absent),
            reply => reply?.object()?,
        };
        Ok(Outcome::Released)
    };
    cluster.retrying_transient(format!("the release of {id}"), attempt).await
}

/// The merge patch that removes all traces of `manager`. None if there are none.
fn patch_without(live: &Live, manager: &str) -> Option<Value> {
    let (ours, others): (Vec<_>, Vec<_>) = live.managers.iter().partition(|entry| entry.manager == manager);
    if ours.is_empty() {
        return None;
    }
    // The server ignores an empty list, and takes a list of one empty entry for no entries.
    let remaining = if others.is_empty() { json!([{}]) } else { json!(others) };
    let mut metadata = json!({ "resourceVersion": live.resource_version(), "managedFields": remaining });
    for (map, key) in [("labels", PART_OF), ("annotations", MADE_BY), ("annotations", DIGEST)] {
        let owns = |entry: &&ManagedFields| entry.fields.has(&["metadata", map, key]);
        let another_applies_it = others.iter().any(|entry| entry.operation == Operation::Apply && owns(entry));
        if ours.iter().any(owns) && !another_applies_it {
            metadata[map][key] = Value::Null;
        }
    }
    // Otherwise the garbage collector would still delete the object with the owner that we gave it.
    let (path, references) =
        (FieldPath::of_fields("/metadata/ownerReferences"), live.body["metadata"]["ownerReferences"].items());
    let is_ours_alone = |index| {
        let owns = |entry: &&ManagedFields| entry.fields.at(&path.index(index), &live.body).is_some();
        ours.iter().any(owns) && !others.iter().any(owns)
    };
    let staying: Vec<_> = (0..references.len()).filter(|&at| !is_ours_alone(at)).map(|at| &references[at]).collect();
    if staying.len() < references.len() {
        metadata["ownerReferences"] = json!(staying);
    }
    Some(json!({ "metadata": metadata }))
}
