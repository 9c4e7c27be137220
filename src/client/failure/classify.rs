//! Reads an error reply. The HTTP status is not enough: a typo in a manifest is a 500, a new CRD a 404.
//!
//! The server echoes parts of the manifest in its messages. So a reply is classified by its causes where it has any,
//! then by how its message starts, and only then by the words of the message that are outside quotes.

use std::time::Duration;

use http::{Method, StatusCode};
use kube::core::Status;
use kube::core::response::StatusCause;

use super::{Failure, NamedObject, Reason, refusals, wording};
use crate::client::Request;

/// How the message starts when an apply does not fit the schema.
const MALFORMED: [&str; 3] = [
    "failed to create typed patch object",
    "failed to convert new object",
    "failed to create manager for existing fields",
];

/// What the server says when a mutating webhook answers with a patch that cannot be used. It would answer so again.
const UNUSABLE_PATCH: [&str; 11] = [
    "operation does not apply",
    "nonexistent key",
    "invalid index referenced",
    "testing value",
    "Unexpected kind",
    "json: cannot unmarshal",
    "undecodable patch",
    "unsupported patch type",
    "received invalid webhook response",
    "attempted to modify the object",
    "quantities must match",
];

pub(crate) fn classify(request: &Request, code: StatusCode, retry_after: Option<Duration>, body: &[u8]) -> Failure {
    // Any JSON object parses as a Status, such as a proxy's error page.
    let status = serde_json::from_slice(body).ok().filter(Status::is_failure);
    let Some(status) = status else { return not_a_status(request, code, retry_after, body) };
    let causes: &[StatusCause] = status.details.as_ref().map_or(&[], |details| &details.causes);
    let has_cause = |reason: &str| causes.iter().any(|cause| cause.reason == reason);
    let message = status.message.trim().trim_start_matches("Internal error occurred: ");
    let words = wording::without_quotations(message);
    let has = |marker: &str| words.contains(marker);
    let failure = |reason| Failure::new(reason, message);
    let has_field_causes = causes.iter().any(|cause| cause.reason.starts_with("FieldValue"));

    match code.as_u16() {
        // A webhook's author chooses the code, the causes and the rest of the words.
        _ if words.starts_with("admission webhook \"\" denied the request") => {
            let mut denial = failure(Reason::Rejected);
            denial.details.is_webhook_denial = true;
            denial
        }
        409 if has_cause("FieldManagerConflict") => refusals::conflict(causes),
        422 if has_field_causes => refusals::invalid(causes),
        400 | 500 if MALFORMED.iter().any(|start| message.starts_with(start)) => refusals::malformed(message),
        400 if has("cannot be handled as a") || has("strict decoding error") => refusals::malformed(message),
        _ if has(" denied request") => by_policy(message, &words),
        500 if status.reason == "InternalError" && UNUSABLE_PATCH.into_iter().any(has) => failure(Reason::Rejected)
            .remedy("a mutating webhook answered with a patch that cannot be used; mend that webhook"),
        _ if has("failed calling webhook") => {
            let name = between(message, "failed calling webhook \"", "\"").map(str::to_owned);
            failure(Reason::Backend(name)).remedy("check the webhook's pods, Service and CA bundle")
        }
        _ if has("to an invalid group/version") => failure(Reason::StaleVersion)
            .remedy("give the entries of its managedFields an apiVersion that the CRD still has"),
        _ if has("conversion webhook for") => {
            failure(Reason::Backend(None)).remedy("check the CRD's conversion webhook")
        }
        _ if has("request is too large") || has("message larger than max") => too_large(request),
        500 if has("range is full") || has("failed to prune fields") => failure(Reason::Rejected),
        500 if message.starts_with("failed to create typed live object") => {
            let errors = wording::schema_errors(message).join("; ");
            Failure::new(Reason::Malformed, format!("the stored object no longer fits its schema: {errors}"))
                .remedy("mend the stored object, or delete it")
        }
        403 | 405 if has_cause("NamespaceTerminating") || has("definition is terminating") => {
            failure(Reason::Terminating).remedy("wait until it is gone, and create it again")
        }
        403 => forbidden(message, &words),
        404 => not_found(request, &status, message),
        409 if status.reason == "AlreadyExists" => failure(Reason::AlreadyExists),
        _ => by_code(request, code, retry_after, message),
    }
}

