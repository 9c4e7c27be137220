//! The chosen cluster and user, with the options laid over them.

use http::header::USER_AGENT;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use kube::config::{AuthInfo, Cluster};

use super::kubeconfig::{self, ChosenContext};
use super::options::{ConnectOptions, given};
use crate::client::resource::segment;
use crate::error::Problem;

pub(crate) const AGENT: &str = concat!("bootapply/", env!("CARGO_PKG_VERSION"));

pub(crate) struct Settings {
    pub(super) server: Uri,
    pub cluster: Cluster,
    pub(super) user: AuthInfo,
    pub namespace: String,
    pub origin: String,
}

impl Settings {
    pub(crate) fn resolve(options: &ConnectOptions) -> Result<Self, Problem> {
        Self::overlay(kubeconfig::choose(options)?, options)
    }

    pub(crate) fn from_text(text: &str, options: &ConnectOptions) -> Result<Self, Problem> {
        Self::overlay(kubeconfig::choose_in_text(text, options)?, options)
    }

    fn overlay(chosen: ChosenContext, options: &ConnectOptions) -> Result<Self, Problem> {
        let ChosenContext { mut cluster, mut user, namespace, mut origin } = chosen;
        if options.server.is_some() {
            cluster.server.clone_from(&options.server);
            // As in kubectl: the name belongs to the address that is replaced.
            cluster.tls_server_name = None;
            "--server".clone_into(&mut origin);
        }
        if let Some(path) = &options.certificate_authority {
            cluster.certificate_authority = Some(path.display().to_string());
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = None;
        }
        if options.insecure_skip_tls_verify {
            cluster.insecure_skip_tls_verify = Some(true);
        }
        cluster.tls_server_name = options.tls_server_name.clone().or(cluster.tls_server_name);
        if let Some(token) = &options.token {
            // The server would prefer a certificate, and so act as someone else than was asked.
            let AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, .. } = user;
            user = AuthInfo {
                impersonate,
                impersonate_uid,
                impersonate_groups,
                impersonate_user_extra,
                ..AuthInfo::default()
            };
            user.token = Some(token.as_str().into());
        }
        user.impersonate = options.impersonate.clone().or(user.impersonate);
        if !options.impersonate_groups.is_empty() {
            user.impersonate_groups = Some(options.impersonate_groups.clone());
        }
        let server = server_uri(given(&cluster.server).unwrap_or_default(), &origin)?;
        let namespace = given(&options.namespace).or(given(&namespace)).unwrap_or("default").to_owned();
        Ok(Self { server, cluster, user, namespace, origin })
    }

    /// Without any user and password, and without a final slash.
    pub(crate) fn url(&self) -> String {
        let authority = self.server.authority().map_or("", |authority| authority.as_str());
        let address = authority.rsplit('@').next().unwrap_or_default();
        format!(
            "{}://{address}{}",
            self.server.scheme_str().unwrap_or_default(),
            self.server.path().trim_end_matches('/')
        )
    }

    pub(super) fn is_tls(&self) -> bool {
        self.server.scheme_str() == Some("https")
    }

    pub(crate) fn is_loopback(&self) -> bool {
        is_loopback(&self.server)
    }

    pub(crate) fn headers(&self) -> Result<HeaderMap, Problem> {
        let user = &self.user;
        let mut named: Vec<(String, &str)> = Vec::new();
        named.extend(given(&user.impersonate).map(|name| ("impersonate-user".into(), name)));
        named.extend(given(&user.impersonate_uid).map(|uid| ("impersonate-uid".into(), uid)));
        named
            .extend(user.impersonate_groups.iter().flatten().map(|group| ("impersonate-group".into(), group.as_str())));
        for (key, values) in user.impersonate_user_extra.iter().flatten() {
            let name = format!("impersonate-extra-{}", segment(key)).replace(':', "%3A");
            named.extend(values.iter().map(|value| (name.clone(), value.as_str())));
        }
        if !named.is_empty() && given(&user.impersonate).is_none() {
            return Err(Problem::new("groups or a UID are impersonated without a user").remedy("add --as"));
        }
        let mut headers = HeaderMap::from_iter([(USER_AGENT, HeaderValue::from_static(AGENT))]);
        for (name, value) in named {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
            let (name, value) = header.ok_or_else(|| Problem::new(format!("{value:?} cannot be impersonated")))?;
            headers.append(name, value);
        }
        Ok(headers)
    }
}

pub(super) fn server_uri(server: &str, origin: &str) -> Result<Uri, Problem> {
    let url = if server.contains("://") { server.to_owned() } else { format!("https://{server}") };
    let usable = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && has_address(uri);
    url.parse().ok().filter(usable).ok_or_else(|| {
        Problem::new(format!("the server's address ({origin}) is missing or malformed"))
            .remedy("write it as https://HOST:PORT")
    })
}

/// A port that is no number would otherwise pass for the default one.
pub(crate) fn has_address(uri: &Uri) -> bool {
    let address = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
    !bare_host(uri).is_empty() && (uri.port().is_some() || address == uri.host())
}

/// Without the brackets of an IPv6 address.
pub(crate) fn bare_host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub(super) fn is_loopback(server: &Uri) -> bool {
    let host = bare_host(server);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}
