//! Reads conditions, phases and `observedGeneration`.

use serde_json::Value;

use super::assessment::Status;
use crate::json::Json;
use crate::manifest::readiness::Condition;
use crate::report::Health;

const UNOBSERVED: &str = "its controller has not seen this version yet";

/// The newest condition of each type in a status. Some controllers append, and keep the older ones.
pub(super) fn latest(status: &Value) -> Vec<&Value> {
    let mut newest = std::collections::BTreeMap::<&str, &Value>::new();
    for condition in status["conditions"].items().iter().filter(|condition| condition["type"].is_string()) {
        let kept = newest.entry(condition["type"].text()).or_insert(condition);
        if condition["lastTransitionTime"].text() >= kept["lastTransitionTime"].text() {
            *kept = condition;
        }
    }
    newest.into_values().collect()
}

/// The newest condition of this type, or null.
pub(super) fn find<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut conditions = latest(&object["status"]).into_iter();
    conditions.find(|condition| condition["type"].text().eq_ignore_ascii_case(name)).unwrap_or(&Value::Null)
}

/// A condition's status. A few controllers write a boolean.
pub(super) fn status_of(condition: &Value) -> &str {
    match &condition["status"] {
        Value::Bool(true) => "True",
        Value::Bool(false) => "False",
        status => status.text(),
    }
}

pub(super) fn holds(condition: &Value) -> bool {
    status_of(condition).eq_ignore_ascii_case("True")
}

pub(super) fn is_true(object: &Value, name: &str) -> bool {
    holds(find(object, name))
}

/// Whether a status, or a condition, was written for an older spec.
pub(super) fn is_stale(status: &Value, object: &Value) -> bool {
    let observed = &status["observedGeneration"];
    let observed = observed.as_i64().or_else(|| observed.text().parse().ok());
    observed.is_some_and(|observed| observed < object["metadata"]["generation"].count())
}

pub(super) fn lagging(object: &Value) -> Option<Status> {
    is_stale(&object["status"], object).then(unobserved)
}

pub(super) fn unobserved() -> Status {
    Health::Progressing.because(UNOBSERVED)
}

/// A controller that fails often leaves `observedGeneration` behind, so its complaint is shown too.
pub(super) fn unobserved_with(complaint: &str) -> Status {
    Health::Progressing.because(format!("{UNOBSERVED}; {complaint}"))
}

/// `Type=Status: Reason: message`, as far as they are given.
pub(in crate::health) fn describe(condition: &Value) -> String {
    let state = format!("{}={}", condition["type"].text(), status_of(condition));
    join(&[&state, condition["reason"].text(), condition["message"].text()])
}

/// Joins the parts that are not empty with colons.
pub(super) fn join(parts: &[&str]) -> String {
    parts.iter().copied().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

pub(in crate::health) fn by_condition(object: &Value, wanted: &Condition) -> Status {
    let found = find(object, &wanted.name);
    if found.is_null() {
        return Health::Progressing.because(format!("it has no {} condition yet", wanted.name));
    }
    let is_current = !is_stale(found, object) && !is_stale(&object["status"], object);
    match (status_of(found).eq_ignore_ascii_case(&wanted.status), is_current) {
        (true, true) => Health::Ready.because(wanted.to_string()),
        (true, false) => unobserved(),
        (false, true) => Health::Progressing.because(describe(found)),
        (false, false) => unobserved_with(&describe(found)),
    }
}

pub(in crate::health) fn by_phase(object: &Value, wanted: &str) -> Status {
    match object["status"]["phase"].text() {
        "" => Health::Progressing.because("it has no phase yet"),
        phase if phase.eq_ignore_ascii_case(wanted) => Health::Ready.because(phase),
        phase => Health::Progressing.because(phase),
    }
}
