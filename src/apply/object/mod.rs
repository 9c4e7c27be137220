//! Makes one object as its manifest says.
//!
//! [`apply_object`] is the whole flow. It reads the object, and `decide` chooses an [`Action`]. Most objects then need
//! nothing, or one server-side apply. When the server refuses, `on_failure` says what comes next: a merge patch, a
//! recreation, a retry or a failure. Both functions are pure, and are in `decide.rs`.
//!
//! The server and the rest of the run are behind the trait in `api.rs`. `apply/writer.rs` implements it for a real
//! cluster, and `tests.rs` for a fake one.

mod api;
mod decide;
mod desired;
mod digest;
mod dry_run;
mod live_patch;
mod patch;
mod recreate;
#[cfg(test)]
mod tests;
mod write;

use std::ops::ControlFlow::{Break, Continue};

pub(super) use self::api::{Answer, Autoscaler, ObjectApi, Verb, WriteRequest};
use self::decide::{Action, Next, on_failure};
pub(super) use self::decide::{RunFacts, retry_policy};
pub(super) use self::desired::Desired;
pub(super) use self::write::{Applied, Failed, Observed, Settings};
use self::write::{Change, ObjectWrite};
use super::options::RunMode;

/// `observed` is what is known of the object already, and is left as the object was last read.
pub(super) async fn apply_object(
    api: &mut impl ObjectApi,
    manifest: Desired,
    observed: &mut Observed,
    settings: Settings<'_>,
) -> Result<Applied, Failed> {
    let mut write = ObjectWrite::new(api, manifest, observed, settings);
    let mut action = Action::Read;
    loop {
        // The rare paths are boxed, or each of thousands of waiting objects would carry their state.
        let result = match &action {
            Action::Read => write.read().await.map(|()| Continue(write.decide())),
            Action::Nothing => Ok(Break(Change::none())),
            Action::Fail(failure) => Err(failure.clone()),
            Action::Write(method) => match (Box::pin(write.validate()).await, write.settings.mode) {
                (Err(failure), _) => Err(failure),
                (_, RunMode::Apply) => Box::pin(write.send_by(method)).await.map(Break),
                (_, RunMode::ReadOnlyDiff) => dry_run::on_client(&write, method).map(Break),
                _ => Box::pin(dry_run::on_server(&mut write, method)).await.map(Break),
            },
            Action::KeepAdmittedValues(refusal) => match Box::pin(recreate::keep_admitted_values(&mut write)).await {
                Ok(true) => Ok(Continue(write.decide())),
                Ok(false) => Ok(Continue(Action::Recreate(refusal.clone()))),
                Err(failure) => Err(failure),
            },
            Action::Recreate(refusal) => match Box::pin(recreate::prepare(&mut write, refusal)).await {
                Ok(predicted) if write.settings.mode != RunMode::Apply => Ok(Break(predicted)),
                // `decide` fails for a terminating object, and that is retried until the object is gone.
                Ok(_) => Box::pin(recreate::delete(&mut write)).await.map(|()| Continue(Action::Read)),
                Err(failure) => Err(failure),
            },
        };
        let failure = match result {
            Ok(Break(change)) => return write.finish(change),
            Ok(Continue(next)) => {
                action = next;
                continue;
            }
            Err(failure) => failure,
        };

        let facts = write.api.facts(&failure).await;
        action = match on_failure(&failure, &action, &write.situation(), &facts) {
            Next::Do(next) => next,
            Next::DropFields(paths) => {
                write.drop_fields(&paths);
                write.decide()
            }
            Next::Yield(fields) => {
                write.yield_fields(fields);
                write.decide()
            }
            Next::Force => {
                write.desired_mut().overrules = true;
                write.decide()
            }
            Next::ForceForDiff => {
                write.force_for_diff(failure);
                write.decide()
            }
            Next::Retry { policy, reread } => match write.pause(failure.retried(policy), reread).await {
                Ok(()) => Action::Read,
                Err(failure) => return Err(write.fail(failure)),
            },
            Next::Fail => return Err(write.fail(failure)),
            Next::FailWithRemedy(remedy) => return Err(write.fail(failure.remedy(remedy))),
        };
    }
}
