//! Replaces an object whose immutable field has changed, such as a Deployment's selector.
//!
//! The server has refused the update by now. `keep_admitted_values` first rules out that the field differs only
//! because a webhook rewrote it. `prepare` then makes sure that the object may be deleted and that its replacement would
//! be accepted, so that it is never lost to a creation that was bound to fail. After `delete`, the loop in `mod.rs`
//! reads until the object is gone, and applies the [`Replacement`] as for any new object. That is the manifest, with the
//! live values of the fields that we had left to others, and `return_carried_fields` makes those theirs again.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::{apps::v1::ReplicaSet, batch::v1::Job, core::v1::Pod};
use serde_json::Value;

use super::api::{ObjectApi, Verb, WriteRequest};
use super::desired::Desired;
use super::patch;
use super::write::{Change, Effect, ObjectWrite, Observed, Sent};
use crate::apply::options::RunMode;
use crate::client::{Detail, Failure, Reason, Resource, RetryPolicy, Selection};
use crate::deletion::guard::{Candidate, GuardFacts, KeepReason, Purpose, reason_to_keep};
use crate::error::{Problem, listed};
use crate::json::Json;
use crate::kinds::{CONFIG_MAP, DATA_MAPS, JOB, POD, SECRET, SERVICE, holds_data, is_built_in};
use crate::manifest::directives::{DIGEST, MADE_BY};
use crate::ownership::CONTROLLER_MANAGER;
use crate::ssa::{FieldPath, FieldSet, Live, ManagedFields, merge};

/// Takes over the live values of the fields that a webhook rewrote when the object was created. Without this, such an
/// object would fail, or be recreated, on every run. Returns whether there are any.
pub(super) async fn keep_admitted_values(write: &mut ObjectWrite<'_, impl ObjectApi>) -> Result<bool, Failure> {
    let (desired, live) = (write.desired.clone(), write.live()?);
    if desired.role.is_patch() {
        return Ok(false);
    }
    let admitted = match live.annotation(DIGEST) {
        Some(digest) if desired.body.annotation(DIGEST) == Some(digest) => Some(live.body.clone()),
        _ => dry_run_create_renamed(write, &desired, &live).await?,
    };
    let Some(admitted) = admitted else { return Ok(false) };
    write.state.body_before_webhook_values = Some(desired.body.clone());
    take_admitted(&mut write.desired_mut().body, &live.body, &admitted, &desired.adoption(&live).ours);
    Ok(write.desired.body != desired.body)
}

/// What the server would make of the manifest now. Under the object's own name, it would only refuse.
async fn dry_run_create_renamed(
    write: &mut ObjectWrite<'_, impl ObjectApi>,
    desired: &Desired,
    live: &Live,
) -> Result<Option<Value>, Failure> {
    const LONGEST_STEM: usize = 40;
    if write.settings.mode == RunMode::ReadOnlyDiff {
        return Ok(None);
    }
    let mut renamed = without_held_addresses(desired, live);
    let stem: String = desired.id.name.chars().take(LONGEST_STEM).collect();
    let name = format!("{stem}{:010}", fastrand::u32(..));
    renamed.set_metadata("name", name.as_str().into());
    match write.api.send(desired, WriteRequest::new(Verb::Create, &renamed).probe()).await {
        // The server may have copied the name, as into a Job's labels.
        Ok(answer) => Ok(serde_json::from_str(&answer.object.body.to_string().replace(&name, &desired.id.name)).ok()),
        Err(failure) if failure.is_transient() => Err(failure),
        Err(_) => Ok(None),
    }
}

/// Copies into `wanted` each live value that a dry-run creation also yields, since admission set that value.
fn take_admitted(wanted: &mut Value, live: &Value, admitted: &Value, ours: &FieldSet) {
    for (element, below) in ours.children() {
        let Some(value) = element.get_mut(wanted) else { continue };
        let is_empty_map = value.as_object().is_some_and(|members| members.is_empty());
        match (element.get(live), element.get(admitted)) {
            (Some(stored), Some(fresh)) if !below.is_leaf() => take_admitted(value, stored, fresh, below),
            (Some(stored), Some(fresh)) if stored == fresh && !is_empty_map => value.clone_from(stored),
            (None, None) => element.remove_from(wanted),
            _ => {}
        }
    }
}