fn not_a_status(request: &Request, code: StatusCode, retry_after: Option<Duration>, body: &[u8]) -> Failure {
    let message = wording::foreign(code, body);
    if code == StatusCode::SERVICE_UNAVAILABLE && body.starts_with(b"service unavailable") {
        return Failure::new(Reason::Backend(None), message).remedy("check the APIService of this group, and its pods");
    }
    by_code(request, code, retry_after, &message)
}

fn by_code(request: &Request, code: StatusCode, retry_after: Option<Duration>, message: &str) -> Failure {
    let failure = |reason| Failure::new(reason, message);
    match code.as_u16() {
        401 => Failure::new(Reason::Unauthorized, "the server refused the credentials")
            .remedy("check that the token or certificate is for this cluster, and has not expired"),
        404 => not_served(request),
        409 => failure(Reason::Outdated),
        410 => failure(Reason::Expired),
        413 => too_large(request),
        415 if request.content_type.contains("apply") => {
            Failure::new(Reason::Rejected, format!("the server refuses server-side apply: {message}"))
                .remedy("check that the API behind this kind supports it, and that no proxy filters its content type")
        }
        422 => failure(Reason::Invalid),
        429 => failure(Reason::Throttled(retry_after)).remedy("lower --concurrency"),
        408 | 500.. => failure(Reason::Transient).remedy("check the health of the API server and etcd"),
        _ => failure(Reason::Rejected),
    }
}

/// An admission policy refuses every request while the server cannot load its parameters.
fn by_policy(message: &str, words: &str) -> Failure {
    let cause = words.split_once(" denied request: ").map_or("", |(_, cause)| cause);
    let is_unconfigured = cause.starts_with("failed to configure");
    if is_unconfigured && cause.contains("not yet synced") {
        Failure::new(Reason::Transient, message)
    } else if is_unconfigured && (cause.contains("failed to find resource") || cause.contains("no params found")) {
        Failure::new(Reason::Missing, message).remedy("create the policy's parameters, or their CRD")
    } else {
        Failure::new(Reason::Rejected, message)
    }
}

fn forbidden(message: &str, words: &str) -> Failure {
    let has = |marker: &str| words.contains(marker);
    let failure = |reason| Failure::new(reason, message);
    let missing = |kind, name| about(failure(Reason::Missing), kind, name).remedy("add it to the input");
    if has("status unknown for quota") || has("not yet ready to handle request") {
        failure(Reason::Transient)
    } else if has("exceeded quota") {
        about(failure(Reason::OverQuota), "ResourceQuota", between(message, "exceeded quota: ", ","))
            .remedy("raise the quota, or ask for less")
    } else if has("error looking up service account") {
        missing("ServiceAccount", between(message, "serviceaccount \"", "\""))
    } else if has("no PriorityClass with name") {
        missing("PriorityClass", between(message, "no PriorityClass with name ", " "))
    } else if has("RuntimeClass \"\" not found") {
        missing("RuntimeClass", between(message, "RuntimeClass \"", "\""))
    } else if has("attempting to grant RBAC permissions") || has("User \"\" cannot ") {
        let mut denial =
            failure(Reason::Denied).remedy("grant it; `bootapply rbac` prints the roles that an input needs");
        denial.details.is_about_impersonation = has("cannot impersonate");
        denial
    } else {
        failure(Reason::Rejected)
    }
}

fn not_found(request: &Request, status: &Status, message: &str) -> Failure {
    let creates = request.method == Method::POST || request.content_type.contains("apply");
    match status.details.as_ref().map_or(("", ""), |details| (&details.kind, &details.name)) {
        (_, "") => not_served(request),
        _ if !creates => Failure::new(Reason::NotFound, message),
        ("namespaces", name) => {
            about(Failure::new(Reason::Missing, format!("namespace {name:?} does not exist")), "Namespace", Some(name))
                .remedy("add the Namespace to the input, or pass --create-namespace")
        }
        // The server names the binding's resource, but the role's name.
        (kind, name) if kind.ends_with("rolebindings") => {
            about(Failure::new(Reason::Missing, format!("the role {name:?} does not exist")), "Role", Some(name))
                .remedy("add it to the input")
        }
        _ => Failure::new(Reason::Missing, message),
    }
}

