//! Probes an address as a kubelet does. No cluster, proxy or credential is involved.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use http::Uri;
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::Url;

use super::retry::Retry;
use crate::client::connect::{bare_host, has_address};
use crate::client::transport::broken;
use crate::client::web::MOST_REDIRECTS;
use crate::client::{Failure, Reason, web};
use crate::error::{Error, Problem};
use crate::run::Run;

/// The longest pause between probes. It bounds how late we notice that the endpoint is up.
const PROBE_INTERVAL: Duration = Duration::from_millis(200);
/// A probe that takes longer is abandoned, because a new connection may reach a healthy backend.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// An address to wait for: `tcp://HOST:PORT`, or an `http` or `https` URL.
#[derive(Clone, Debug)]
pub struct Endpoint(Uri);

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let usable = |uri: &Uri| {
            let known = matches!((uri.scheme_str(), uri.port()), (Some("http" | "https"), _) | (Some("tcp"), Some(_)));
            known && has_address(uri) && uri.authority().is_some_and(|authority| !authority.as_str().contains('@'))
        };
        let problem =
            || Problem::new("an endpoint is tcp://HOST:PORT, http://HOST/PATH or https://HOST/PATH, without a user");
        text.parse().ok().filter(usable).map(Self).ok_or_else(|| Error::input(problem()))
    }
}

/// Without the query, which may hold a token.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.0.to_string();
        f.write_str(url.split('?').next().unwrap_or_default().trim_end_matches('/'))
    }
}

impl Endpoint {
    /// Waits until a TCP connection opens, or a GET is answered with 200 to 399. Like a kubelet, it
    /// follows redirects on the same host and does not verify certificates.
    ///
    /// # Errors
    /// [`Error::Cluster`] with the last cause, when the run stops first.
    pub async fn wait(&self, run: &Run) -> Result<(), Error> {
        let mut retry = Retry::paced(run, self.to_string(), PROBE_INTERVAL);
        loop {
            let explain = || run.waiting(&self.to_string(), || format!("waiting for {self} to answer"));
            let probe = Run::explaining(timeout(PROBE_TIMEOUT, self.probe()), explain);
            let failure = match run.until_stopped(probe).await {
                Ok(Ok(Ok(()))) => return Ok(()),
                Ok(Ok(Err(cause))) => Failure::new(Reason::Transient, cause),
                Ok(Err(_)) => Failure::new(Reason::Transient, format!("no answer in {PROBE_TIMEOUT:?}")),
                Err(stop) => stop.into(),
            };
            if let Err(failure) = retry.pause(failure).await {
                let problem = Problem::from(failure);
                return Err(Error::Cluster(Problem { cause: format!("{self}: {}", problem.cause), ..problem }));
            }
        }
    }

    async fn probe(&self) -> Result<(), String> {
        if let (Some("tcp"), Some(port)) = (self.0.scheme_str(), self.0.port_u16()) {
            return TcpStream::connect((bare_host(&self.0), port))
                .await
                .map(drop)
                .map_err(|error| broken(&error, true).message);
        }
        let mut url = Url::parse(&self.0.to_string()).map_err(|error| error.to_string())?;
        for _ in 0..=MOST_REDIRECTS {
            let response = web::probe(&url).await.map_err(|failure| failure.message)?;
            let status = response.status();
            match web::redirect(&url, &response).filter(|next| next.host() == url.host()) {
                Some(next) => url = next,
                None if status.is_success() || status.is_redirection() => return Ok(()),
                None => return Err(format!("HTTP {status}")),
            }
        }
        Err(format!("more than {MOST_REDIRECTS} redirects"))
    }
}
