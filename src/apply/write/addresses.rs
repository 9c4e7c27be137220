//! A Service's cluster IPs and node ports, which a dry run does not allocate, and so does not check.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::Value;

use super::desired::Desired;
use super::target::Target;
use super::writer::Way;
use crate::client::{Failure, Reason, Selection};
use crate::json::Json;
use crate::kinds::SERVICE;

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

/// The manifest for a trial beside the old object, which still holds its addresses.
pub(super) fn without_held(desired: &Desired, live: &Value) -> Value {
    let mut body = desired.body.clone();
    let Some(spec) = body.get_mut("spec").filter(|_| desired.id.is(SERVICE)) else { return body };
    let held = addresses(live);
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
pub(super) async fn check_free(target: &Target<'_>, live: &Value) -> Result<(), Failure> {
    let wanted = &addresses(&target.desired.body) - &addresses(live);
    if !target.desired.id.is(SERVICE) || wanted.is_empty() {
        return Ok(());
    }
    if target.writer.way != Way::Write {
        return check_holders(target, &wanted).await;
    }
    // A real creation allocates the addresses, then fails over the name that the old object has, and frees them.
    match target.write(target.create(&without_held(&target.desired, live))).await {
        Err(failure) if failure.reason == Reason::AlreadyExists => Ok(()),
        Err(failure) => Err(failure),
        Ok(_) => Err(Failure::new(Reason::Outdated, "someone else deleted it meanwhile")),
    }
}

/// All that a dry run can find is another Service that holds an address, and only if it may list them.
async fn check_holders(target: &Target<'_>, wanted: &BTreeSet<Address>) -> Result<(), Failure> {
    let mut holder = None;
    let note_holder = |service: Value| {
        if let Some(&address) = addresses(&service).intersection(wanted).next() {
            holder = Some((target.resource.id_of(&service), address));
        }
    };
    match (target.writer.cluster.list(&target.resource, &Selection::default(), note_holder).await, holder) {
        (Err(failure), _) if failure.reason != Reason::Denied => Err(failure),
        (_, None) => Ok(()),
        (_, Some((service, address))) => Err(Failure::new(Reason::Rejected, format!("{service} holds {address}"))
            .remedy("choose another, or delete that Service first")),
    }
}
