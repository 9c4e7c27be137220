//! Why a request failed, and how long it is worth retrying.
//!
//! A [`Failure`] has a [`Reason`], which `classify` reads from the server's reply and which is reported to the user.
//! Its [`RetryPolicy`] follows from the reason. A caller that knows more, such as a dry run that cannot make a missing
//! namespace appear, changes the policy and leaves the reason alone.

mod classify;
mod refusals;
mod wording;

use std::time::Duration;

use http::Method;

pub(crate) use self::classify::classify;
use crate::client::Request;
use crate::error::{Error, Problem};
use crate::report::FailureKind;
use crate::run::Stop;

const CONFLICT_REMEDY: &str = "drop the field from the manifest; or pass --on-conflict yield to leave it, \
    --force-conflicts to take it, or --adopt-from MANAGER to take the whole object; \
    the annotation bootapply/on-conflict decides for one object";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// No connection could be made.
    Unreachable,
    /// A broken connection, etcd, or a server in between. A write may have landed.
    Transient,
    /// The reply did not come, or stopped. A write may have landed.
    Silent,
    /// The server asks for fewer requests, perhaps with a Retry-After.
    Throttled(Option<Duration>),
    /// The server refuses the user, but it has just restarted and may not have loaded its accounts and roles.
    Restarting,
    /// A webhook, here named, or an aggregated API does not answer.
    Backend(Option<String>),
    /// A kind, namespace, account, class or role does not exist.
    Missing,
    /// The path is not served: a CRD that is new, or gone.
    NotServed,
    /// The object, or its namespace or CRD, is being deleted.
    Terminating,
    /// RBAC refuses the request.
    Denied,
    Unauthorized,
    /// TLS failed over a certificate.
    Untrusted,
    /// The object changed since it was read.
    Outdated,
    /// The resourceVersion of a watch or list is too old.
    Expired,
    NotFound,
    AlreadyExists,
    /// Other managers own fields.
    Conflict,
    /// The object is a member of another set.
    OtherSet,
    /// The object has an unknown field, or a value of the wrong type.
    Malformed,
    /// The object fits its schema, and validation refuses it.
    Invalid,
    /// An entry of `managedFields` names a version that the CRD no longer has.
    StaleVersion,
    OverQuota,
    /// The only errors are changes to fields that cannot be changed.
    Immutable,
    /// Any other refusal.
    Rejected,
    /// Strict mode has seen another object fail, so the request was not sent.
    Halted,
    Stopped(Stop),
}

/// How long a failure is worth retrying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetryPolicy {
    Never,
    /// For a few seconds: it is most likely final, but a server's caches cause it too.
    Briefly,
    /// For `--missing-timeout`.
    UntilMissingTimeout,
    UntilDeadline,
}

impl Reason {
    pub(crate) fn retry_policy(&self) -> RetryPolicy {
        match self {
            Self::Unreachable
            | Self::Transient
            | Self::Silent
            | Self::Throttled(_)
            | Self::Restarting
            | Self::Backend(_)
            | Self::Outdated
            | Self::Expired => RetryPolicy::UntilDeadline,
            Self::Missing | Self::NotServed | Self::Terminating => RetryPolicy::UntilMissingTimeout,
            Self::Denied | Self::Unauthorized | Self::Untrusted => RetryPolicy::Briefly,
            Self::NotFound
            | Self::AlreadyExists
            | Self::Conflict
            | Self::OtherSet
            | Self::Malformed
            | Self::Invalid
            | Self::StaleVersion
            | Self::OverQuota
            | Self::Immutable
            | Self::Rejected
            | Self::Halted
            | Self::Stopped(_) => RetryPolicy::Never,
        }
    }
}

