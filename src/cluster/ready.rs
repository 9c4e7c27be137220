//! Waits for a server that may still be starting.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::handle::Cluster;
use super::retry::Retry;
use crate::client::{Failure, Reason, Request, RetryPolicy};
use crate::error::{Error, Problem};
use crate::run::Stop;
use crate::sync::lock;

const KUBE_SYSTEM: &str = "/api/v1/namespaces/kube-system";
/// A run that waited this long for its kubeconfig or its server has met a cluster that is starting.
const BOOTING: Duration = Duration::from_secs(1);
/// The longest pause between probes. It bounds how late we notice that the server is up.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// A command that starts this long after the deadline was given an old run by mistake.
const LONG_EXPIRED: Duration = Duration::from_secs(5);

impl Cluster {
    /// Waits until the server is ready and has its `kube-system` namespace. Every command does this
    /// first; call it yourself to connect while you load.
    ///
    /// # Errors
    /// [`Error::Cluster`] when the run ended long before this call.
    /// [`Error::Unreachable`] at the deadline, or sooner for refused credentials or an untrusted certificate.
    pub async fn ready(&self) -> Result<(), Error> {
        if self.run().overdue() >= LONG_EXPIRED {
            let problem = Problem::new("this Cluster's Run has passed its deadline, so nothing can be sent");
            return Err(Error::Cluster(
                problem.remedy("start a new Run, and pass it to Cluster::on with this connection"),
            ));
        }
        self.readiness.verdict.get_or_init(|| self.wait_for_server()).await.clone()
    }

    async fn wait_for_server(&self) -> Result<(), Error> {
        let url = &self.shared().url;
        let mut retry = Retry::paced(self.run(), format!("the API server at {url}"), PROBE_INTERVAL);
        while let Err(failure) = self.probe_server().await {
            retry.pause(failure).await.map_err(|failure| match failure.reason {
                Reason::Stopped(Stop::Cancelled) => Error::Interrupted,
                _ => {
                    let message = format!("cannot use {url}: {}", failure.message);
                    Error::Unreachable(Failure { message, ..failure }.into())
                }
            })?;
        }
        if self.readiness.is_user_new && self.run().started().elapsed() >= BOOTING {
            self.wait_for_role_binding().await;
        }
        Ok(())
    }

    /// kubeadm writes admin.conf, and starts the server, before it binds that file's user to a role. A user who
    /// may never read `kube-system` goes on after `--missing-timeout`.
    async fn wait_for_role_binding(&self) {
        let mut retry = Retry::paced(self.run(), "the user's role binding".to_owned(), PROBE_INTERVAL);
        while let Err(failure) = self.send(Request::get(KUBE_SYSTEM)).await {
            if failure.reason != Reason::Denied
                || retry.pause(failure.retried(RetryPolicy::UntilMissingTimeout)).await.is_err()
            {
                return;
            }
        }
    }

    async fn probe_server(&self) -> Result<(), Failure> {
        let readyz = || Request { accept: "*/*", ..Request::get("/readyz") };
        let (health, system) = tokio::join!(self.send(readyz()), self.send(Request::get(KUBE_SYSTEM)));
        match health {
            Err(failure) if failure.reason == Reason::Unauthorized => {
                // A starting server cannot check service account or bootstrap tokens yet.
                let anonymous = self.send(Request { anonymous: true, ..readyz() }).await;
                return Err(anonymous.err().filter(|starting| starting.reason == Reason::Transient).unwrap_or(failure));
            }
            // Every user may read discovery, once the server has loaded its roles.
            Err(failure) if failure.reason == Reason::Denied && !failure.details.is_about_impersonation => {
                self.send(Request::get("/api")).await.map_err(|failure| match failure.reason {
                    Reason::Denied => failure.retried(RetryPolicy::UntilMissingTimeout),
                    _ => failure,
                })?;
                // Those roles may have come between the two requests, with the server still not ready.
                if let Some(failure) =
                    self.send(readyz()).await.err().filter(|failure| failure.reason != Reason::Denied)
                {
                    return Err(failure);
                }
            }
            // Some gateways do not forward /readyz. Reading `kube-system` is then the only check.
            Err(failure) if failure.reason != Reason::NotServed => return Err(failure),
            _ => {}
        }
        match system.and_then(|reply| reply.object()) {
            Err(failure) if failure.reason == Reason::NotFound => {
                Err(Failure::new(Reason::Transient, "the kube-system namespace does not exist yet"))
            }
            Err(failure) if failure.reason == Reason::NotServed => Err(Failure::invalid_response()),
            Err(failure) if failure.reason != Reason::Denied => Err(failure),
            _ => Ok(()),
        }
    }
}

/// For this long after it was unreachable, a server may not have loaded its accounts and roles.
const RESTARTING: Duration = Duration::from_secs(12);

#[derive(Default)]
pub(super) struct ServerReadiness {
    /// The wait is made once, however many callers ask.
    pub verdict: OnceCell<Result<(), Error>>,
    /// When the server was last unreachable after it had been ready.
    pub lost: Mutex<Option<Instant>>,
    /// The kubeconfig was waited for, so its user's role binding may not exist yet.
    pub is_user_new: bool,
}

impl ServerReadiness {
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
