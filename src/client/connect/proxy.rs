//! Opens the connection that TLS then runs over: directly, or through a proxy.

use std::env;
use std::time::Duration;

use http::Uri;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use super::settings::{bare_host, is_loopback};
use super::tls;
use crate::error::Problem;

pub(crate) type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// Short, so that a host that comes up is not left waiting on the kernel's ever slower SYNs.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp
}

pub(crate) fn direct() -> Dialer {
    BoxCloneSyncService::new(tcp().map_response(MaybeHttpsStream::Http).map_err(BoxError::from))
}

/// Dials `server` through the kubeconfig's `proxy_url`, else through the environment's proxy, else directly.
pub(crate) fn dialer(server: &Uri, proxy_url: Option<&str>) -> Result<Dialer, Problem> {
    let Some(proxy) = choose(server, proxy_url, |name| env::var(name).ok())? else { return Ok(direct()) };
    let address = proxy.uri().clone();
    tracing::info!(%address, "using a proxy");

    if address.scheme_str().is_some_and(|scheme| scheme.starts_with("socks5")) {
        let mut socks = SocksV5::new(address, tcp());
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        return Ok(BoxCloneSyncService::new(socks.map_response(MaybeHttpsStream::Http).map_err(through_proxy)));
    }
    let to_proxy = match address.scheme_str() {
        Some("https") => {
            let builder = HttpsConnectorBuilder::new().with_tls_config(tls::system_tls()?);
            BoxCloneSyncService::new(builder.https_only().enable_http1().wrap_connector(tcp()))
        }
        _ => direct(),
    };
    let mut tunnel = Tunnel::new(address, to_proxy);
    if let Some(authorization) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(authorization.clone());
    }
    Ok(BoxCloneSyncService::new(tunnel.map_err(through_proxy)))
}

fn through_proxy(error: impl std::error::Error) -> BoxError {
    format!("the proxy failed: {error}").into()
}

/// Go's rules: `proxy-url` always holds; the environment never applies to loopback.
fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Intercept>, Problem> {
    let either_case = |name: &str| {
        [name.to_owned(), name.to_lowercase()].iter().find_map(|name| variable(name).filter(|value| !value.is_empty()))
    };
    let name = if server.scheme_str() == Some("https") { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let (origin, proxy, exempt) = match (proxy_url, either_case(name)) {
        (Some(url), _) => ("the kubeconfig's proxy-url", url.to_owned(), String::new()),
        (None, Some(url)) if !is_loopback(server) => (name, url, either_case("NO_PROXY").unwrap_or_default()),
        _ => return Ok(None),
    };
    let exemptions: Vec<_> = exempt.split(',').filter_map(|entry| exemption(entry.trim(), server)).collect();
    if exemptions.contains(&"*") {
        return Ok(None);
    }
    let intercept = |exempt: String| Matcher::builder().all(proxy.clone()).no(exempt).build().intercept(server);
    if intercept(String::new())
        .is_none_or(|proxy| proxy.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks4")))
    {
        // The address is not quoted: it may hold a password.
        return Err(Problem::new(format!("{origin} is not a proxy's address"))
            .remedy("write it as http://, https:// or socks5://HOST:PORT"));
    }
    Ok(intercept(exemptions.join(",")))
}

/// Rewrites a NO_PROXY entry for the matcher, which supports neither ports nor `*.`.
fn exemption<'a>(entry: &'a str, server: &Uri) -> Option<&'a str> {
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("https") { 443 } else { 80 });
    let host = match entry.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']')) {
        Some((host, wanted)) => (wanted.parse() == Ok(port)).then_some(host)?,
        None => entry,
    };
    let host = host.strip_prefix('*').filter(|rest| rest.starts_with('.')).unwrap_or(host).trim_matches(['[', ']']);
    // A leading dot means subdomains only.
    (!host.is_empty() && host.strip_prefix('.') != Some(bare_host(server))).then_some(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxied(server: &str, proxy_url: Option<&str>, variables: &[(&str, &str)]) -> bool {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        choose(&server.parse().unwrap(), proxy_url, variable).unwrap().is_some()
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        let cases = [
            ("https://api.example.com", "", true),
            ("https://api.example.com", "other.test, example.com,", false),
            ("https://api.example.com", "*.example.com", false),
            ("https://example.com", ".example.com", true),
            ("https://notexample.com", "example.com", true),
            ("https://api.example.com:6443", "api.example.com:6443", false),
            ("https://api.example.com:6443", "api.example.com:443", true),
            ("https://192.0.2.7:6443", "192.0.2.0/24", false),
            ("https://192.0.2.7:6443", "*", false),
            ("https://[2001:db8::1]:6443", "2001:db8::/32", false),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", false),
            ("https://[2001:db8::1]:6443", "2001:db8::2", true),
        ];
        for (server, exempt, expected) in cases {
            let variables = [("https_proxy", "proxy.test:3128"), ("NO_PROXY", exempt)];
            assert_eq!(proxied(server, None, &variables), expected, "{server} with {exempt:?}");
        }
    }

    #[test]
    fn the_environment_spares_loopback_and_proxy_url_spares_nothing() {
        let variables = [("HTTPS_PROXY", "http://proxy.test"), ("NO_PROXY", "example.com")];
        for server in ["https://127.0.0.2:6443", "https://localhost", "https://[::1]:6443", "https://example.com"] {
            assert!(!proxied(server, None, &variables), "{server}");
            assert!(proxied(server, Some("http://proxy.test"), &variables), "{server}");
        }
    }

    #[test]
    fn the_variable_follows_the_scheme() {
        assert!(proxied("http://example.com", None, &[("HTTP_PROXY", "http://proxy.test")]));
        assert!(!proxied("https://example.com", None, &[("HTTP_PROXY", "http://proxy.test")]));
    }
}
