//! Reads the replies that refuse an object's content: conflicts, schema errors and invalid fields.

use kube::core::response::StatusCause;

use super::{ConflictingManager, Failure, Reason, Refusal, RefusedField, wording};

/// How built-in kinds word a field that cannot change. A dry-run create finds the refusals that are worded otherwise.
const IMMUTABLE: [&str; 14] = [
    "is immutable",
    "may not change once set",
    "may not be changed",
    "cannot be set once created",
    "cannot be cleared once set",
    "item may not be added",
    "item may not be removed",
    "cannot change roleRef",
    "updates to parameters are forbidden",
    "updates to provisioner are forbidden",
    "updates to reclaimPolicy are forbidden",
    "updates to statefulset spec",
    "pod updates may not change",
    "field cannot be modified",
];

/// Each cause reads `conflict with "MANAGER" with subresource "NAME" using VERSION`; the subresource is optional.
pub(super) fn conflict(causes: &[StatusCause]) -> Failure {
    Failure::conflict(causes.iter().map(|cause| {
        let mut quoted = cause.message.split('"').skip(1).step_by(2).map(str::to_owned);
        let (manager, subresource) = (quoted.next().unwrap_or_default(), quoted.next().unwrap_or_default());
        ConflictingManager { field: cause.field.clone(), manager, subresource }
    }))
}

pub(super) fn malformed(message: &str) -> Failure {
    let lines = wording::schema_errors(message);
    let unknown = |line: &String| {
        let path = line.strip_suffix(": unknown field")?.trim_start_matches('.');
        Some(RefusedField { path: path.to_owned(), reason: Refusal::Unknown })
    };
    Failure::malformed(&lines, lines.iter().filter_map(unknown).collect())
}

pub(super) fn invalid(causes: &[StatusCause]) -> Failure {
    // The server adds this cause to any other error.
    let causes: Vec<_> =
        causes.iter().filter(|cause| !wording::reason(&cause.message).contains("rules were not checked")).collect();
    let fields: Vec<_> =
        causes.iter().map(|cause| RefusedField { path: cause.field.clone(), reason: refusal(cause) }).collect();
    let describe = |(cause, field): (&&StatusCause, &RefusedField)| match (cause.field.as_str(), field.reason) {
        (path, Refusal::Immutable) => format!("{path}: field is immutable"),
        ("" | "<nil>" | "patch", _) => wording::field_error(cause),
        (path, _) => format!("{path}: {}", wording::field_error(cause)),
    };
    let message = causes.iter().zip(&fields).map(describe).collect::<Vec<_>>().join("; ");

    let (reason, remedy) = if let Some(remedy) = causes.iter().find_map(|cause| obstacle_in_the_cluster(cause)) {
        (Reason::Rejected, remedy)
    } else if !fields.is_empty() && fields.iter().all(|field| field.reason == Refusal::Immutable) {
        (Reason::Immutable, "undo the change, or delete the object and apply again")
    } else {
        (Reason::Invalid, "correct the manifest")
    };
    let mut failure = Failure::new(reason, message).remedy(remedy);
    failure.details.fields = fields;
    failure
}

fn refusal(cause: &StatusCause) -> Refusal {
    let reason = wording::reason(&cause.message);
    if IMMUTABLE.iter().any(|marker| reason.contains(marker)) {
        Refusal::Immutable
    } else if reason.ends_with(": \"null\"") {
        Refusal::Null
    } else if matches!(cause.reason.as_str(), "FieldValueInvalid" | "FieldValueForbidden") {
        Refusal::NotAllowed
    } else {
        Refusal::Other
    }
}

