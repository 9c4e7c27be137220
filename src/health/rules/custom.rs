//! The rule for custom resources: an operator's own rule, else the conventions, else what the CRD promises.

use serde_json::Value;

use super::conditions::{is_lagging, is_stale, join, latest, unobserved, unobserved_with};
use super::{RelatedObjects, StatusSchema};
use super::{conventions, operators};
use crate::health::status::Status;
use crate::id::GroupKind;
use crate::json::Json;
use crate::report::Health;

pub(super) fn assess(kind: &GroupKind, object: &Value, related: &dyn RelatedObjects) -> Status {
    // An operator's rule would wait for ever for a status that this kind cannot have.
    let cannot_report = || object["status"].is_null() && related.reporting() == StatusSchema::Never;
    if operators::is_configuration(kind, object) || cannot_report() {
        return Health::Ready.because("exists");
    }
    let suspension = operators::suspension(kind, object);
    let is_lagging = is_lagging(object);
    let understood =
        operators::operator_rule(kind, object, related).or_else(|| conventions::assess(&kind.kind, object));
    let verdict = match understood {
        Some(verdict) if !is_lagging => verdict,
        None if !is_lagging => by_schema(object, related.reporting(), suspension.is_none() && related.is_young()),
        Some(verdict) if verdict.health == Health::Ready => unobserved(),
        Some(verdict) if !is_stale(&object["status"], object) => unobserved_with(&verdict.detail),
        _ => match conventions::summarize_status(&object["status"]) {
            said if said.is_empty() => unobserved(),
            said => unobserved_with(&said),
        },
    };
    // Most controllers acknowledge the change that suspends an object. Flux's do not.
    let may_catch_up = is_lagging && related.is_young() && !operators::is_flux(kind);
    match suspension {
        Some(setting) if verdict.health == Health::Progressing && !may_catch_up => Health::Failed
            .because(format!("it is suspended or paused by {setting}, so it cannot become ready: {}", verdict.detail)),
        _ => verdict,
    }
}

/// For a status that decides nothing. While the object `is_young`, its controller may still write a better one.
fn by_schema(object: &Value, reporting: StatusSchema, is_young: bool) -> Status {
    let status = &object["status"];
    let conditions = latest(status);
    let said = conventions::summarize_status(status);
    let promises_conditions = reporting == StatusSchema::Conditions || status["conditions"].is_array();
    let has_state = !conventions::states(status).is_empty();
    // By kstatus's convention, a controller that has nothing to complain of is done.
    let is_content =
        !has_state && conditions.iter().all(|condition| matches!(condition["type"].text(), "Reconciling" | "Stalled"));
    if reporting == StatusSchema::Never {
        Health::Ready.because("exists")
    } else if promises_conditions && conditions.is_empty() {
        Health::Progressing.because(join(&["it has no conditions yet", &said]))
    } else if is_content && status["observedGeneration"].is_i64() {
        Health::Ready.because("its controller has seen this version")
    } else if is_young && (reporting == StatusSchema::MayHaveStatus || !conditions.is_empty()) {
        Health::Progressing.because(join(&["it has no Ready condition yet", &said]))
    } else if conventions::has_working_parts(object) {
        Health::Ready.because(said)
    } else {
        Health::Unknown.because(join(&["it has no Ready condition", &said]))
    }
}
