//! Refuses, before a write, what the server would accept and then not keep.

use k8s_openapi::api::core::v1::ServiceAccount;

use super::lookups::Known;
use super::schema::{self, Depth};
use super::target::Target;
use super::writer::Way;
use crate::client::failure::Blamed;
use crate::client::{Failure, Reason, Resource, RetryPolicy};
use crate::id::is_valid_name;
use crate::kinds::{SECRET, SERVICE_ACCOUNT, is_built_in, token_account};
use crate::report::Outcome;

pub(super) async fn check(target: &Target<'_>) -> Result<(), Failure> {
    if !is_built_in(&target.desired.id.kind.group) {
        check_custom_resource(target).await?;
    }
    if target.desired.id.is(SECRET) {
        check_token_account(target).await?;
    }
    Ok(())
}

/// An apply takes some unknown fields of a custom resource, and the server then prunes them in silence.
async fn check_custom_resource(target: &Target<'_>) -> Result<(), Failure> {
    let (writer, body) = (target.writer, &target.desired.body);
    let is_new_schema = writer.progress.definition_of(target.step).is_some_and(|crd| crd.outcome != Outcome::Unchanged);
    let server_has_no_say = writer.way == Way::Compare || writer.way == Way::Preview && is_new_schema;
    let is_whole = !target.step.manifest.directives.patch;
    let depth = if server_has_no_say && is_whole { Depth::Values } else { Depth::UnknownFields };
    if let Some(schema) = &target.desired.schema {
        return schema::check(body, schema, depth);
    }
    match writer.lookups.pruning_schema(&target.resource).await? {
        Known::As(Some(schema)) => schema::check(body, &schema, depth),
        // A creation refuses every unknown field.
        Known::Hidden if writer.way != Way::Compare => {
            match target.dry_run(target.create(body).without_warnings()).await {
                Err(failure) if failure.reason == Reason::Malformed || failure.retry == RetryPolicy::UntilDeadline => {
                    Err(failure)
                }
                _ => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

/// A controller deletes a token Secret whose account does not exist, right after the Secret is created.
async fn check_token_account(target: &Target<'_>) -> Result<(), Failure> {
    let (writer, desired) = (target.writer, &target.desired);
    let Some(name) = token_account(&desired.body) else { return Ok(()) };
    let is_in_input = target.step.needs().any(|need| writer.plan.steps[need].id.is(SERVICE_ACCOUNT));
    let would_come_with_namespace =
        writer.way != Way::Write && name == "default" && writer.progress.is_in_new_container(target.step);
    if is_in_input || would_come_with_namespace || !is_valid_name(name) {
        return Ok(());
    }
    let accounts = Resource::of::<ServiceAccount>();
    let Known::As(None) = writer.lookups.get(&accounts, desired.id.namespace.as_deref(), name).await? else {
        return Ok(());
    };
    let mut failure = Failure::new(
        Reason::Missing,
        format!("its service account {name:?} does not exist, so it would be deleted at once"),
    )
    .remedy("add the ServiceAccount to the input");
    failure.details.blamed = Some(Blamed { kind: "ServiceAccount", name: name.to_owned() });
    Err(failure)
}
