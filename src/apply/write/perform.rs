//! Carries an action out by writing to the cluster.

use serde_json::Value;

use super::change::{Change, Effect};
use super::decide::{Action, terminating};
use super::desired::Role;
use super::path::Path;
use super::prior::Prior;
use super::target::{Sent, Target};
use super::{recreate, rewrite};
use crate::client::{Failure, Reason};
use crate::error::Problem;
use crate::json::Json;

/// A new object above this size is answered with its metadata only, since the whole reply would double the time that
/// it takes on a slow link. A field that the server dropped from such an object is found by the next run.
const LARGEST_ECHO: usize = 128 << 10;

pub(super) async fn carry_out(target: &Target<'_>, prior: &Prior, action: Action) -> Result<Change, Failure> {
    let live = prior.live().unwrap_or(&Value::Null);
    match action {
        Action::Nothing => Ok(Change::none()),
        Action::Refuse(failure) => Err(failure),
        Action::Create => create(target, prior).await,
        Action::Apply => apply(target, prior).await,
        Action::Adopt => rewrite(target, live, &[]).await,
        Action::Repair(in_the_way) => rewrite(target, live, &in_the_way).await,
        Action::Recreate => {
            recreate::check(target, live).await?;
            Err(recreate::delete(target, live).await)
        }
    }
}

async fn apply(target: &Target<'_>, prior: &Prior) -> Result<Change, Failure> {
    let request = target.apply(prior.live());
    if prior.live().is_none() && target.step.manifest.json().len() > LARGEST_ECHO {
        return living(Change::of_reply(&target.write(request.metadata_only()).await?)?);
    }
    let change = Change::of_reply(&target.write(request).await?)?;
    target.warn_of_dropped_fields(&change.after);
    living(change)
}

async fn rewrite(target: &Target<'_>, live: &Value, in_the_way: &[Path]) -> Result<Change, Failure> {
    let after = rewrite::rehearse(target, live, in_the_way).await?.carry_out(target, live).await?;
    target.warn_of_dropped_fields(&after);
    living(Change::new(Effect::Updated, after))
}

async fn create(target: &Target<'_>, prior: &Prior) -> Result<Change, Failure> {
    let created = match target.write(target.create(&target.desired.body)).await {
        Ok(reply) => reply.object()?,
        Err(failure) => return after_refused_creation(target, prior, failure),
    };
    target.warn_of_dropped_fields(&created);
    if target.desired.role == Role::Whole {
        target.trail.raise(Sent::Changed);
        if created["metadata"]["managedFields"].items().is_empty() {
            let cause = "this server does not track the fields of an object that lists one port twice";
            target.warn(
                Problem::new(cause).remedy("a field that leaves the manifest will stay; Kubernetes 1.29 tracks them"),
            );
        } else {
            // A creation owns the defaults too, so the next run could not tell that nothing has changed.
            rewrite(target, &created, &[]).await?;
        }
    }
    Ok(Change::new(Effect::Created, created))
}

pub(super) fn after_refused_creation(target: &Target<'_>, prior: &Prior, failure: Failure) -> Result<Change, Failure> {
    let is_unreadable = matches!(prior, Prior::Unreadable) && target.desired.role == Role::CreateOnly;
    let is_generated = target.step.manifest.directives.generated;
    match failure.reason {
        Reason::AlreadyExists if is_generated && target.trail.sent() < Sent::MayHaveLanded => {
            Err(failure.remedy("the generated name was taken; run it again"))
        }
        Reason::AlreadyExists if is_unreadable => Ok(Change::none()),
        Reason::AlreadyExists if !matches!(prior, Prior::Unreadable) => Err(failure.reclassified(Reason::Outdated)),
        // A namespace that we may neither read nor create may well exist. Its objects will show whether it does.
        Reason::Denied if is_unreadable && target.step.implied => Ok(Change::none()),
        _ => Err(failure),
    }
}

/// The server accepts an apply to an object that is being deleted.
fn living(change: Change) -> Result<Change, Failure> {
    if change.after.is_terminating() { Err(terminating(&change.after)) } else { Ok(change) }
}