/// Succeeds only if the object is to be recreated. It stores the replacement, and returns the change that this would make.
pub(super) async fn prepare(write: &mut ObjectWrite<'_, impl ObjectApi>, refusal: &Failure) -> Result<Change, Failure> {
    if let Some(body) = write.state.body_before_webhook_values.take() {
        write.desired_mut().body = body;
    }
    let (desired, live) = (write.desired.clone(), write.live()?);
    let immutable = confirm_immutable(write.api, &desired, &live, refusal).await?;
    if let Some(remedy) = obstacle(&desired, &live) {
        return Err(immutable.remedy(remedy));
    }
    let replacement = Replacement::of(write, &live);
    let new = replacement.desired.clone();
    if write.settings.mode != RunMode::ReadOnlyDiff {
        // The refused update does not prove that a creation would succeed.
        dry_run_create(write.api, &new, &live).await?;
        check_addresses(write, &new, &live).await?;
    }
    let mut after = dry_run_create_renamed(write, &new, &live).await?.unwrap_or_else(|| new.body.clone());
    set_addresses_as_requested(&mut after, &new);
    let keys = lost_keys(&desired, &live, &after);
    if !keys.is_empty() {
        return Err(immutable.remedy(format!(
            "it is not recreated, since it would lose {}, which the manifest does not name; add that to the manifest, \
             or remove it from the object",
            listed(&keys)
        )));
    }
    warn_of_lost_fields(write.api, &desired, &live, &after);
    warn_of_dependents(write.api, &desired, &live).await;
    write.state.replacement = Some(replacement);
    Ok(Change::new(Effect::Recreated, after))
}

/// The object to create in place of the old one.
pub(super) struct Replacement {
    pub desired: Arc<Desired>,
    /// Its body without the fields that are carried over from other managers.
    own_body: Value,
    /// Those managers, with their fields in the new object.
    owners: Vec<ManagedFields>,
}

impl Replacement {
    fn of<A>(write: &ObjectWrite<'_, A>, live: &Live) -> Self {
        let (mut desired, mut marked) = (Desired::clone(&write.desired), Desired::clone(&write.manifest));
        marked.mark_digest(None);
        if let Some(digest) = marked.body.annotation(DIGEST) {
            desired.body.set_annotation(DIGEST, digest);
        }
        desired.body.set_annotation(MADE_BY, &desired.manager);
        let own_body = desired.body.clone();

        let mut carried = write.state.yielded.clone();
        // Scaling a workload whose manifest never named its replicas leaves the field without an owner.
        let replicas = FieldPath::of_fields("/spec/replicas");
        if replicas.get(&own_body).is_none() && !desired.owns_replicas_alone(live) {
            carried.push(replicas);
        }
        for path in &carried {
            if let Some(value) = path.get(&live.body) {
                path.set_in(&mut desired.body, value.clone());
            }
        }
        let owns_carried =
            |entry: &&ManagedFields| carried.iter().any(|path| entry.fields.at(path, &live.body).is_some());
        let owners = desired.other_managers(live).filter(owns_carried);
        let owners = owners.map(|owner| owner.with_fields(owner.fields.split(&[&desired.body]).0)).collect();
        Self { desired: desired.into(), own_body, owners }
    }
}

/// The creation has made the carried fields ours, so the next run would overwrite or remove them.
pub(super) async fn return_carried_fields(
    write: &mut ObjectWrite<'_, impl ObjectApi>,
    created: Live,
) -> Result<(), Failure> {
    let Some(replacement) = write.state.replacement.take().filter(|new| new.desired.body != new.own_body) else {
        return Ok(());
    };
    let mut read = Ok(Some(created));
    loop {
        let failure = match read {
            Ok(None) => return Ok(()),
            Ok(Some(mut live)) => {
                let mut entries = std::mem::take(&mut live.managers);
                for ours in entries.iter_mut().filter(|entry| entry.is_applied_by(&replacement.desired.manager)) {
                    ours.fields = ours.fields.split(&[&replacement.own_body]).0;
                }
                replacement.owners.iter().for_each(|owner| owner.clone().add_to(&mut entries));
                let patch = patch::set_owners(&live, &entries);
                match write.send(WriteRequest::new(Verb::MergePatch, &patch).metadata_only()).await {
                    Ok(_) => return Ok(()),
                    Err(failure) => failure,
                }
            }
            Err(failure) => failure,
        };
        // Its controller has usually written a status by now, which fails the patch's precondition.
        write.api.pause(failure).await.map_err(|failure| failure.retried(RetryPolicy::Never))?;
        read = write.api.get(&write.desired).await;
    }
}

