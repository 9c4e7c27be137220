//! What one run has learnt about the server's readiness.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::client::{Failure, Reason};
use crate::error::Error;
use crate::sync::lock;

/// For this long after it was unreachable, a server may not have loaded its accounts and roles.
const RESTARTING: Duration = Duration::from_secs(12);

pub(super) struct Gate {
    /// The wait is made once, however many callers ask.
    pub verdict: OnceCell<Result<(), Error>>,
    /// When the server was last unreachable after it had been ready.
    lost: Mutex<Option<Instant>>,
    /// The kubeconfig was waited for, so its user's role binding may not exist yet.
    pub is_user_new: bool,
}

impl Gate {
    pub(super) fn new(is_user_new: bool) -> Self {
        Self { verdict: OnceCell::new(), lost: Mutex::default(), is_user_new }
    }

    /// Completes the classification of a reply: a refusal says nothing of the user while the server may be restarting.
    pub(super) fn interpret(&self, failure: Failure) -> Failure {
        let mut lost = lock(&self.lost);
        match failure.reason {
            Reason::Unreachable if self.verdict.initialized() => *lost = Some(Instant::now()),
            Reason::Denied | Reason::Unauthorized if lost.is_some_and(|at| at.elapsed() < RESTARTING) => {
                return Failure { remedy: failure.remedy, ..Failure::new(Reason::Restarting, failure.message) };
            }
            _ => {}
        }
        failure
    }
}
