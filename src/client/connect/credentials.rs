//! The client's credentials, kept current as tokens rotate and expire.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::*;
use http::{HeaderValue, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::exec::Plugin;
use super::options::given;
use super::settings::Settings;
use super::tls::{ClientCertificate, read_pem};
use crate::client::{Failure, Reason};
use crate::error::Problem;
use crate::sync::{lock, off_thread};

/// The kubelet rotates tokens in place, so a token file is read again this often.
const REREAD_TOKEN_FILE: Duration = Duration::from_secs(1);
/// A plugin may ask a person to log in, so it is not run again this soon after it failed or its credentials were refused.
const RERUN_PLUGIN: Duration = Duration::from_secs(30);

/// Credentials that arrive expired are still used for this long, or the plugin would run for every request.
const SHORTEST_USE: Duration = Duration::from_secs(1);

pub(crate) struct Credentials {
    certificate: Arc<ClientCertificate>,
    source: Mutex<CredentialSource>,
    /// The command of a plugin that was started and has not answered.
    unanswered: std::sync::Mutex<Option<String>>,
}

enum CredentialSource {
    Fixed(Option<HeaderValue>),
    File { path: String, header: HeaderValue, read: Instant },
    Plugin { plugin: Box<Plugin>, issued: Option<Issued> },
}

struct Issued {
    header: Result<Option<HeaderValue>, Failure>,
    at: Instant,
    expires: Option<SystemTime>,
    accepted: bool,
}

impl Issued {
    fn is_stale(&self) -> bool {
        let has_expired = self.expires.is_some_and(|at| at <= SystemTime::now());
        has_expired && self.at.elapsed() >= SHORTEST_USE || self.header.is_err() && self.at.elapsed() >= RERUN_PLUGIN
    }
}

impl Credentials {
    pub fn new(settings: &Settings) -> Result<Self, Problem> {
        let certificate = Arc::new(ClientCertificate::default());
        // As in kubectl, credentials never cross a network in the clear.
        if !settings.is_tls() && !settings.is_loopback() {
            return Ok(Self {
                certificate,
                source: Mutex::new(CredentialSource::Fixed(None)),
                unanswered: Default::default(),
            });
        }
        let user = &settings.user;
        let chain =
            read_pem("client-certificate", given(&user.client_certificate_data), given(&user.client_certificate))?;
        let key = read_pem("client-key", exposed(&user.client_key_data), given(&user.client_key))?;
        match (&chain, key) {
            (Some(chain), Some(key)) => certificate.set(chain, &key)?,
            (None, _) => {}
            (Some(_), None) => {
                return Err(Problem::new("the kubeconfig has a client-certificate but no client-key").remedy("add it"));
            }
        }

        let from_file = given(&user.token_file).map(|path| (path, read_token(path)));
        let source = match (from_file, exposed(&user.token)) {
            // A pipe gives its token once, and a second read could block.
            (Some((path, Ok(header))), _) if !Path::new(path).is_file() => CredentialSource::Fixed(Some(header)),
            (Some((path, Ok(header))), _) => {
                CredentialSource::File { path: path.to_owned(), header, read: Instant::now() }
            }
            (_, Some(token)) => CredentialSource::Fixed(Some(bearer(token)?)),
            (Some((_, Err(problem))), None) => return Err(problem),
            (None, None) => match (given(&user.username), &user.auth_provider, &user.exec) {
                (Some(name), ..) => {
                    let pair = format!("{name}:{}", exposed(&user.password).unwrap_or_default());
                    CredentialSource::Fixed(Some(header("Basic", &BASE64_STANDARD.encode(pair))?))
                }
                (_, Some(provider), _) => match provider.config.get("id-token") {
                    Some(token) if provider.name == "oidc" => CredentialSource::Fixed(Some(bearer(token)?)),
                    _ => {
                        let cause = format!("the auth-provider {:?} is not supported", provider.name);
                        return Err(Problem::new(cause).remedy("use its exec plugin"));
                    }
                },
                (_, _, Some(exec)) if chain.is_none() => {
                    CredentialSource::Plugin { plugin: Box::new(Plugin::new(exec, settings)?), issued: None }
                }
                _ => CredentialSource::Fixed(None),
            },
        };
        Ok(Self { certificate, source: Mutex::new(source), unanswered: Default::default() })
    }

    pub fn certificate(&self) -> Arc<ClientCertificate> {
        self.certificate.clone()
    }

    pub fn unanswered_plugin(&self) -> Option<String> {
        lock(&self.unanswered).clone()
    }

    pub async fn header(&self) -> Result<Option<HeaderValue>, Failure> {
        match &mut *self.source.lock().await {
            CredentialSource::Fixed(header) => Ok(header.clone()),
            CredentialSource::File { path, header, read } => {
                // In the middle of a rotation the file may be absent; the old token is then the best there is.
                if read.elapsed() >= REREAD_TOKEN_FILE {
                    let path = path.clone();
                    if let Ok(current) = off_thread(move || read_token(&path)).await {
                        *header = current;
                    }
                    *read = Instant::now();
                }
                Ok(Some(header.clone()))
            }
            CredentialSource::Plugin { plugin, issued } => {
                issued.take_if(|issued| issued.is_stale());
                let current = match issued {
                    Some(current) => current,
                    None => issued.insert(Box::pin(self.issue(plugin)).await),
                };
                current.header.clone()
            }
        }
    }

    async fn issue(&self, plugin: &Plugin) -> Issued {
        *lock(&self.unanswered) = Some(plugin.command.clone());
        let output = plugin.run().await;
        *lock(&self.unanswered) = None;
        let expires = output.as_ref().ok().and_then(|output| output.expires);
        let header = output.and_then(|output| {
            if let Some((chain, key)) = &output.certificate {
                self.certificate.set(chain.as_bytes(), key.as_bytes())?;
            }
            output.token.as_deref().map(bearer).transpose()
        });
        let header = header
            .map_err(|problem| Failure { remedy: problem.remedy, ..Failure::new(Reason::Rejected, problem.cause) });
        Issued { header, at: Instant::now(), expires, accepted: false }
    }

    /// Notes the server's answer, so that a plugin's refused credentials are replaced.
    pub async fn note_status(&self, status: StatusCode) {
        let CredentialSource::Plugin { issued, .. } = &mut *self.source.lock().await else { return };
        if status == StatusCode::UNAUTHORIZED {
            issued.take_if(|issued| issued.accepted || issued.at.elapsed() >= RERUN_PLUGIN);
        } else if let Some(issued) = issued {
            issued.accepted = true;
        }
    }
}

fn exposed(secret: &Option<SecretString>) -> Option<&str> {
    secret.as_ref().map(ExposeSecret::expose_secret).filter(|text| !text.is_empty())
}

fn read_token(path: &str) -> Result<HeaderValue, Problem> {
    let unreadable = |error| {
        Problem::new(format!("the token file {path} cannot be read: {error}")).remedy("check its path and permissions")
    };
    bearer(&fs::read_to_string(path).map_err(unreadable)?)
}

fn bearer(token: &str) -> Result<HeaderValue, Problem> {
    header("Bearer", token.trim())
}

fn header(scheme: &str, credential: &str) -> Result<HeaderValue, Problem> {
    let mut value = match HeaderValue::try_from(format!("{scheme} {credential}")) {
        Ok(value) if !credential.is_empty() => value,
        _ => return Err(Problem::new("the token is empty, or has a line break in it").remedy("put it on one line")),
    };
    value.set_sensitive(true);
    Ok(value)
}
