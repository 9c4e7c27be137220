//! Plain HTTP GETs to servers other than the API server. They never carry the cluster's credentials.

use base64::prelude::*;
use bytes::Bytes;
use http::header::{AUTHORIZATION, LOCATION, USER_AGENT};
use http::{HeaderValue, Response, Uri};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use percent_encoding::percent_decode_str;
use url::Url;

use super::connect::{AGENT, proxy, tls};
use super::failure::{Failure, Reason};
use super::transport::broken;
use crate::error::Problem;

pub(crate) const MOST_REDIRECTS: usize = 10;

/// One GET that verifies TLS against the system's roots and follows the environment's proxy rules.
/// It follows no redirect, and only the TCP connect has a time limit. Any HTTP status is a success.
pub(crate) async fn get(url: &Url) -> Result<Response<Incoming>, Failure> {
    let uri = uri_of(url)?;
    // A plain http URL must work on a system without root certificates.
    let config = if url.scheme() == "https" { tls::system_tls() } else { tls::unverified_tls() };
    let dialer = proxy::dialer(&uri, None).map_err(unusable)?;
    send(url, config.map_err(unusable)?, dialer).await.map_err(|failure| match failure.reason {
        // The usual remedies name the kubeconfig, which has no say here.
        Reason::Untrusted => failure.remedy(
            "check the address and the clock; to trust a private authority, name its certificate in SSL_CERT_FILE",
        ),
        _ => failure,
    })
}

/// One GET as a kubelet's probe makes it: without a proxy, and accepting any certificate.
pub(crate) async fn probe(url: &Url) -> Result<Response<Incoming>, Failure> {
    send(url, tls::unverified_tls().map_err(unusable)?, proxy::direct()).await
}

/// Where a redirect leads. None for any other reply, and for a `Location` that is no HTTP(S) URL.
pub(crate) fn redirect<B>(from: &Url, response: &Response<B>) -> Option<Url> {
    if !response.status().is_redirection() {
        return None;
    }
    let location = response.headers().get(LOCATION)?;
    let target = from.join(str::from_utf8(location.as_bytes()).ok()?).ok()?;
    matches!(target.scheme(), "http" | "https").then_some(target)
}

async fn send(url: &Url, config: rustls::ClientConfig, dialer: proxy::Dialer) -> Result<Response<Incoming>, Failure> {
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(config).https_or_http().enable_http1().wrap_connector(dialer);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let mut request = http::Request::new(Empty::<Bytes>::new());
    *request.uri_mut() = uri_of(url)?;
    request.headers_mut().extend(basic_authorization(url).map(|value| (AUTHORIZATION, value)));
    request.headers_mut().insert(USER_AGENT, HeaderValue::from_static(AGENT));
    client.request(request).await.map_err(|error| broken(&error, error.is_connect()))
}

fn basic_authorization(url: &Url) -> Option<HeaderValue> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    if pair == ":" {
        return None;
    }
    let encoded = BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>());
    HeaderValue::try_from(format!("Basic {encoded}")).ok()
}

/// Without the user and password.
fn uri_of(url: &Url) -> Result<Uri, Failure> {
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterQuery])
        .parse()
        .map_err(|_| Failure::new(Reason::Rejected, "the URL is malformed or too long"))
}

fn unusable(problem: Problem) -> Failure {
    Failure { remedy: problem.remedy, ..Failure::new(Reason::Rejected, problem.cause) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(status: u16, location: &str) -> Option<String> {
        let response = Response::builder().status(status).header(LOCATION, location).body(()).unwrap();
        redirect(&"http://host/a/b/c?q".parse().unwrap(), &response).map(String::from)
    }

    #[test]
    fn a_urls_user_goes_into_a_header() {
        let url = "https://a:b%40@host:8/c?d#e".parse().unwrap();
        assert_eq!(basic_authorization(&url).unwrap(), "Basic YTpiQA==");
        assert_eq!(uri_of(&url).unwrap(), "https://host:8/c?d");
        assert_eq!(basic_authorization(&"https://host".parse().unwrap()), None);
    }

    #[test]
    fn a_redirect_is_resolved_as_a_browser_resolves_it() {
        assert_eq!(target(302, "?x").unwrap(), "http://host/a/b/c?x");
        assert_eq!(target(302, "../d").unwrap(), "http://host/a/d");
        assert_eq!(target(308, "//other/e").unwrap(), "http://other/e");
        assert_eq!(target(302, "file:///etc/hosts"), None);
        assert_eq!(target(201, "/made"), None);
    }
}