/// The keys of a Secret or a ConfigMap that someone else added. They are not carried over, because a run that is killed
/// after the deletion would hold their only copy.
fn lost_keys(desired: &Desired, live: &Live, after: &Value) -> Vec<FieldPath> {
    if !desired.id.is(SECRET) && !desired.id.is(CONFIG_MAP) {
        return Vec::new();
    }
    let (ownership, mut lost) = (desired.adoption(live), Vec::new());
    for map in DATA_MAPS {
        for (key, _) in live.body[map].entries() {
            let is_ours_alone = ownership.ours.has(&[map, key]) && !ownership.others.has(&[map, key]);
            if after[map].get(key).is_none() && !is_ours_alone {
                lost.push(FieldPath::default().field(map).field(key));
            }
        }
    }
    lost
}

fn warn_of_lost_fields(api: &mut impl ObjectApi, desired: &Desired, live: &Live, after: &Value) {
    // Kubernetes' own controllers set their fields again.
    for other in desired.other_managers(live).filter(|entry| entry.manager != CONTROLLER_MANAGER) {
        let mut lost = other.fields.split(&[&desired.body]).1.lost(&live.body, after);
        lost.retain(|path| path.top() != "status");
        if !lost.is_empty() {
            let cause = format!("recreating it drops {}, which {:?} set", listed(&lost), other.manager);
            api.warn(Problem::new(cause).remedy("to keep a field, name it in the manifest"));
        }
    }
}

/// A refusal is about an immutable field, however it is worded, if the same manifest could be created.
async fn confirm_immutable(
    api: &mut impl ObjectApi,
    desired: &Desired,
    live: &Live,
    refusal: &Failure,
) -> Result<Failure, Failure> {
    if refusal.reason == Reason::Immutable {
        return Ok(naming_changed_fields(refusal.clone(), desired, live));
    }
    if desired.role.is_patch() {
        return Err(refusal.clone());
    }
    if let Err(failure) = dry_run_create(api, desired, live).await {
        return Err(if failure.is_transient() { failure } else { refusal.clone() });
    }
    // The refusal may have come from a schema that the server has replaced since.
    match patch::dry_run_patch(api, desired, live, &[]).await {
        Ok(_) => Err(Failure::new(Reason::Outdated, format!("its schema has just changed: {}", refusal.message))),
        Err(again) if matches!(again.reason, Reason::Invalid | Reason::Immutable) => {
            Ok(Failure::new(Reason::Immutable, &refusal.message))
        }
        Err(other) => Err(other),
    }
}

/// For some kinds the server says only that the spec is immutable, although parts of it may change.
fn naming_changed_fields(mut refusal: Failure, desired: &Desired, live: &Live) -> Failure {
    let mutable = match desired.id.kind.pair() {
        ("apps", "StatefulSet") => {
            "minReadySeconds ordinals persistentVolumeClaimRetentionPolicy replicas revisionHistoryLimit template updateStrategy"
        }
        POD => "activeDeadlineSeconds",
        _ => "",
    };
    if refusal.details.fields.iter().any(|field| field.path == "spec") {
        let spec = FieldPath::of_fields("/spec");
        let mut changed = merge::changed_fields(desired.config(), live, &desired.adoption(live));
        changed.retain(|path| {
            path.starts_with(&spec) && !mutable.split(' ').any(|name| path.starts_with(&spec.field(name)))
        });
        if !changed.is_empty() {
            refusal.message += &format!("; the manifest changes {}", listed(&changed));
        }
    }
    refusal
}

