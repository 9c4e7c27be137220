//! Reads a custom resource's status by the conventions in common use.
//!
//! A summary condition such as Ready comes first. Every other part of the status that is understood gives a [`Sign`],
//! and the worst sign decides. The better the summary, the fewer signs can contradict it.

use serde_json::Value;

use super::conditions::{by_condition, describe, find, holds, is_stale, is_true, join, latest, status_of, unobserved};
use super::words::{self, Meaning};
use crate::health::status::Status;
use crate::json::Json;
use crate::manifest::readiness::Condition;
use crate::report::Health;

/// What operators call their summary condition, best first.
const SUMMARIES: [&str; 4] = ["Ready", "Available", "Programmed", "Accepted"];
/// Conditions about the whole object, which count even beside `Ready=True`.
const OVERALL: [&str; 7] = ["Degraded", "Error", "Failed", "Failure", "Healthy", "Reconciled", "Synced"];
/// Conditions that tell of success where there is no summary.
const CONCLUSIVE: [&str; 9] =
    ["Admitted", "Complete", "Completed", "Established", "Healthy", "Reconciled", "Succeeded", "Successful", "Valid"];
const STATE_FIELDS: [&str; 4] = ["phase", "state", "status", "health"];
const READY_FLAGS: [&str; 3] = ["ready", "readyToUse", "healthy"];
/// Lists in a status whose entries have conditions of their own.
const NESTED_LISTS: [&str; 4] = ["parents", "ancestors", "listeners", "ingress"];
/// How many levels of objects below `status` are searched for the states of parts.
const PART_DEPTH: usize = 2;

/// One thing that a status says.
struct Sign {
    meaning: Meaning,
    text: String,
}

/// None when the status says nothing that is understood.
pub(super) fn assess(kind: &str, object: &Value) -> Option<Status> {
    let stalled = find(object, "Stalled");
    if holds(stalled) && !is_stale(stalled, object) {
        return Some(Health::Failed.because(describe(stalled)));
    }
    let summary = SUMMARIES.into_iter().find(|name| find(object, name).is_object());
    let by_summary = summary.map(|name| by_condition(object, &Condition::is_true(name)));
    if by_summary.as_ref().is_some_and(|verdict| verdict.health != Health::Ready) {
        return by_summary;
    }
    if is_true(object, "Reconciling") {
        return Some(Health::Progressing.because(describe(find(object, "Reconciling"))));
    }

    let status = &object["status"];
    let mut signs = of_states(kind, status, summary.is_some());
    let has_state = !signs.is_empty();
    signs.extend(latest(status).into_iter().filter_map(|condition| of_condition(condition, object, summary)));
    signs.extend(of_nested_conditions(object));
    if summary != Some("Ready") {
        signs.extend(of_replicas(object));
        signs.extend(of_flags(status));
    }
    if summary.is_none() && !has_state {
        of_parts(status, PART_DEPTH, &mut signs);
    }
    signs.extend(of_only_false_conditions(status, !signs.is_empty()));
    match signs.into_iter().min_by_key(|sign| sign.meaning) {
        Some(sign) if sign.meaning != Meaning::Good => Some(Health::Progressing.because(sign.text)),
        good => by_summary.or(good.map(|sign| Health::Ready.because(sign.text))),
    }
}

/// Whether current conditions tell that parts of the object work, such as `PodsHealthy=True`.
pub(super) fn has_working_parts(object: &Value) -> bool {
    latest(&object["status"]).into_iter().any(|condition| {
        let name = condition["type"].text();
        // Synced only says that the spec was passed on.
        name != "Synced" && holds(condition) && words::of_condition(name) == Some(Meaning::Good)
    })
}

/// The controller's free text beside a phase.
pub(super) fn message(status: &Value) -> &str {
    let fields = ["message", "errorMessage", "error", "phaseReason", "reason", "description"];
    fields.into_iter().map(|field| status[field].text()).find(|text| !text.is_empty()).unwrap_or_default()
}

/// The phases and states in a status, by field, whether or not they are understood.
pub(super) fn states(status: &Value) -> Vec<(&'static str, &str)> {
    let state = |field: &'static str| {
        let value = &status[field];
        let text = [value, &value["status"], &value["state"]].into_iter().find_map(Value::as_str);
        text.filter(|text| !text.is_empty()).map(|text| (field, text))
    };
    STATE_FIELDS.into_iter().filter_map(state).collect()
}

fn of_states(kind: &str, status: &Value, has_summary: bool) -> Vec<Sign> {
    let mut signs = Vec::new();
    for (field, state) in states(status) {
        let is_unfinished = state.eq_ignore_ascii_case("running") && words::runs_to_completion(kind);
        let meaning = if is_unfinished {
            Some(Meaning::Busy)
        } else if has_summary {
            words::of_state_beside_summary(state)
        } else {
            words::of_state(state)
        };
        let text = join(&[&format!("{field} {state}"), message(status)]);
        signs.extend(meaning.map(|meaning| Sign { meaning, text }));
    }
    signs
}

/// Fields such as `updateStatus` and `server.state`. What is named `last...` or `previous...` is history.
fn of_parts(status: &Value, depth: usize, signs: &mut Vec<Sign>) {
    for (field, value) in status.entries() {
        let name = field.to_lowercase();
        if name.starts_with("last") || name.starts_with("previous") {
            continue;
        }
        if value.is_object() && depth > 0 {
            of_parts(value, depth - 1, signs);
        } else if STATE_FIELDS.iter().any(|suffix| name.ends_with(suffix)) {
            let text = join(&[&format!("{field} {}", value.text()), message(status)]);
            signs.extend(words::of_state(value.text()).map(|meaning| Sign { meaning, text }));
        }
    }
}

