//! Waits until the server accepts objects of a CustomResourceDefinition's kind, which comes before discovery lists it.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

use super::context::Context;
use crate::client::{Failure, Reason, Request, Resource};
use crate::cluster::Retry;
use crate::json::Json;
use crate::kinds::CRD;
use crate::manifest::{Definition, Manifest, decode_base64};
use crate::plan::Step;
use crate::report::Outcome;

/// The polling interval. The server usually accepts a CRD's names within a few polls.
const BETWEEN_LOOKUPS: Duration = Duration::from_millis(40);
/// For this long only discovery is polled, which is cheapest and usually enough. Then the CRD's metadata is read.
const DISCOVERY_ONLY: Duration = Duration::from_millis(600);
/// The server names one CRD at a time, so a new CRD may wait this long behind others before it is worth reading.
const NAMING_QUEUE: Duration = Duration::from_secs(4);
/// Reading a large CRD costs the server as much as naming it, so its conditions are read only this often.
const BETWEEN_READS: Duration = Duration::from_millis(600);

pub(super) fn resource() -> Resource {
    Resource::of::<CustomResourceDefinition>()
}

/// None unless the step is a whole, well-formed CRD.
pub(super) fn with_definition<T>(
    context: &Context<'_>,
    index: usize,
    read: impl FnOnce(&Definition) -> T,
) -> Option<T> {
    let step = &context.plan.steps[index];
    match context.definitions.get(&index) {
        Some(definition) => Some(read(definition)),
        None if step.provides(CRD) => Definition::of(&step.manifest).as_ref().map(read),
        None => None,
    }
}

/// Refuses a CRD that the server would store and then never serve.
pub(super) fn check(context: &Context<'_>, index: usize) -> Result<(), Failure> {
    if with_definition(context, index, |definition| definition.served().count()) == Some(0) {
        let failure = Failure::new(Reason::Rejected, "it serves no version");
        return Err(failure.remedy("set served: true on one of its versions"));
    }
    Ok(())
}

/// Whether the CRD's conversion webhook has a caBundle that holds no certificate. A blank caBundle such as `Cg==` does
/// not count, since it is never sent.
pub(super) fn has_placeholder_ca(crd: &Manifest) -> bool {
    #[derive(serde::Deserialize)]
    struct Crd {
        spec: Spec,
    }
    #[derive(serde::Deserialize)]
    struct Spec {
        conversion: Value,
    }
    let Ok(Crd { spec }) = serde_json::from_str(crd.json()) else { return false };
    let bundle = decode_base64(spec.conversion["webhook"]["clientConfig"]["caBundle"].text()).unwrap_or_default();
    !bundle.trim_ascii().is_empty() && !String::from_utf8_lossy(&bundle).contains("-----BEGIN CERTIFICATE-----")
}

pub(super) async fn await_served(context: &Context<'_>, index: usize, outcome: Outcome) -> Result<(), Failure> {
    let first_version = |definition: &Definition| Some(Resource::defined_by(definition, definition.served().next()?));
    let Some(defined) = with_definition(context, index, first_version).flatten() else { return Ok(()) };
    let (cluster, step) = (context.cluster, &context.plan.steps[index]);
    let mut retry = Retry::paced(cluster.run(), step.id.to_string(), BETWEEN_LOOKUPS);
    let mut next_read = match outcome {
        Outcome::Created => NAMING_QUEUE,
        // Right after an update, the conditions are still those of the old names.
        Outcome::Configured => BETWEEN_READS,
        _ => Duration::ZERO,
    };
    loop {
        if outcome == Outcome::Created && retry.elapsed() >= DISCOVERY_ONLY {
            match naming(context, step, &defined).await {
                Naming::Accepted => return Ok(()),
                Naming::Doubtful => next_read = next_read.min(retry.elapsed()),
                Naming::Pending => {}
            }
        } else if cluster.mapper().serves(&defined).await.unwrap_or(false) {
            return Ok(());
        }
        let mut failure = not_yet();
        if retry.elapsed() >= next_read {
            next_read = retry.elapsed() + BETWEEN_READS;
            match read_conditions(context, step, &defined).await {
                Ok(()) => return Ok(()),
                Err(found) => failure = found,
            }
        }
        retry.pause(failure).await?;
    }
}

/// What a new CRD's metadata tells of its names.
enum Naming {
    Pending,
    Accepted,
    /// A name was refused, or the metadata may not be read. The conditions tell more.
    Doubtful,
}

/// The server lists a name in the managedFields of the CRD's status only if it accepts that name.
async fn naming(context: &Context<'_>, step: &Step, defined: &Resource) -> Naming {
    let from_cache = Request::get(resource().object_path(&step.id)).with("resourceVersion", "0").metadata_only();
    let crd = match context.cluster.send(from_cache).await.and_then(|reply| reply.object()) {
        Ok(crd) => crd,
        Err(failure) if failure.reason == Reason::Denied => return Naming::Doubtful,
        Err(_) => return Naming::Pending,
    };
    let mut entries = crd["metadata"]["managedFields"].items().iter();
    let Some(status) = entries.find(|entry| entry["subresource"] == "status") else { return Naming::Pending };
    let accepted = &status["fieldsV1"]["f:status"]["f:acceptedNames"];
    let short_names = (!defined.short_names.is_empty()).then_some("f:shortNames");
    let mut names = ["f:kind", "f:listKind", "f:plural", "f:singular"].into_iter().chain(short_names);
    if names.all(|name| accepted[name].is_object()) { Naming::Accepted } else { Naming::Doubtful }
}

async fn read_conditions(context: &Context<'_>, step: &Step, defined: &Resource) -> Result<(), Failure> {
    match context.cluster.get(&resource(), &step.id).await {
        Ok(Some(crd)) => by_conditions(&crd),
        Ok(None) => Err(deleted()),
        // A user who may not read CRDs has only discovery, which never lists a CRD with a placeholder caBundle.
        Err(failure) if failure.reason == Reason::Denied => {
            let is_listed =
                matches!(context.cluster.mapper().lookup(&defined.kind, &defined.version).await, Ok(Some(_)));
            if is_listed || has_placeholder_ca(&step.manifest) { Ok(()) } else { Err(not_yet()) }
        }
        Err(failure) => Err(failure),
    }
}

pub(super) fn deleted() -> Failure {
    Failure::new(Reason::Rejected, "it was deleted right after it was applied")
}

/// Accepted names are enough. `Established` lags five seconds on a cluster with several servers, and
/// stays false while a conversion webhook lacks its CA, which a later object of the input may inject.
fn by_conditions(crd: &Value) -> Result<(), Failure> {
    let names = crd.condition("NamesAccepted");
    match names["status"].text() {
        "True" => Ok(()),
        "False" => Err(Failure::new(
            Reason::Rejected,
            format!("its names were refused ({}): {}", names["reason"].text(), names["message"].text()),
        )
        .remedy("change the name, or remove the CRD of this group that has it")),
        _ => Err(not_yet()),
    }
}

fn not_yet() -> Failure {
    Failure::new(Reason::Transient, "the CRD is not served yet")
}