/// Why the object is not recreated, with the remedy.
fn obstacle(desired: &Desired, live: &Live) -> Option<String> {
    if desired.role.is_patch() {
        return Some("undo the change; a patch never recreates its object".to_owned());
    }
    let candidate = Candidate::new(desired.resource.clone(), live.clone(), &desired.body, &desired.our_manager());
    Some(match reason_to_keep(&candidate, &GuardFacts::new(Purpose::Recreate)) {
        Some(reason @ KeepReason::HoldsData) => format!("undo the change; {reason}"),
        _ if !desired.may_recreate && !holds_data(&desired.id.kind) => {
            "undo the change, or annotate it bootapply/recreate: \"true\" to have it deleted and created again"
                .to_owned()
        }
        Some(reason @ KeepReason::Marked(_)) => {
            format!("{reason}, so it is not recreated; undo the change, or remove that")
        }
        Some(reason @ KeepReason::TakesItsClaims) => {
            format!("{reason}, so it is not recreated; first apply whenDeleted: Retain")
        }
        Some(reason) => format!("{reason}, so it is not recreated; undo the change, or take it over with --adopt-from"),
        None => return None,
    })
}

async fn dry_run_create(api: &mut impl ObjectApi, desired: &Desired, live: &Live) -> Result<(), Failure> {
    match api.send(desired, WriteRequest::new(Verb::Create, &without_held_addresses(desired, live)).dry_run()).await {
        // The server checks the name last, so AlreadyExists means that the manifest is valid.
        Err(failure) if failure.reason != Reason::AlreadyExists => Err(failure),
        _ => Ok(()),
    }
}

/// Only the kind that a workload's controller creates is listed. A list that fails costs only the warning.
async fn warn_of_dependents(api: &mut impl ObjectApi, desired: &Desired, live: &Live) {
    let owned = match desired.id.kind.pair() {
        ("apps", "Deployment") => Resource::of::<ReplicaSet>(),
        ("apps", "DaemonSet" | "ReplicaSet" | "StatefulSet") | JOB => Resource::of::<Pod>(),
        ("batch", "CronJob") => Resource::of::<Job>(),
        (group, _) if is_built_in(group) => return,
        _ => return api.warn(Problem::new("recreating it also deletes whatever its operator has made for it")),
    };
    let mut dependents = Vec::new();
    let note = |object: Value| {
        if object["metadata"]["ownerReferences"].items().iter().any(|owner| owner["uid"] == live.uid()) {
            dependents.push(owned.id_of(&object));
        }
    };
    let _ = api.list(Detail::Metadata, &owned, &Selection::of(desired.id.namespace.as_deref()), note).await;
    if !dependents.is_empty() {
        api.warn(Problem::new(format!("recreating it also deletes what it owns: {}", listed(&dependents))));
    }
}

pub(super) async fn delete(write: &mut ObjectWrite<'_, impl ObjectApi>) -> Result<(), Failure> {
    // The checks took time. A new status does not matter, but a keep mark or another tool's takeover does.
    let checked = write.live()?;
    let Some(now) = write.api.get(&write.desired).await?.filter(|now| is_as_checked(now, &checked)) else {
        return Err(Failure::new(Reason::Outdated, "it changed while its replacement was being checked"));
    };
    let result = write.api.delete(&write.desired, &now).await;
    // After a lost reply, the next read shows whether the object is still there.
    if result
        .as_ref()
        .err()
        .is_none_or(|failure| failure.is_ambiguous() || matches!(failure.reason, Reason::Stopped(_)))
    {
        write.note(Sent::Delete);
        *write.observed = Observed::Unread;
    }
    result
}

fn is_as_checked(now: &Live, checked: &Live) -> bool {
    let managers = |live: &Live| live.main_entries().map(|entry| entry.manager.clone()).collect::<Vec<_>>();
    now.uid() == checked.uid()
        && now.meta.generation == checked.meta.generation
        && now.meta.labels == checked.meta.labels
        && now.meta.annotations == checked.meta.annotations
        && managers(now) == managers(checked)
}

/// One of a Service's addresses. A dry run does not allocate them, and so does not check them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Address {
    Ip(IpAddr),
    NodePort(i64),
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ip(address) => write!(f, "the cluster IP {address}"),
            Self::NodePort(port) => write!(f, "the node port {port}"),
        }
    }
}

fn addresses(service: &Value) -> BTreeSet<Address> {
    let spec = &service["spec"];
    let ips = spec["clusterIPs"].items().iter().chain([&spec["clusterIP"]]).filter_map(|ip| ip.text().parse().ok());
    let ports = spec["ports"].items().iter().map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
    ips.map(Address::Ip).chain(ports.map(Json::count).filter(|&port| port != 0).map(Address::NodePort)).collect()
}