/// A controller that reports conditions has achieved nothing while none is true, unless all are false in good health:
/// faults, kstatus's Reconciling, and beside `other_signs` any that tells of work under way.
fn of_only_false_conditions(status: &Value, other_signs: bool) -> Option<Sign> {
    let conditions = latest(status);
    let is_lack = |condition: &&Value| match words::of_condition(condition["type"].text()) {
        Some(Meaning::Bad) => false,
        Some(Meaning::Busy) if other_signs || condition["type"] == "Reconciling" => false,
        _ => !status_of(condition).is_empty(),
    };
    (!conditions.iter().any(|condition| holds(condition)) && conditions.iter().any(is_lack))
        .then(|| Sign { meaning: Meaning::Busy, text: join(&["no condition is true", &summarize_status(status)]) })
}

/// The better the summary condition, the fewer other conditions can contradict it.
fn of_condition(condition: &Value, object: &Value, summary: Option<&str>) -> Option<Sign> {
    let name = condition["type"].text();
    let is_overall = OVERALL.contains(&name);
    if summary == Some("Ready") && !is_overall {
        return None;
    }
    let meaning = match (words::of_condition(name)?, holds(condition)) {
        (Meaning::Bad, true) => Meaning::Bad,
        (Meaning::Busy, _) if condition["reason"] == "ProgressDeadlineExceeded" => Meaning::Bad,
        // In a Deployment and in OLM v1, Progressing stays true after a rollout.
        (Meaning::Busy, true) if matches!(condition["reason"].text(), "NewReplicaSetAvailable" | "Succeeded") => {
            return None;
        }
        (Meaning::Busy, true) if summary.is_none() => Meaning::Busy,
        (Meaning::Good, false) if summary.is_none() || is_overall => Meaning::Busy,
        (Meaning::Good, true) if summary.is_none() && is_stale(condition, object) => {
            return Some(Sign { meaning: Meaning::Busy, text: unobserved().detail });
        }
        (Meaning::Good, true) if CONCLUSIVE.contains(&name) => Meaning::Good,
        _ => return None,
    };
    Some(Sign { meaning, text: describe(condition) })
}

fn of_nested_conditions(object: &Value) -> Vec<Sign> {
    let mut signs = Vec::new();
    for list in NESTED_LISTS {
        for entry in object["status"][list].items().iter().filter(|entry| !is_former_parent(entry, object)) {
            let names = [&entry["name"], &entry["parentRef"]["name"], &entry["ancestorRef"]["name"], &entry["host"]];
            let place = format!("{list}[{}]", names.into_iter().find_map(Value::as_str).unwrap_or_default());
            for condition in latest(entry) {
                let meaning = match (condition["type"].text(), holds(condition)) {
                    ("Accepted" | "Admitted" | "Programmed" | "ResolvedRefs", false) | ("Conflicted", true) => {
                        Meaning::Bad
                    }
                    ("Accepted" | "Admitted", true) if is_stale(condition, object) => {
                        signs.push(Sign { meaning: Meaning::Busy, text: join(&[&place, &unobserved().detail]) });
                        continue;
                    }
                    ("Accepted" | "Admitted", true) => Meaning::Good,
                    _ => continue,
                };
                signs.push(Sign { meaning, text: join(&[&place, &describe(condition)]) });
            }
        }
    }
    signs
}

/// A route's status may keep an entry for a parent that its spec no longer names.
fn is_former_parent(entry: &Value, route: &Value) -> bool {
    let (parent, wanted) = (&entry["parentRef"], route["spec"]["parentRefs"].items());
    let is_same = |wanted: &Value| wanted["name"] == parent["name"] && wanted["sectionName"] == parent["sectionName"];
    parent.is_object() && !wanted.iter().any(is_same) && latest(entry).iter().any(|found| is_stale(found, route))
}

fn of_replicas(object: &Value) -> Option<Sign> {
    let status = &object["status"];
    let desired = [&object["spec"]["replicas"], &status["desiredReplicas"], &status["replicas"]];
    let desired = desired.into_iter().find_map(Value::as_i64)?;
    let ready = ["readyReplicas", "availableReplicas"].into_iter().filter_map(|field| status[field].as_i64()).min()?;
    let updated = status["updatedReplicas"].as_i64().or(status["upToDateReplicas"].as_i64()).unwrap_or(desired);
    let meaning = if ready.min(updated) < desired { Meaning::Busy } else { Meaning::Good };
    Some(Sign { meaning, text: format!("{desired} desired, {updated} updated, {ready} ready") })
}

fn of_flags(status: &Value) -> Vec<Sign> {
    let mut signs = Vec::new();
    for field in READY_FLAGS {
        let Some(is_set) = status[field].as_bool() else { continue };
        let meaning = if is_set { Meaning::Good } else { Meaning::Busy };
        signs.push(Sign { meaning, text: join(&[&format!("{field} is {is_set}"), message(status)]) });
    }
    let errors = [&status["error"], &status["error"]["message"], &status["errors"][0]];
    if let Some(error) = errors.into_iter().map(Json::text).find(|text| !text.is_empty()) {
        signs.push(Sign { meaning: Meaning::Bad, text: format!("error: {error}") });
    }
    signs
}

/// All that a status says, for the reader to judge.
pub(super) fn summarize_status(status: &Value) -> String {
    let states = states(status).into_iter().map(|(field, state)| format!("{field} {state}"));
    let conditions = latest(status).into_iter().filter(|condition| !status_of(condition).is_empty()).map(describe);
    let message = Some(message(status).to_owned()).filter(|message| !message.is_empty());
    states.chain(conditions).chain(message).collect::<Vec<_>>().join("; ")
}
