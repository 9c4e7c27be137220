//! Predicts a write: by the server where it can judge the object, and otherwise by the local merge.

use super::api::{ObjectApi, Verb, WriteRequest};
use super::decide::Method;
use super::desired::Desired;
use super::write::{Change, Effect, ObjectWrite};
use crate::client::failure::ConflictingManager;
use crate::client::{Failure, Reason};
use crate::json::Json;
use crate::kinds::pod_template;
use crate::report::Outcome;
use crate::ssa::adoption::last_applied;
use crate::ssa::{Live, merge};

const NOT_VALIDATED: &str = "not validated by the server";

/// The server cannot judge an object that relies on an earlier write of the run, since that write has not happened.
pub(super) async fn on_server(write: &mut ObjectWrite<'_, impl ObjectApi>, method: &Method) -> Result<Change, Failure> {
    let (crd, is_new) =
        (write.settings.crd, write.settings.is_in_new_namespace_or_crd && write.observed.live().is_none());
    let unvalidated = |write: &ObjectWrite<'_, _>, cause: &str| {
        Ok(Change { caveat: Some(format!("{NOT_VALIDATED}: {cause}")), ..predict(write, method) })
    };
    let result = if !is_new {
        write.send_by(method).await
    } else if write.desired.role.is_patch() {
        return unvalidated(write, "its object does not exist yet");
    } else if crd == Some(Outcome::Created) {
        return unvalidated(write, "its CRD is new, so only the schema without its rules was checked");
    } else {
        let caveat = create_in_another_namespace(write).await;
        caveat.map(|caveat| Change { caveat: Some(caveat), ..predict(write, method) })
    };
    let Err(failure) = result else { return result };
    let is_about_the_schema = matches!(failure.reason, Reason::Malformed | Reason::Invalid | Reason::NotServed);
    if is_about_the_schema && crd == Some(Outcome::Configured) {
        unvalidated(write, "its CRD changes, so only the new schema without its rules was checked")
    } else if write.api.facts(&failure).await.is_blamed_written {
        unvalidated(write, "it needs an object that this run would write first")
    } else {
        Err(failure)
    }
}

/// Sends nothing, and compares the manifest with the fields that we own.
pub(super) fn on_client<A>(write: &ObjectWrite<'_, A>, method: &Method) -> Result<Change, Failure> {
    if let Some(live) = write.observed.live() {
        refuse_conflicts(&write.desired, live)?;
    }
    Ok(predict(write, method))
}

/// Fails as the server would for a conflict, where the server cannot be asked.
pub(super) fn refuse_conflicts(desired: &Desired, live: &Live) -> Result<(), Failure> {
    let conflicts = desired.conflicts(live);
    if conflicts.is_empty() || desired.is_forced() {
        return Ok(());
    }
    Err(Failure::conflict(conflicts.iter().map(|conflict| ConflictingManager {
        field: conflict.path.to_string(),
        manager: conflict.owner.manager.clone(),
        subresource: conflict.owner.subresource.clone(),
    })))
}

/// The change as far as it can be told without the server.
fn predict<A>(write: &ObjectWrite<'_, A>, method: &Method) -> Change {
    let desired = &write.desired;
    let Some(live) = write.observed.live().filter(|_| !desired.role.is_patch()) else {
        return Change::new(
            if desired.role.is_patch() { Effect::Updated } else { Effect::Created },
            desired.body.clone(),
        );
    };
    let mut ownership = desired.adoption(live);
    let earlier_manifest = last_applied(&desired.id, live);
    if ownership.is_due() && !earlier_manifest.is_null() {
        // kubectl owns the defaults too. The server would put those back, so their removal is not shown.
        ownership.ours = ownership.ours.split(&[&earlier_manifest]).0;
    }
    let mut after = merge::merged(desired.config(), live, &ownership, None);
    if let Method::MergePatch(in_the_way) = method {
        in_the_way.iter().for_each(|path| path.remove_from(&mut after));
    }
    Change::new(Effect::Updated, after)
}

/// The object's own namespace does not exist yet, so the server judges its creation in one that does. Only an error of
/// the manifest is an error: that namespace's policies, quotas and objects say nothing about the manifest. Returns
/// the caveat that tells what was not checked.
async fn create_in_another_namespace(write: &mut ObjectWrite<'_, impl ObjectApi>) -> Result<String, Failure> {
    let mut namespaces = vec!["default".to_owned(), write.settings.default_namespace.to_owned()];
    namespaces.retain(|name| Some(name) != write.desired.id.namespace.as_ref());
    namespaces.dedup();
    let mut obstacle = String::new();
    for namespace in namespaces {
        let mut body = write.desired.body.clone();
        body.set_metadata("namespace", namespace.as_str().into());
        let failure = match write.api.send(&write.desired, WriteRequest::new(Verb::Create, &body).probe()).await {
            // The server checks the name last, so AlreadyExists means that the manifest is valid.
            Err(failure) if failure.reason != Reason::AlreadyExists => failure,
            _ => return Ok("validated without the policies and quotas of its new namespace".to_owned()),
        };
        // A LimitRange adds its defaults to a pod or a claim before the server validates it.
        let is_about_limits = failure.details.fields.iter().all(|field| field.path.contains(".resources"))
            && pod_template(&write.desired.id.kind) == Some("");
        let is_the_manifests = match failure.reason {
            Reason::Invalid => !is_about_limits,
            Reason::Rejected => !failure.details.fields.is_empty(),
            Reason::Denied | Reason::Missing | Reason::OverQuota | Reason::Terminating | Reason::Backend(_) => false,
            _ => true,
        };
        if is_the_manifests {
            return Err(failure);
        }
        if obstacle.is_empty() {
            obstacle = format!(", and a dry run in {namespace} ended with: {}", failure.message);
        }
    }
    Ok(format!("{NOT_VALIDATED}: its namespace is new{obstacle}"))
}
