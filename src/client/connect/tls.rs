//! Verifies the server's certificate, and presents the client's.

use std::fs;
use std::sync::{Arc, Mutex};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use rustls_platform_verifier::Verifier;

use super::options::given;
use super::settings::Settings;
use crate::client::{Failure, Reason};
use crate::error::Problem;
use crate::manifest::decode_base64;
use crate::sync::lock;

pub(super) fn client_config(settings: &Settings, certificate: Arc<ClientCertificate>) -> Result<ClientConfig, Problem> {
    let mut config = if !settings.is_tls() || settings.cluster.insecure_skip_tls_verify == Some(true) {
        unverified_tls()?
    } else if let Some(pem) = authority(settings)? {
        verified_by(Authority::new(&pem, provider())?)?
    } else {
        system_tls()?
    };
    config.client_auth_cert_resolver = certificate;
    // A resumed session would keep the identity of a certificate that has since been replaced.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(config)
}

/// The provider is always named, because rustls panics when it must pick one and the host program links two.
fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the provider that this crate links")]
    let mut provider = rustls::crypto::ring::default_provider();
    // The server prefers X25519, and it is cheap. That matters, since each connection makes a handshake.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    Arc::new(provider)
}

fn verified_by(verifier: impl ServerCertVerifier + 'static) -> Result<ClientConfig, Problem> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Problem::new(format!("TLS cannot be set up: {error}")))?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

pub(crate) fn unverified_tls() -> Result<ClientConfig, Problem> {
    verified_by(AnyCertificate(provider()))
}

pub(crate) fn system_tls() -> Result<ClientConfig, Problem> {
    verified_by(Verifier::new(provider()).map_err(|_| {
        Problem::new("no certificate-authority is given, and this system has none of its own")
            .remedy("set SSL_CERT_FILE, or for the API server pass --certificate-authority")
    })?)
}

pub(super) fn authority(settings: &Settings) -> Result<Option<Vec<u8>>, Problem> {
    let cluster = &settings.cluster;
    read_pem("certificate-authority", given(&cluster.certificate_authority_data), given(&cluster.certificate_authority))
}

/// A kubeconfig's `FIELD-data`, else the file that `FIELD` names.
pub(super) fn read_pem(field: &str, data: Option<&str>, path: Option<&str>) -> Result<Option<Vec<u8>>, Problem> {
    match (data, path) {
        (Some(data), _) => decode_base64(data.trim()).map(Some).ok_or_else(|| {
            Problem::new(format!("the kubeconfig's {field}-data is not base64")).remedy("encode the whole PEM file")
        }),
        // Quoting this "path" would print the key.
        (None, Some(path)) if path.starts_with("LS0tLS1") || path.contains("-----") => {
            Err(Problem::new(format!("the kubeconfig's {field} holds data, not a path"))
                .remedy(format!("use {field}-data, in base64")))
        }
        (None, Some(path)) => fs::read(path).map(Some).map_err(|error| {
            Problem::new(format!("the {field} file {path} cannot be read: {error}"))
                .remedy("check its path and permissions")
        }),
        (None, None) => Ok(None),
    }
}

fn certificates(field: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).map_while(Result::ok).collect();
    if found.is_empty() {
        return Err(Problem::new(format!("the {field} holds no certificate")).remedy("give it in PEM form"));
    }
    Ok(found)
}

/// Presents a certificate without parsing it, because rustls refuses those of X.509 version 1.
#[derive(Debug, Default)]
pub(crate) struct ClientCertificate(Mutex<Option<Arc<CertifiedKey>>>);

