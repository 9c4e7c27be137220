//! Waits for a server that may still be starting.

use std::time::Duration;

use tokio::sync::OnceCell;

use super::{Cluster, Failure, Fault, Request, Retry};
use crate::error::{Error, Problem};
use crate::run::Stop;

/// The wait is made once, however many callers ask.
pub(super) type Gate = OnceCell<Result<(), Error>>;

impl Cluster {
    /// Waits until the server is ready and has its `kube-system` namespace. Every command does this
    /// first; call it yourself to connect while you load.
    ///
    /// # Errors
    /// [`Error::Unreachable`] at the deadline, or sooner for refused credentials or an untrusted certificate.
    pub async fn ready(&self) -> Result<(), Error> {
        self.0.ready.get_or_init(|| self.wait_for_server()).await.clone()
    }

    async fn wait_for_server(&self) -> Result<(), Error> {
        let url = &self.0.url;
        let mut retry = Retry::paced(self.run(), format!("the API server at {url}"), Duration::from_millis(100));
        loop {
            let Err(failure) = self.probe_server().await else { return Ok(()) };
            let Err(failure) = retry.pause(failure).await else { continue };
            return match failure.fault {
                // Past start-up and still denied: this cluster hides /readyz from this user.
                Fault::Denied => Ok(()),
                Fault::Stopped(Stop::Cancelled) => Err(Error::Interrupted),
                _ => {
                    let problem = Problem::from(failure);
                    Err(Error::Unreachable(Problem {
                        cause: format!("cannot use {url}: {}", problem.cause),
                        ..problem
                    }))
                }
            };
        }
    }

    async fn probe_server(&self) -> Result<(), Failure> {
        let readyz = || Request { accept: "*/*", ..Request::get("/readyz") };
        let (health, system) =
            tokio::join!(self.send(readyz()), self.send(Request::get("/api/v1/namespaces/kube-system")));
        match health {
            Err(failure) if failure.fault == Fault::Unauthorized => {
                // A starting server cannot check service account or bootstrap tokens yet.
                let anonymous = self.send(Request { anonymous: true, ..readyz() }).await;
                return Err(anonymous.err().filter(|starting| starting.fault == Fault::Passing).unwrap_or(failure));
            }
            // Some gateways do not pass /readyz on; the namespace must then do.
            Err(failure) if failure.fault != Fault::NotServed => return Err(failure),
            _ => {}
        }
        match system.and_then(|reply| reply.object()) {
            Err(failure) if failure.fault == Fault::NotFound => {
                Err(Failure::new(Fault::Passing, "the kube-system namespace does not exist yet"))
            }
            Err(failure) if failure.fault == Fault::NotServed => Err(Failure::garbled()),
            Err(failure) if failure.fault != Fault::Denied => Err(failure),
            _ => Ok(()),
        }
    }
}
