//! The API server as Helm sees it during one render: a read-only proxy on loopback.
//!
//! It answers discovery from the chart's [`Apis`], and passes each `lookup` on through the run's own connection. So
//! Helm needs no credential, and sees what the run's user may see, however that user connects. Other users of the
//! machine can reach the port too, so every path starts with a random key, which only Helm's kubeconfig holds.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Mutex;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::apis::Apis;
use crate::checksum::sha256;
use crate::client::{Failure, Reason, Request, RetryPolicy};
use crate::cluster::Cluster;
use crate::id::{ObjectId, split_api_version};
use crate::json::Json;
use crate::manifest::secret_values;
use crate::sync::lock;

/// What a chart asked of the cluster during one render.
#[derive(Clone, Default)]
pub(crate) struct Lookups {
    pub asked: BTreeSet<Lookup>,
    /// The single objects that it got.
    pub found: Vec<ObjectId>,
    /// Why a lookup could not be done. The chart was told that there is no such object.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lookup {
    pub group: String,
    pub plural: String,
    pub namespace: Option<String>,
    /// None for a list.
    pub name: Option<String>,
}

impl Lookup {
    fn parse(path: &[&str]) -> Option<Self> {
        let (group, rest) = match path {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => return None,
        };
        let (namespace, plural, name) = match *rest {
            ["namespaces", namespace, plural] => (Some(namespace), plural, None),
            ["namespaces", namespace, plural, name] => (Some(namespace), plural, Some(name)),
            [plural] => (None, plural, None),
            [plural, name] => (None, plural, Some(name)),
            _ => return None,
        };
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Some(Self {
            group: decode(group),
            plural: decode(plural),
            namespace: namespace.map(decode),
            name: name.map(decode),
        })
    }
}

pub(super) struct Proxy<'a> {
    cluster: &'a Cluster,
    apis: &'a Apis,
    /// Helm also reads each object that it has rendered. A chart without lookups spares the server those requests.
    passes_reads_on: bool,
    listener: TcpListener,
    key: String,
    lookups: Mutex<Lookups>,
}

impl<'a> Proxy<'a> {
    pub(super) async fn listen(cluster: &'a Cluster, apis: &'a Apis, passes_reads_on: bool) -> io::Result<Self> {
        let mut random = [0; 32];
        SystemRandom::new().fill(&mut random).map_err(|_| io::Error::other("the system gives no random bytes"))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        Ok(Self { cluster, apis, passes_reads_on, listener, key: sha256(&random), lookups: Mutex::default() })
    }

    pub(super) fn kubeconfig(&self) -> io::Result<String> {
        let server = format!("http://{}/{}", self.listener.local_addr()?, self.key);
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "run",
            "clusters": [{ "name": "run", "cluster": { "server": server } }],
            "contexts": [{ "name": "run", "context": { "cluster": "run" } }],
        });
        Ok(config.to_string())
    }

    /// Serves until it is dropped, or no connection can be accepted.
    pub(super) async fn serve(&self) -> io::Error {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => connections.push(self.serve_connection(stream)),
                    Err(error) => return error,
                },
                Some(()) = connections.next() => {}
            }
        }
    }

    pub(super) fn into_lookups(self) -> Lookups {
        std::mem::take(&mut lock(&self.lookups))
    }

    fn serve_connection(&self, stream: TcpStream) -> BoxFuture<'_, ()> {
        let _ = stream.set_nodelay(true);
        let service = service_fn(move |request: http::Request<hyper::body::Incoming>| {
            let (method, uri) = (request.method().clone(), request.uri().clone());
            async move { Ok::<_, Infallible>(response(self.answer(method, uri).await)) }.boxed()
        });
        // Helm reports a connection that breaks.
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).map(drop).boxed()
    }

    /// None for "not found".
    async fn answer(&self, method: Method, uri: Uri) -> Option<Bytes> {
        let segments: Vec<&str> = uri.path().split('/').skip(1).collect();
        let (key, path) = segments.split_first()?;
        // Checksums are compared, so that the time taken says nothing of the key.
        if method != Method::GET || sha256(key.as_bytes()) != sha256(self.key.as_bytes()) {
            return None;
        }
        if let Some(document) = self.apis.document(path) {
            return Some(document.to_string().into());
        }
        if !self.passes_reads_on {
            return None;
        }
        let lookup = Lookup::parse(path)?;
        lock(&self.lookups).asked.insert(lookup.clone());
        match self.read(&format!("/{}", path.join("/")), uri.query().unwrap_or_default()).await {
            Ok(body) => {
                self.note(&lookup, &body);
                Some(body)
            }
            Err(failure) if matches!(failure.reason, Reason::NotFound | Reason::NotServed) => None,
            Err(failure) => {
                lock(&self.lookups).failure.get_or_insert(failure.message);
                None
            }
        }
    }

    async fn read(&self, path: &str, query: &str) -> Result<Bytes, Failure> {
        let attempt = || async {
            let query = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
            match self.cluster.send(Request { query, ..Request::get(path) }.without_warnings()).await {
                Ok(reply) => Ok(reply.body),
                // A chart makes its lookups one after the other, so even brief retries would add up.
                Err(failure) if failure.reason == Reason::Denied => Err(failure.retried(RetryPolicy::Never)),
                Err(failure) => Err(failure),
            }
        };
        self.cluster.retrying_transient("a chart's lookup", attempt).await
    }

    /// A chart may put what it finds in a Secret into any object, and so into a diff.
    fn note(&self, lookup: &Lookup, body: &[u8]) {
        let found: Value = serde_json::from_slice(body).unwrap_or_default();
        if (lookup.group.as_str(), lookup.plural.as_str()) == ("", "secrets") {
            self.cluster.run().masker().add(found["items"].items().iter().chain([&found]).flat_map(secret_values));
        }
        if lookup.name.is_some() {
            let kind = (split_api_version(found["apiVersion"].text()).0, found["kind"].text());
            lock(&self.lookups).found.push(ObjectId::new(kind, found.namespace(), found.name()));
        }
    }
}

fn response(body: Option<Bytes>) -> Response<Full<Bytes>> {
    const NOT_FOUND: &str = r#"{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"NotFound","code":404,"message":"the server could not find the requested resource"}"#;
    let status = if body.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let mut response = Response::new(Full::new(body.unwrap_or(Bytes::from_static(NOT_FOUND.as_bytes()))));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_objects_and_lists_are_passed_on() {
        let parse = |path: &str| {
            let Lookup { group, plural, namespace, name } = Lookup::parse(&Vec::from_iter(path.split('/')))?;
            Some([group, plural, namespace.unwrap_or_default(), name.unwrap_or_default()].join(" "))
        };
        assert_eq!(parse("api/v1/namespaces/shop").unwrap(), " namespaces  shop");
        assert_eq!(parse("api/v1/namespaces/shop/secrets").unwrap(), " secrets shop ");
        assert_eq!(parse("apis/a.test/v1/namespaces/shop/things/a%3Ab").unwrap(), "a.test things shop a:b");
        for path in ["api/v1/namespaces/shop/pods/web/exec", "api/v1/nodes/one/proxy", "metrics", "apis/a.test/v1"] {
            assert_eq!(parse(path), None, "{path}");
        }
    }
}