impl ClientCertificate {
    pub(super) fn chain(&self) -> Vec<CertificateDer<'static>> {
        lock(&self.0).as_ref().map(|certified| certified.cert.clone()).unwrap_or_default()
    }

    pub(super) fn set(&self, chain: &[u8], key: &[u8]) -> Result<(), Problem> {
        let key = PrivateKeyDer::from_pem_slice(key)
            .ok()
            .and_then(|key| rustls::crypto::ring::sign::any_supported_type(&key).ok());
        let key = key.ok_or_else(|| {
            Problem::new("the client-key cannot be used")
                .remedy("give an unencrypted PEM key: RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
        })?;
        let certified = CertifiedKey::new(certificates("client-certificate", chain)?, key);
        if let Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) = certified.keys_match() {
            return Err(
                Problem::new("the client-key does not belong to the client-certificate").remedy("give a matching pair")
            );
        }
        *lock(&self.0) = Some(Arc::new(certified));
        Ok(())
    }
}

impl ResolvesClientCert for ClientCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        lock(&self.0).clone()
    }

    fn has_certs(&self) -> bool {
        lock(&self.0).is_some()
    }
}

/// The usual checks, except that the server may present one of the trusted certificates itself,
/// as it does after `openssl req -x509`.
#[derive(Debug)]
struct Authority {
    trusted: Vec<CertificateDer<'static>>,
    usual: Arc<WebPkiServerVerifier>,
}

impl Authority {
    fn new(pem: &[u8], provider: Arc<CryptoProvider>) -> Result<Self, Problem> {
        let trusted = certificates("certificate-authority", pem)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build();
        let malformed =
            |_| Problem::new("the certificate-authority is malformed").remedy("copy it again from the cluster");
        Ok(Self { trusted, usual: usual.map_err(malformed)? })
    }
}

type Verified<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Authority {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        match self.usual.verify_server_cert(presented, intermediates, name, ocsp, now) {
            // rustls has checked the certificate's dates before this error, but not yet its name.
            Err(error) if is_authority(&error) && self.trusted.contains(presented) => {
                verify_server_name(&ParsedCertificate::try_from(presented)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        self.usual.verify_tls12_signature(message, by, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        self.usual.verify_tls13_signature(message, by, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

/// Accepts any certificate, for `insecure-skip-tls-verify` and for probes.
#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verified<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    // A signature proves nothing without a trusted certificate, and checking it would refuse X.509 version 1.
    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}

/// rustls has no variant of its own for this refusal.
fn is_authority(error: &rustls::Error) -> bool {
    matches!(error, rustls::Error::InvalidCertificate(CertificateError::Other(other)) if format!("{other:?}").contains("CaUsedAsEndEntity"))
}

pub(crate) fn tls_failure(error: &rustls::Error) -> Failure {
    use CertificateError::*;
    let (cause, remedy) = match error {
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            ("it is for another name".to_owned(), "use an address that it names, or pass --tls-server-name")
        }
        rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. }) => {
            ("it has expired".to_owned(), "renew it, or check the clock")
        }
        // On a machine that has just booted, the clock may yet be set.
        rustls::Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => {
            return Failure::new(Reason::Unreachable, "the server's certificate is not valid yet")
                .remedy("check the clock");
        }
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => (
            "it is signed by an unknown authority".to_owned(),
            "check that the kubeconfig's certificate-authority is this cluster's",
        ),
        _ if is_authority(error) => {
            ("it is an authority's own".to_owned(), "add it to the kubeconfig's certificate-authority")
        }
        rustls::Error::InvalidCertificate(other) => (other.to_string(), "check the server's certificate"),
        _ => {
            return Failure::new(Reason::Unreachable, format!("TLS failed: {error}"))
                .remedy("check the address's scheme and port");
        }
    };
    Failure::new(Reason::Untrusted, format!("the server's certificate is not trusted: {cause}")).remedy(remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where rustls picks a provider by itself, it installs that one as the default. With two linked, it panics there.
    #[test]
    fn rustls_is_never_left_to_pick_a_provider() {
        let pem = testbed::Authority::generate().identity().certificate;
        verified_by(Authority::new(pem.as_bytes(), provider()).unwrap()).unwrap();
        unverified_tls().unwrap();
        system_tls().unwrap();
        assert!(CryptoProvider::get_default().is_none());
    }
}
