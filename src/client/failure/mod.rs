//! Why a request failed, in terms of what to do next.

mod classify;
mod details;
mod fault;
mod refusals;
mod status;
mod wording;

pub(crate) use self::classify::classify;
pub(crate) use self::details::{Blamed, ConflictingManager, Refusal, RefusedField};
pub(crate) use self::fault::{Failure, Reason, RetryPolicy};