/// The manifest for a dry run beside the old object, which still holds its addresses.
fn without_held_addresses(desired: &Desired, live: &Live) -> Value {
    let mut body = desired.body.clone();
    if !desired.id.is(SERVICE) {
        return body;
    }
    let Some(spec) = body.get_mut("spec") else { return body };
    let held = addresses(&live.body);
    let remove = |holder: &mut Value, field: &str| drop(holder.as_object_mut().map(|members| members.remove(field)));
    let holds_port = |port: &Value| held.contains(&Address::NodePort(port.count()));
    for port in spec.items_at("/ports").iter_mut().filter(|port| holds_port(&port["nodePort"])) {
        remove(port, "nodePort");
    }
    if holds_port(&spec["healthCheckNodePort"]) {
        remove(spec, "healthCheckNodePort");
    }
    let first_ip = spec["clusterIP"].as_str().unwrap_or(spec["clusterIPs"][0].text());
    if first_ip.parse().is_ok_and(|ip| held.contains(&Address::Ip(ip))) {
        remove(spec, "clusterIP");
        remove(spec, "clusterIPs");
    }
    body
}

/// A dry run makes up a Service's addresses, and the ones that the old object holds were not asked for.
fn set_addresses_as_requested(predicted: &mut Value, desired: &Desired) {
    if !desired.id.is(SERVICE) {
        return;
    }
    let spec = FieldPath::of_fields("/spec");
    let ports =
        (0..predicted["spec"]["ports"].items().len()).map(|index| spec.field("ports").index(index).field("nodePort"));
    for path in ["clusterIP", "clusterIPs", "healthCheckNodePort"].map(|name| spec.field(name)).into_iter().chain(ports)
    {
        match path.get(&desired.body) {
            Some(requested) => path.set_in(predicted, requested.clone()),
            None => path.remove_from(predicted),
        }
    }
}

/// Fails if the replacement asks for an address that it would not get.
async fn check_addresses(
    write: &mut ObjectWrite<'_, impl ObjectApi>,
    desired: &Desired,
    live: &Live,
) -> Result<(), Failure> {
    let wanted = &addresses(&desired.body) - &addresses(&live.body);
    if !desired.id.is(SERVICE) || wanted.is_empty() {
        return Ok(());
    }
    if write.settings.mode == RunMode::Apply {
        // A real creation allocates the addresses, then fails over the name that the old object has, and frees them.
        return match write.send(WriteRequest::new(Verb::Create, &without_held_addresses(desired, live))).await {
            Err(failure) if failure.reason == Reason::AlreadyExists => Ok(()),
            Err(failure) => Err(failure),
            Ok(_) => Err(Failure::new(Reason::Outdated, "someone else deleted it meanwhile")),
        };
    }
    // All that a dry run can find is another Service that holds an address, and only if it may list them.
    let mut holder = None;
    let note_holder = |service: Value| {
        if let Some(&address) = addresses(&service).intersection(&wanted).next() {
            holder = Some((desired.resource.id_of(&service), address));
        }
    };
    match (write.api.list(Detail::Whole, &desired.resource, &Selection::default(), note_holder).await, holder) {
        (Err(failure), _) if failure.reason != Reason::Denied => Err(failure),
        (_, None) => Ok(()),
        (_, Some((service, address))) => Err(Failure::new(Reason::Rejected, format!("{service} holds {address}"))
            .remedy("choose another, or delete that Service first")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_value_that_a_creation_would_give_again_is_kept() {
        let ours = FieldSet::for_test(json!({ "f:same": {}, "f:edited": {}, "f:stripped": {} }));
        let mut wanted = json!({ "same": "app:1", "edited": "app:2", "stripped": true, "new": 1 });
        let live = json!({ "same": "mirror/app:1", "edited": "mirror/app:1" });
        take_admitted(
            &mut wanted,
            &live,
            &json!({ "same": "mirror/app:1", "edited": "mirror/app:2", "new": 1 }),
            &ours,
        );
        assert_eq!(wanted, json!({ "same": "mirror/app:1", "edited": "app:2", "new": 1 }));
    }
}
