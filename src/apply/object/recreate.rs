//! Replaces an object whose immutable field has changed, such as a Deployment's selector.
//!
//! The server has refused the update by now. `keep_admitted_values` first rules out that the field differs only
//! because a webhook rewrote it. `check` then makes sure that the object may be deleted and that its replacement would
//! be accepted, so that it is never lost to a creation that was bound to fail. After `delete`, the loop in `mod.rs`
//! reads until the object is gone, and applies the manifest as for any new object.

use std::collections::BTreeSet;
use std::net::IpAddr;

use k8s_openapi::api::{apps::v1::ReplicaSet, batch::v1::Job, core::v1::Pod};
use serde_json::Value;

use super::api::{ObjectApi, Verb, WriteRequest};
use super::decide::Method;
use super::desired::Desired;
use super::write::{Change, Effect, ObjectWrite, Observed, Sent};
use super::{dry_run, patch};
use crate::apply::options::DryRun;
use crate::client::{Detail, Failure, Reason, Resource, Selection};
use crate::error::{Problem, listed};
use crate::json::Json;
use crate::kinds::{JOB, SERVICE, holds_data, is_built_in};
use crate::manifest::directives::{DIGEST, MADE_BY};
use crate::ownership::marks::keep_mark;
use crate::ownership::object::objection;
use crate::ssa::{FieldSet, Live};

/// Takes over the live values of the fields that a webhook rewrote when the object was created. Without this, such an
/// object would fail, or be recreated, on every run. Returns whether there are any.
pub(super) async fn keep_admitted_values(write: &mut ObjectWrite<'_, impl ObjectApi>) -> Result<bool, Failure> {
    let (desired, live) = (write.desired.clone(), write.live()?);
    if desired.is_patch() {
        return Ok(false);
    }
    let admitted = match live.annotation(DIGEST) {
        Some(digest) if desired.body.annotation(DIGEST) == Some(digest) => Some(live.body.clone()),
        _ => dry_run_create_renamed(write, &desired, &live).await?,
    };
    let Some(admitted) = admitted else { return Ok(false) };
    write.state.unadmitted_body = Some(desired.body.clone());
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
    if write.settings.dry_run == DryRun::Client {
        return Ok(None);
    }
    let mut renamed = without_held_addresses(desired, live);
    let stem: String = desired.id.name.chars().take(LONGEST_STEM).collect();
    renamed.set_metadata("name", format!("{stem}{:05}", fastrand::u32(..100_000)).into());
    match write.api.send(WriteRequest::new(Verb::Create, &renamed).probe()).await {
        Ok(answer) => Ok(Some(answer.object.body)),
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

/// Succeeds only if the object is to be recreated, and returns the change that this would make.
pub(super) async fn check(write: &mut ObjectWrite<'_, impl ObjectApi>, refusal: &Failure) -> Result<Change, Failure> {
    if let Some(body) = write.state.unadmitted_body.take() {
        write.desired_mut().body = body;
    }
    let (desired, live) = (write.desired.clone(), write.live()?);
    let immutable = confirm_immutable(write.api, &desired, &live, refusal).await?;
    if let Some(remedy) = obstacle(&desired, &live) {
        return Err(immutable.remedy(remedy));
    }
    if write.settings.dry_run != DryRun::Client {
        // An update's errors can hide a creation's.
        dry_run_create(write.api, &desired, &live).await?;
        check_addresses(write, &desired, &live).await?;
    }
    warn_of_dependents(write.api, &desired, &live).await;
    Ok(Change { effect: Effect::Recreated, ..dry_run::predict(write, &Method::Apply) })
}

/// A refusal is about an immutable field, however it is worded, if the same manifest could be created.
async fn confirm_immutable(
    api: &mut impl ObjectApi,
    desired: &Desired,
    live: &Live,
    refusal: &Failure,
) -> Result<Failure, Failure> {
    if refusal.reason == Reason::Immutable {
        return Ok(refusal.clone());
    }
    if desired.is_patch() {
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

/// Why the object is not recreated, with the remedy.
fn obstacle(desired: &Desired, live: &Live) -> Option<String> {
    let remedy = if desired.is_patch() {
        "undo the change; a patch never recreates its object".to_owned()
    } else if holds_data(&desired.id.kind) {
        "undo the change; namespaces, CRDs, volumes and claims are never recreated".to_owned()
    } else if !desired.may_recreate {
        "undo the change, or annotate it bootapply/recreate: \"true\" to have it deleted and created again".to_owned()
    } else if let Some(mark) = keep_mark(&live.body).or(keep_mark(&desired.body)) {
        format!("it is marked {mark}, so it is not recreated; undo the change, or remove that")
    } else if let Some(creator) = desired.body.annotation(MADE_BY) {
        format!("it was made by {creator}, so it is not recreated; undo the change, or take it over with --adopt-from")
    } else if let Some(objection) = objection(live, &desired.our_manager()) {
        format!("{objection}, so it is not recreated; undo the change, or take it over with --adopt-from")
    } else if live.body["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" {
        "its claims would go with it, so it is not recreated; first apply whenDeleted: Retain".to_owned()
    } else {
        return None;
    };
    Some(remedy)
}

async fn dry_run_create(api: &mut impl ObjectApi, desired: &Desired, live: &Live) -> Result<(), Failure> {
    match api.send(WriteRequest::new(Verb::Create, &without_held_addresses(desired, live)).dry_run()).await {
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
    let Some(now) = write.api.get().await?.filter(|now| is_as_checked(now, &checked)) else {
        return Err(Failure::new(Reason::Outdated, "it changed while its replacement was being checked"));
    };
    let result = write.api.delete(&now).await;
    // After a lost reply, the next read shows whether the object is still there.
    if result
        .as_ref()
        .err()
        .is_none_or(|failure| failure.is_ambiguous() || matches!(failure.reason, Reason::Stopped(_)))
    {
        write.note(Sent::Deleted);
        write.observed = Observed::Unread;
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
    let (true, Some(spec)) = (desired.id.is(SERVICE), body.get_mut("spec")) else { return body };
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
    if write.settings.dry_run == DryRun::None {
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
