//! The rules that a user names, by a JSONPath or in `bootapply/failed-when`.

use serde_json::Value;

use super::assessment::Status;
use super::conditions::{by_condition, describe, find, is_stale, lagging};
use crate::manifest::readiness::{Criterion, JsonPathTest};
use crate::report::Health;

/// Ready when the path selects something, and all that it selects has the value.
pub(in crate::health) fn by_json_path(object: &Value, test: &JsonPathTest) -> Status {
    let selected = test.select(object);
    match selected.iter().find(|found| !test.accepts(found)) {
        None if selected.is_empty() => Health::Progressing.because(format!("{test} selects nothing yet")),
        None => lagging(object).filter(|_| test.reads_status()).unwrap_or(Health::Ready.because(test.to_string())),
        Some(found) if test.reads_status() => Health::Progressing.because(format!("{test} is not so: it is {found}")),
        Some(_) => Health::Progressing.because(format!("{test} is not so")),
    }
}

/// A failure, if the criterion holds for the current spec. One selected value is enough.
pub(in crate::health) fn declared_failure(object: &Value, criterion: &Criterion) -> Option<Status> {
    let state = match criterion {
        Criterion::Condition(condition) => {
            let is_met = by_condition(object, condition).health == Health::Ready;
            is_met.then(|| describe(find(object, &condition.name)))
        }
        Criterion::JsonPath(test) => {
            let is_current = !test.reads_status() || !is_stale(&object["status"], object);
            let is_met = is_current && test.select(object).into_iter().any(|found| test.accepts(found));
            is_met.then(|| test.to_string())
        }
    };
    state.map(|state| Health::Failed.because(format!("bootapply/failed-when holds: {state}")))
}
