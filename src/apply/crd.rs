//! Waits until a CustomResourceDefinition is served.

use std::time::Duration;

use serde_json::Value;

use super::context::Context;
use crate::cluster::{Failure, Fault, Resource, Retry};
use crate::json::Json;
use crate::kinds::CRD;
use crate::manifest::Definition;
use crate::plan::Step;
use crate::report::Outcome;

/// Discovery is far cheaper to ask than a large CRD is to read, and usually answers within this.
const DISCOVERY_ALONE: Duration = Duration::from_millis(600);

fn with_definition<T>(context: &Context<'_>, step: &Step, read: impl FnOnce(&Definition) -> T) -> Option<T> {
    let mut planned = context.plan.definitions.values().filter(|_| step.id.is(CRD));
    match planned.find(|(index, _)| context.plan.steps[*index].id == step.id) {
        Some((_, definition)) => Some(read(definition)),
        None => Definition::of(&step.manifest).as_ref().map(read),
    }
}

/// The server would take such a CRD, and then never serve it.
pub(super) fn check(context: &Context<'_>, step: &Step) -> Result<(), Failure> {
    match step.id.is(CRD).then(|| with_definition(context, step, |definition| definition.served().count())) {
        Some(Some(0)) => {
            Err(Failure::new(Fault::Rejected, "it serves no version").remedy("set served: true on one of its versions"))
        }
        _ => Ok(()),
    }
}

pub(super) async fn await_served(context: &Context<'_>, step: &Step, outcome: Outcome) -> Result<(), Failure> {
    let first_version = |definition: &Definition| Some(Resource::defined_by(definition, definition.served().next()?));
    let Some(resource) = with_definition(context, step, first_version).flatten().filter(|_| !context.options.dry_run)
    else {
        return Ok(());
    };
    let mut retry = Retry::paced(context.cluster.run(), step.id.to_string(), Duration::from_millis(40));
    let mut next_read = if outcome == Outcome::Created { DISCOVERY_ALONE } else { Duration::ZERO };
    loop {
        let mut verdict = match context.cluster.serves(&resource).await {
            Ok(true) => return Ok(()),
            Err(failure) if matches!(failure.fault, Fault::Stopped(_)) => Err(failure),
            _ => Err(not_yet()),
        };
        if retry.elapsed() >= next_read {
            next_read = retry.elapsed() + DISCOVERY_ALONE;
            // Right after an update, the conditions are still those of the old names.
            let current = outcome != Outcome::Configured || retry.elapsed() >= DISCOVERY_ALONE;
            verdict = match context.cluster.get(&Resource::stable(CRD, "customresourcedefinitions"), &step.id).await {
                Ok(Some(crd)) if current => by_conditions(&crd),
                Ok(Some(_)) => verdict,
                Ok(None) => Err(Failure::new(Fault::Rejected, "it was deleted right after it was applied")),
                Err(failure) if failure.fault == Fault::Denied => verdict,
                Err(failure) => Err(failure),
            };
        }
        match verdict {
            Ok(()) => return Ok(()),
            Err(failure) => retry.pause(failure).await?,
        }
    }
}

/// Accepted names are enough. `Established` lags five seconds on a cluster with several servers, and
/// stays false while a conversion webhook lacks its CA; resources are served all the same.
fn by_conditions(crd: &Value) -> Result<(), Failure> {
    let names = crd.condition("NamesAccepted");
    match names["status"].text() {
        "True" => Ok(()),
        "False" => Err(Failure::new(
            Fault::Rejected,
            format!("its names were refused ({}): {}", names["reason"].text(), names["message"].text()),
        )
        .remedy("change the name, or remove the CRD of this group that has it")),
        _ => Err(not_yet()),
    }
}

fn not_yet() -> Failure {
    Failure::new(Fault::Passing, "the CRD is not served yet")
}
