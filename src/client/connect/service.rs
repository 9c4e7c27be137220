//! The tower service under our `kube::Client`: it adds the server's address and the credentials to each request.

use std::sync::{Arc, Mutex};

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Request, Response};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::Body;
use rustls::pki_types::CertificateDer;
use tower::BoxError;

use super::credentials::Credentials;
use super::options::given;
use super::settings::Settings;
use super::spare::Spares;
use super::{proxy, tls};
use crate::client::failure::Failure;
use crate::error::Problem;
use crate::sync::lock;

pub(super) type Connector = HttpsConnector<proxy::Dialer>;

/// A request extension: send no token and no impersonation headers.
#[derive(Clone)]
pub(crate) struct Anonymous;

/// A response extension: the Authorization header that was sent, so that it can be redacted from the reply.
#[derive(Clone)]
pub(crate) struct Presented(pub HeaderValue);

/// Carries a failure to get credentials through tower and kube.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub(crate) struct NoCredentials(pub Failure);

pub(crate) struct Authenticated {
    base: String,
    headers: HeaderMap,
    pub credentials: Credentials,
    connector: Connector,
    pool: Mutex<Pool>,
}

/// Connections that all presented the same client certificate.
#[derive(Clone)]
struct Pool {
    certificate: Vec<CertificateDer<'static>>,
    client: Client<Spares, Body>,
    spares: Spares,
}

impl Pool {
    /// HTTP/1.1, with a connection for each request in flight: a stalled reply then costs only its own request.
    fn new(connector: &Connector, certificate: Vec<CertificateDer<'static>>) -> Self {
        let spares = Spares::new(connector.clone());
        let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(spares.clone());
        Self { certificate, client, spares }
    }
}

impl Authenticated {
    pub(crate) fn new(settings: &Settings) -> Result<Self, Problem> {
        let credentials = Credentials::new(settings)?;
        let connector = connector(settings, credentials.certificate())?;
        let pool = Mutex::new(Pool::new(&connector, credentials.certificate().chain()));
        Ok(Self { base: settings.url(), headers: settings.headers()?, credentials, connector, pool })
    }

    /// Must be called in a Tokio runtime, where kube spawns the task that feeds the service.
    pub(crate) fn into_client(self: Arc<Self>) -> kube::Client {
        kube::Client::new(tower::service_fn(move |request| self.clone().send(request)), "default")
    }

    /// A plugin may have to give the client's certificate first. Any failure is left for a request to meet.
    pub(crate) async fn open_connections(&self, count: usize) {
        if let (Ok(_), Ok(server)) = (self.credentials.header().await, self.base.parse()) {
            self.pool().spares.open(&server, count).await;
        }
    }

    async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        *request.uri_mut() = format!("{}{}", self.base, request.uri()).try_into()?;
        if request.extensions().get::<Anonymous>().is_some() {
            return Ok(self.pool().client.request(request).await?);
        }
        let authorization = self.credentials.header().await.map_err(NoCredentials)?;
        request.headers_mut().extend(self.headers.clone());
        request.headers_mut().extend(authorization.clone().map(|value| (AUTHORIZATION, value)));
        let mut response = self.pool().client.request(request).await?;
        self.credentials.note_status(response.status()).await;
        if let Some(authorization) = authorization {
            response.extensions_mut().insert(Presented(authorization));
        }
        Ok(response)
    }

    /// Starts a new pool when a plugin has renewed the certificate, since open connections keep the old identity.
    fn pool(&self) -> Pool {
        let certificate = self.credentials.certificate().chain();
        let mut pool = lock(&self.pool);
        if pool.certificate != certificate {
            *pool = Pool::new(&self.connector, certificate);
        }
        pool.clone()
    }
}

fn connector(settings: &Settings, certificate: Arc<tls::ClientCertificate>) -> Result<Connector, Problem> {
    let mut builder =
        HttpsConnectorBuilder::new().with_tls_config(tls::client_config(settings, certificate)?).https_or_http();
    if let Some(name) = given(&settings.cluster.tls_server_name) {
        let invalid = |_| Problem::new(format!("tls-server-name {name:?} is not a host name")).remedy("correct it");
        builder = builder
            .with_server_name_resolver(FixedServerNameResolver::new(name.to_owned().try_into().map_err(invalid)?));
    }
    Ok(builder.enable_http1().wrap_connector(proxy::dialer(&settings.server, given(&settings.cluster.proxy_url))?))
}
