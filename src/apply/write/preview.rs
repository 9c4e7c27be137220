//! Carries an action out as a dry run: the server says what it would store.

use serde_json::Value;

use super::change::{Change, Effect};
use super::decide::Action;
use super::desired::Role;
use super::path::Path;
use super::perform::after_refused_creation;
use super::prior::Prior;
use super::target::Target;
use super::{compare, recreate, rewrite};
use crate::client::{Failure, Reason};
use crate::json::Json;
use crate::report::Outcome;

const NOT_VALIDATED: &str = "not validated by the server";

pub(super) async fn carry_out(target: &Target<'_>, prior: &Prior, action: Action) -> Result<Change, Failure> {
    let progress = &target.writer.progress;
    let crd = progress.definition_of(target.step).map(|crd| crd.outcome);
    let unvalidated =
        |reason: &str| compare::predicted(target, prior, &[]).with_caveat(format!("{NOT_VALIDATED}: {reason}"));
    if progress.is_in_new_container(target.step) && prior.live().is_none() {
        return match (target.desired.role, crd) {
            (Role::Patch, _) => Ok(Change { effect: Effect::Updated, ..unvalidated("its object does not exist yet") }),
            (_, Some(Outcome::Created)) => {
                Ok(unvalidated("its CRD is new, so only the schema without its rules was checked"))
            }
            _ => match try_in_another_namespace(target).await {
                Ok(caveat) => Ok(compare::predicted(target, prior, &[]).with_caveat(caveat)),
                Err(failure) if crd == Some(Outcome::Configured) && is_about_the_schema(&failure) => {
                    Ok(unvalidated(NEW_SCHEMA))
                }
                Err(failure) => Err(failure),
            },
        };
    }
    match ask_the_server(target, prior, action).await {
        Err(failure) if crd == Some(Outcome::Configured) && is_about_the_schema(&failure) => {
            Ok(unvalidated(NEW_SCHEMA))
        }
        Err(failure) if target.writer.written_subject_of(target.step, &failure).is_some() => {
            Ok(unvalidated("it needs an object that this run would write first"))
        }
        result => result,
    }
}

const NEW_SCHEMA: &str = "its CRD changes, so only the new schema without its rules was checked";

fn is_about_the_schema(failure: &Failure) -> bool {
    matches!(failure.reason, Reason::Malformed | Reason::Invalid | Reason::NotServed)
}

async fn ask_the_server(target: &Target<'_>, prior: &Prior, action: Action) -> Result<Change, Failure> {
    let live = prior.live().unwrap_or(&Value::Null);
    let change = match action {
        Action::Nothing => return Ok(Change::none()),
        Action::Refuse(failure) => return Err(failure),
        Action::Create => match target.dry_run(target.create(&target.desired.body)).await {
            Ok(reply) => Change::new(Effect::Created, reply.object()?),
            Err(failure) => return after_refused_creation(target, prior, failure),
        },
        Action::Apply => Change::of_reply(&target.dry_run(target.apply(prior.live())).await?)?,
        Action::Adopt => rehearse(target, live, &[]).await?,
        Action::Repair(in_the_way) => rehearse(target, live, &in_the_way).await?,
        Action::Recreate => {
            recreate::check(target, live).await?;
            return Ok(Change { effect: Effect::Recreated, ..compare::predicted(target, prior, &[]) });
        }
    };
    target.warn_of_dropped_fields(&change.after);
    Ok(change)
}

async fn rehearse(target: &Target<'_>, live: &Value, in_the_way: &[Path]) -> Result<Change, Failure> {
    let rehearsal = rewrite::rehearse(target, live, in_the_way).await?;
    rehearsal.tell(target);
    Ok(Change::new(Effect::Updated, rehearsal.after))
}

/// The object's own namespace does not exist yet, so the server judges its creation in one that does. Only a fault of
/// the manifest is an error: that namespace's policies, quotas and objects say nothing about the manifest. Returns
/// the caveat that tells what was not checked.
async fn try_in_another_namespace(target: &Target<'_>) -> Result<String, Failure> {
    let mut namespaces = vec!["default", target.writer.cluster.namespace()];
    namespaces.dedup();
    let mut obstacle = String::new();
    for namespace in namespaces.into_iter().filter(|&name| Some(name) != target.desired.id.namespace.as_deref()) {
        let mut body = target.desired.body.clone();
        body.set_metadata("namespace", namespace.into());
        let failure = match target.dry_run(target.create(&body).without_warnings()).await {
            // The server checks the name last, so AlreadyExists means that the manifest is valid.
            Err(failure) if failure.reason != Reason::AlreadyExists => failure,
            _ => return Ok("validated without the policies and quotas of its new namespace".to_owned()),
        };
        // A LimitRange adds its defaults to a pod or a claim before the server validates it.
        let is_about_limits = failure.details.fields.iter().all(|field| field.path.contains(".resources"))
            && crate::kinds::pod_template(&target.desired.id.kind) == Some("");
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
            obstacle = format!(", and a trial in {namespace} ended with: {}", failure.message);
        }
    }
    Ok(format!("{NOT_VALIDATED}: its namespace is new{obstacle}"))
}