/// What a failure is about, as data. Code decides by this, and never by a failure's message.
#[derive(Clone, Debug, Default)]
pub(crate) struct Details {
    /// The fields that the server refused.
    pub fields: Vec<RefusedField>,
    /// The other managers in a conflict.
    pub managers: Vec<ConflictingManager>,
    /// The object that does not exist, or the quota that is exceeded.
    pub named_object: Option<NamedObject>,
    /// The user may not impersonate whom the request names.
    pub is_about_impersonation: bool,
    /// An admission webhook was called, and said no.
    pub is_webhook_denial: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RefusedField {
    /// As the server spells it, without a leading dot: `spec.ports[0].name` or `spec.containers[name="web"].image`.
    pub path: String,
    pub reason: Refusal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// The schema has no such field.
    Unknown,
    Null,
    Immutable,
    /// The value is not allowed there. It may be allowed in a new object, or without some other field.
    NotAllowed,
    /// The field is missing, too long or repeated, or it names something that is not there.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ConflictingManager {
    /// As the server spells it: `.spec.containers[name="web"].image`.
    pub field: String,
    pub manager: String,
    /// Empty unless the manager wrote through a subresource.
    pub subresource: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NamedObject {
    /// The end of its kind: `Role` stands for ClusterRole too.
    pub kind: &'static str,
    pub name: String,
}

impl Details {
    pub(crate) fn paths(&self, reason: Refusal) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(move |field| field.reason == reason).map(|field| field.path.as_str())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    /// It is set where the failure arises, and stays.
    pub reason: Reason,
    /// The reason's own policy, unless a caller that knows more has chosen another.
    pub retry: RetryPolicy,
    pub message: String,
    pub remedy: Option<String>,
    pub details: Box<Details>,
}

impl Failure {
    pub(crate) fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { retry: reason.retry_policy(), reason, message: message.into(), remedy: None, details: Box::default() }
    }

    pub(crate) fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub(crate) fn retried(self, retry: RetryPolicy) -> Self {
        Self { retry, ..self }
    }

    /// For work that only reads. Such work cannot make a missing thing appear, so it does not wait for one.
    pub(crate) fn without_retry(self) -> Self {
        match self.reason {
            Reason::Backend(_) => self.retried(RetryPolicy::Briefly),
            Reason::Missing | Reason::NotServed | Reason::Terminating => self.retried(RetryPolicy::Never),
            _ => self,
        }
    }

    pub(crate) fn conflict(managers: impl IntoIterator<Item = ConflictingManager>) -> Self {
        let managers: Vec<_> = managers.into_iter().collect();
        let owned = managers.iter().map(|other| format!("{} is owned by {:?}", other.field, other.manager));
        let mut failure = Self::new(Reason::Conflict, format!("conflict: {}", owned.collect::<Vec<_>>().join("; ")))
            .remedy(CONFLICT_REMEDY);
        failure.details.managers = managers;
        failure
    }

    pub(crate) fn malformed(errors: &[String], fields: Vec<RefusedField>) -> Self {
        let way_out = if fields.is_empty() { "" } else { ", or pass --validate warn to leave it out" };
        let mut failure = Self::new(Reason::Malformed, errors.join("; "))
            .remedy(format!("check the field's spelling, indentation and type{way_out}"));
        failure.details.fields = fields;
        failure
    }

    /// What is wrong with a manifest, found only when its object is written.
    pub(crate) fn rejected(problem: Problem) -> Self {
        Self { remedy: problem.remedy, ..Self::new(Reason::Rejected, problem.cause) }
    }

    pub(crate) fn halted() -> Self {
        Self::new(Reason::Halted, "strict mode stopped the run at an earlier failure")
    }

    pub(crate) fn invalid_response() -> Self {
        Self::new(Reason::Transient, "the reply is not what an API server sends")
            .remedy("check the server's address, and any proxy or load balancer in between")
    }

    pub(crate) fn unanswered(stop: Stop, request: &Request) -> Self {
        let doubt = if request.method == Method::GET { "" } else { "; the write may have landed" };
        Self::new(Reason::Stopped(stop), format!("{stop} before the server answered{doubt}"))
    }

    pub(crate) fn kind(&self) -> FailureKind {
        match self.reason {
            Reason::Conflict | Reason::OtherSet | Reason::AlreadyExists => FailureKind::Conflict,
            Reason::Denied => FailureKind::Denied,
            Reason::Unauthorized => FailureKind::Unauthorized,
            Reason::Malformed | Reason::Invalid => FailureKind::Invalid,
            Reason::Immutable => FailureKind::Immutable,
            Reason::Missing | Reason::NotServed | Reason::NotFound => FailureKind::Missing,
            Reason::Terminating => FailureKind::Terminating,
            Reason::Stopped(Stop::Deadline(_)) => FailureKind::Timeout,
            Reason::Stopped(Stop::Cancelled) | Reason::Halted => FailureKind::Interrupted,
            Reason::Rejected | Reason::StaleVersion | Reason::OverQuota => FailureKind::Rejected,
            Reason::Unreachable
            | Reason::Transient
            | Reason::Silent
            | Reason::Throttled(_)
            | Reason::Restarting
            | Reason::Backend(_)
            | Reason::Untrusted
            | Reason::Outdated
            | Reason::Expired => FailureKind::Unavailable,
        }
    }

    /// For a failure that ends the whole command.
    pub(crate) fn into_error(self) -> Error {
        match self.reason {
            Reason::Stopped(Stop::Cancelled) => Error::Interrupted,
            Reason::Unauthorized => Error::Unreachable(self.into()),
            _ => Error::Cluster(self.into()),
        }
    }

    /// Whether the failure says nothing of the request, which may well succeed when it is sent again.
    pub(crate) fn is_transient(&self) -> bool {
        self.retry == RetryPolicy::UntilDeadline
    }

    /// Whether a write that failed so may have been carried out all the same.
    pub(crate) fn is_ambiguous(&self) -> bool {
        matches!(self.reason, Reason::Transient | Reason::Silent)
    }
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Self {
        Self::new(Reason::Stopped(stop), stop.to_string())
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        let by_default = match failure.reason {
            Reason::Stopped(Stop::Deadline(_)) => Some("run it again, with a longer --timeout if the cluster is slow"),
            Reason::Stopped(Stop::Cancelled) => Some("run it again to finish"),
            _ => None,
        };
        Self { remedy: failure.remedy.or(by_default.map(str::to_owned)), ..Self::new(failure.message) }
    }
}
