//! What outlives a run: the way to the server, the limits on requests, and the discovery cache.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::client::ConnectOptions;
use crate::client::connect::Settings;
use crate::client::transport::Transport;
use crate::error::{Error, Problem};
use crate::mapper;
use crate::run::{QUIET_WAIT, Run, Stop};

/// Each watch holds a socket. Past this many, a reflector polls until a watch has ended.
const MOST_WATCHES: usize = 128;
/// How often a kubeconfig that is waited for is read. It is a small local file.
const KUBECONFIG_POLL: Duration = Duration::from_millis(100);

/// The way to one API server. It has no deadline, and serves any number of runs through
/// [`Cluster::on`](crate::Cluster::on). Clones share sockets, credentials and the discovery cache.
#[derive(Clone)]
pub struct Connection(pub(super) Arc<ConnectionInner>);

pub(super) struct ConnectionInner {
    pub url: String,
    pub origin: String,
    pub namespace: String,
    pub skips_verification: bool,
    pub transport: Transport,
    pub concurrency: usize,
    pub requests: Semaphore,
    pub watches: Semaphore,
    pub discovery: mapper::DiscoveryCache,
}

impl ConnectionInner {
    fn new(transport: Transport, url: String, origin: String, namespace: String, concurrency: usize) -> Self {
        let concurrency = concurrency.clamp(1, 1024);
        Self {
            url,
            origin,
            namespace,
            skips_verification: false,
            transport,
            concurrency,
            requests: Semaphore::new(concurrency),
            watches: Semaphore::new(MOST_WATCHES),
            discovery: mapper::DiscoveryCache::default(),
        }
    }
}

impl Connection {
    /// Reads the kubeconfig, or the pod's service account, and blocks while it does. It sends nothing yet.
    ///
    /// # Errors
    /// [`Error::Input`] when there is no usable configuration.
    pub fn new(options: &ConnectOptions) -> Result<Self, Error> {
        Self::read(options).map_err(Error::input)
    }

    /// Uses the text of a kubeconfig in place of any file. Relative paths in it start at the working directory.
    ///
    /// # Errors
    /// [`Error::Input`] when the kubeconfig is not usable.
    pub fn from_kubeconfig(text: &str, options: &ConnectOptions) -> Result<Self, Error> {
        Settings::from_text(text, options).and_then(|settings| Self::with(settings, options)).map_err(Error::input)
    }

    /// Sends through the caller's own client, and takes the client's default namespace.
    ///
    /// TLS, proxies, credentials, compression and any retries of its own are then the client's. Messages cannot
    /// name the server or a credential plugin, a token that the server echoes is not redacted, and a starting
    /// server that refuses the token cannot be told from a wrong token.
    #[cfg(feature = "kube5")]
    pub fn from_client(client: kube::Client) -> Self {
        let namespace = client.default_namespace().to_owned();
        let (url, origin) = ("the client's address".to_owned(), "a supplied kube::Client".to_owned());
        let concurrency = ConnectOptions::default().concurrency;
        Self(Arc::new(ConnectionInner::new(Transport::over(client), url, origin, namespace, concurrency)))
    }

    fn read(options: &ConnectOptions) -> Result<Self, Problem> {
        Self::with(Settings::resolve(options)?, options)
    }

    fn with(settings: Settings, options: &ConnectOptions) -> Result<Self, Problem> {
        let (transport, url) = (Transport::new(&settings)?, settings.url());
        let skips_verification = settings.cluster.insecure_skip_tls_verify == Some(true);
        let shared = ConnectionInner::new(transport, url, settings.origin, settings.namespace, options.concurrency);
        Ok(Self(Arc::new(ConnectionInner { skips_verification, ..shared })))
    }

    /// Reads the configuration within the run's deadline, and again until it is usable if the options ask for that.
    pub(super) async fn open(options: &ConnectOptions, run: &Run) -> Result<Self, Error> {
        const READING: &str = "the kubeconfig, or a file that it names, is still being read";
        let mut last = Problem::new(READING).remedy("check what writes to it");
        let stop = loop {
            let owned = options.clone();
            let explain = || run.waiting(READING, || format!("waiting: {READING}"));
            match Run::explaining(run.blocking(move || Self::read(&owned)), explain).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(problem)) if options.wait_for_kubeconfig => last = problem,
                Ok(Err(problem)) => return Err(Error::input(problem)),
                Err(stop) => break stop,
            }
            if run.started().elapsed() >= QUIET_WAIT {
                run.waiting(&last.cause, || format!("waiting for the kubeconfig: {last}"));
            }
            if let Err(stop) = run.until_stopped(sleep(KUBECONFIG_POLL)).await {
                break stop;
            }
        };
        match stop {
            Stop::Cancelled => Err(Error::Interrupted),
            Stop::Deadline(_) => Err(Error::input(Problem { cause: format!("{stop}: {}", last.cause), ..last })),
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("url", &self.0.url).finish_non_exhaustive()
    }
}