/// The remedy for a refusal of a manifest that is right in itself.
fn obstacle_in_the_cluster(cause: &StatusCause) -> Option<&'static str> {
    let is_address = cause.field.starts_with("spec.clusterIP") || cause.field.to_lowercase().ends_with("nodeport");
    let reason = wording::reason(&cause.message);
    if is_address && reason.contains("is already allocated") {
        Some(
            "another Service holds it; if this Service was renamed, delete the old one first, \
             since --prune deletes only after a successful apply",
        )
    } else if is_address && (reason.contains("valid range") || reason.contains("failed to allocate")) {
        Some("choose one in the range that this cluster gives to Services")
    } else if cause.field.starts_with("status.storedVersions") {
        Some(
            "objects may still be stored in that version; keep it in spec.versions with served: false, \
             or migrate the objects and remove it from the CRD's status.storedVersions",
        )
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(field: &str, message: &str) -> Failure {
        invalid(&[StatusCause { reason: "FieldValueInvalid".into(), message: message.into(), field: field.into() }])
    }

    #[test]
    fn a_value_that_speaks_of_immutability_is_not_an_immutable_field() {
        assert_eq!(refused("spec.a", "Invalid value: \"is immutable\": must be a number").reason, Reason::Invalid);
        assert_eq!(refused("spec.a", "Invalid value: 1: cannot be cleared once set").reason, Reason::Immutable);
        assert_eq!(refused("spec.a[0]", "Forbidden: item may not be added").reason, Reason::Immutable);
    }

    #[test]
    fn an_echoed_value_is_left_out_unless_it_is_a_name_or_label() {
        assert_eq!(
            refused("spec.a", "Invalid value: \"hunter2\": too short").message,
            "spec.a: Invalid value: too short"
        );
        assert!(refused("metadata.labels", "Invalid value: \"a b\": no spaces").message.contains("\"a b\""));
    }

    #[test]
    fn a_rules_message_is_whole_with_and_without_a_value_before_it() {
        let values = ["", "\"object\": ", "null: ", "-3: ", "true: ", r#"{"a":"b: c"}: "#, "[]interface {}{\"a b\"}: "];
        for message in [
            "must not be set for ['TCP', 'UDP']",
            "size cannot shrink: restore a backup",
            "spec.ports[0]: too low",
            "\"a\" is reserved: choose another",
            "3 is the most",
        ] {
            for value in values {
                let failure = refused("spec", &format!("Invalid value: {value}{message}"));
                assert_eq!(failure.message, format!("spec: Invalid value: {message}"));
            }
        }
        assert_eq!(refused("spec", "Invalid value: v1.Key{Text:\"hunter2\"}").message, "spec: Invalid value");
        assert_eq!(refused("spec", "Invalid value: the class is immutable: sorry").reason, Reason::Immutable);
    }

    #[test]
    fn a_conflict_names_each_manager_and_its_subresource() {
        let cause =
            |message: &str| StatusCause { message: message.into(), reason: String::new(), field: String::new() };
        let managers = conflict(&[
            cause("conflict with \"helm\""),
            cause("conflict with \"kubectl\" with subresource \"scale\" using apps/v1"),
        ]);
        let managers: Vec<_> =
            managers.details.managers.iter().map(|entry| (&*entry.manager, &*entry.subresource)).collect();
        assert_eq!(managers, [("helm", ""), ("kubectl", "scale")]);
    }

    #[test]
    fn a_schema_error_gives_paths_and_no_line_of_an_echoed_value() {
        let failure = malformed(
            "failed to create typed patch object (a/b; apps/v1, Kind=Deployment): errors:\n  .spec.a: expected map, got \
             &{first\n.second: line}\n  .spec.replica: field not declared in schema",
        );
        assert_eq!(failure.message, ".spec.a: expected map; .spec.replica: unknown field");
        assert_eq!(failure.details.paths(Refusal::Unknown).collect::<Vec<_>>(), ["spec.replica"]);
        let strict =
            malformed("X in version \"v1\" cannot be handled as a X: strict decoding error: unknown field \"a.b\"");
        assert_eq!(strict.details.paths(Refusal::Unknown).collect::<Vec<_>>(), ["a.b"]);
    }
}