fn not_served(request: &Request) -> Failure {
    Failure::new(Reason::NotServed, format!("the server does not serve {}", request.path))
}

fn too_large(request: &Request) -> Failure {
    let mebibytes = request.body.len() as f64 / f64::from(1 << 20);
    Failure::new(
        Reason::Rejected,
        format!("the object is too large for the server: {mebibytes:.1} MiB ({} bytes)", request.body.len()),
    )
    .remedy("split it; etcd usually takes about 1.5 MiB an object")
}

fn about(mut failure: Failure, kind: &'static str, name: Option<&str>) -> Failure {
    failure.details.named_object = name.map(|name| NamedObject { kind, name: name.to_owned() });
    failure
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reason(code: u16, body: &str) -> Reason {
        classify(&Request::get("/x"), StatusCode::from_u16(code).unwrap(), None, body.as_bytes()).reason
    }

    fn status(message: &str) -> String {
        json!({ "status": "Failure", "message": message }).to_string()
    }

    #[test]
    fn the_message_decides_where_the_code_cannot() {
        assert_eq!(reason(500, &status("etcdserver: leader changed")), Reason::Transient);
        assert_eq!(reason(500, &status("etcdserver: request is too large")), Reason::Rejected);
        assert_eq!(reason(500, &status("admission webhook \"a\" denied the request: no")), Reason::Rejected);
        assert_eq!(reason(500, &status("conversion webhook for a/v1, Kind=B failed")), Reason::Backend(None));
        assert_eq!(reason(403, &status("status unknown for quota: q")), Reason::Transient);
        assert_eq!(reason(403, &status("exceeded quota: q")), Reason::OverQuota);
        assert_eq!(reason(403, &status("pod rejected: RuntimeClass \"x\" not found")), Reason::Missing);
    }

    #[test]
    fn a_webhook_that_patches_a_deletion_is_not_retried() {
        let message = "Internal error occurred: admission webhook \"a\" attempted to modify the object, which is not \
            supported for this operation";
        let body = json!({ "status": "Failure", "reason": "InternalError", "message": message });
        assert_eq!(reason(500, &body.to_string()), Reason::Rejected);
    }

    #[test]
    fn a_404_from_elsewhere_does_not_mean_that_the_object_is_absent() {
        assert_eq!(reason(404, "<html>Not Found</html>"), Reason::NotServed);
        assert_eq!(reason(404, r#"{"error": "no route"}"#), Reason::NotServed);
    }

    #[test]
    fn words_that_the_server_echoes_decide_nothing() {
        let cause =
            json!({ "reason": "FieldValueInvalid", "field": "spec.a", "message": "Invalid value: \"x\": too short" });
        for words in ["failed calling webhook", "request is too large", "a denied request", "conversion webhook for"] {
            let invalid = json!({ "status": "Failure", "message": words, "details": { "causes": [cause] } });
            assert_eq!(reason(422, &invalid.to_string()), Reason::Invalid);
            let typed =
                format!("failed to create typed patch object (a/b; v1, Kind=A): .a: expected map, got &{{{words}}}");
            assert_eq!(reason(500, &status(&typed)), Reason::Malformed);
            assert_eq!(
                reason(403, &status(&format!("roles \"{words}\" is forbidden: User \"u\" cannot get"))),
                Reason::Denied
            );
        }
    }

    #[test]
    fn a_policy_is_retried_only_while_it_is_starting() {
        let denial = |cause: &str| {
            let preamble =
                "configmaps \"c\" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request";
            reason(422, &status(&format!("{preamble}: {cause}")))
        };
        assert_eq!(
            denial("failed to configure binding: paramKind kind `A` not yet synced to use for admission"),
            Reason::Transient
        );
        assert_eq!(
            denial("failed to configure policy: failed to find resource referenced by paramKind: 'A'"),
            Reason::Missing
        );
        assert_eq!(denial("the data is not yet synced"), Reason::Rejected);
    }
}
