//! Reads conditions, phases and JSONPaths, and tells whether a status was written for the current spec.
//!
//! The rules of kinds are built from these, and so are the rules that a user names in an annotation or with `--for`.

use serde_json::Value;

use crate::health::status::Status;
use crate::json::Json;
use crate::manifest::readiness::{Condition, JsonPathTest, Until};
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

/// Whether the object's status as a whole was written for another spec.
pub(super) fn is_lagging(object: &Value) -> bool {
    is_stale(&object["status"], object) || was_compared_to_another_spec(object)
}

/// Whether the status, or any condition, says which generation of the spec it is about.
pub(in crate::health) fn names_its_generation(object: &Value) -> bool {
    let status = &object["status"];
    status["conditions"].items().iter().chain([status]).any(|part| !part["observedGeneration"].is_null())
}

/// An Argo CD Application has no `observedGeneration`. Its status has a copy of the parts of the spec that it is about.
fn was_compared_to_another_spec(application: &Value) -> bool {
    let (spec, compared) = (&application["spec"], &application["status"]["sync"]["comparedTo"]);
    if !compared.is_object() {
        return false;
    }
    let differs = |ours: &Value, theirs: &Value| without_zero_values(ours) != without_zero_values(theirs);
    let source = if spec["sources"].items().is_empty() { "source" } else { "sources" };
    let (destination, compared_destination) = (&spec["destination"], &compared["destination"]);
    // Argo CD may fill in a cluster's address from its name.
    let cluster = if destination["name"].text().is_empty() { "server" } else { "name" };
    // The source of a hydrated Application is not in its spec, and older versions do not copy ignoreDifferences.
    !spec[source].is_null() && differs(&spec[source], &compared[source])
        || [cluster, "namespace"].into_iter().any(|field| differs(&destination[field], &compared_destination[field]))
        || !compared["ignoreDifferences"].is_null()
            && differs(&spec["ignoreDifferences"], &compared["ignoreDifferences"])
}

/// What Go would leave out when it writes the value again becomes null.
fn without_zero_values(value: &Value) -> Value {
    let kept = match value {
        Value::Object(members) => {
            // Helm's values are free-form JSON, which Go keeps as it is.
            let reduce = |key: &str, member: &Value| {
                if key == "valuesObject" { member.clone() } else { without_zero_values(member) }
            };
            let members = members.iter().map(|(key, member)| (key.clone(), reduce(key, member)));
            Value::Object(members.filter(|(_, member)| !member.is_null()).collect())
        }
        Value::Array(items) => items.iter().map(without_zero_values).collect(),
        scalar => scalar.clone(),
    };
    let is_empty =
        kept.as_object().is_some_and(serde_json::Map::is_empty) || kept.as_array().is_some_and(Vec::is_empty);
    if is_empty || kept == "" || kept == false || kept == 0 { Value::Null } else { kept }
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
    let is_current = !is_stale(found, object) && !is_lagging(object);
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

/// Ready when the path selects something, and all that it selects has the value.
pub(in crate::health) fn by_json_path(object: &Value, test: &JsonPathTest) -> Status {
    let selected = test.select(object);
    match selected.iter().find(|found| !test.accepts(found)) {
        None if selected.is_empty() => Health::Progressing.because(format!("{test} selects nothing yet")),
        None if test.reads_status() && is_lagging(object) => unobserved(),
        None => {
            let texts = selected.iter().map(|found| found.as_str().map_or_else(|| found.to_string(), str::to_owned));
            Status { value: Some(texts.collect::<Vec<_>>().join(" ")), ..Health::Ready.because(test.to_string()) }
        }
        Some(found) if test.reads_status() => Health::Progressing.because(format!("{test} is not so: it is {found}")),
        Some(_) => Health::Progressing.because(format!("{test} is not so")),
    }
}

/// A failure, if the criterion holds for the current spec. One selected value is enough.
pub(in crate::health) fn declared_failure(object: &Value, criterion: &Until) -> Option<Status> {
    let state = match criterion {
        Until::Condition(condition) => {
            let is_met = by_condition(object, condition).health == Health::Ready;
            is_met.then(|| describe(find(object, &condition.name)))
        }
        Until::JsonPath(test) => {
            let is_current = !test.reads_status() || !is_lagging(object);
            let is_met = is_current && test.select(object).into_iter().any(|found| test.accepts(found));
            is_met.then(|| test.to_string())
        }
        _ => None,
    };
    state.map(|state| Health::Failed.because(format!("bootapply/failed-when holds: {state}")))
}
