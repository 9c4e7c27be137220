//! URLs: recognising one, hiding its credentials, and downloading it.
//!
//! A download follows redirects, and is retried for as long as the run waits for anything else that is missing. Its
//! content must be vouched for, by TLS, by a checksum, or by staying on loopback.

use std::time::{Duration, SystemTime};

use flate2::read::MultiGzDecoder;
use http::header::{CONTENT_ENCODING, RETRY_AFTER};
use http::{HeaderMap, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, sleep_until, timeout};
use url::{Host, Url};

use super::file::ByteCount;
use super::origin::stopped;
use crate::checksum;
use crate::client::web::MOST_REDIRECTS;
use crate::client::{Failure, Reason, RetryPolicy, web};
use crate::cluster::Retry;
use crate::error::{Problem, Source};
use crate::run::Run;

/// A server that sends nothing for this long is asked again.
const LONGEST_SILENCE: Duration = Duration::from_secs(20);

/// What a server has sent in one attempt.
#[derive(Default)]
struct Received {
    headers: HeaderMap,
    body: Vec<u8>,
}

pub(crate) struct Download {
    url: Url,
    /// In lower-case hexadecimal.
    sha256: Option<String>,
    /// Plain HTTP needs no checksum.
    trusts_plain_http: bool,
    /// Servers label a `.tgz` as encoded with gzip, and it must not be inflated.
    is_archive: bool,
}

impl Download {
    /// The checksum comes from a `#sha256=HEX` fragment or from `sha256`. A problem never shows the URL's text.
    pub(crate) fn new(text: &str, sha256: Option<&str>) -> Result<Self, Problem> {
        Self::parse(text, sha256, false)
    }

    /// For what Helm would download, which takes plain HTTP as it comes.
    pub(crate) fn unpinned(text: &str) -> Result<Self, Problem> {
        Self::parse(text, None, text.starts_with("http://"))
    }

    pub(crate) fn archive(text: &str) -> Result<Self, Problem> {
        Ok(Self { is_archive: true, ..Self::unpinned(text)? })
    }

    fn parse(text: &str, sha256: Option<&str>, trusts_plain_http: bool) -> Result<Self, Problem> {
        let mut url = parse_url(text)?;
        let fragment = url.fragment().map(str::to_owned);
        url.set_fragment(None);
        let in_url = fragment.as_deref().map(|fragment| fragment.strip_prefix("sha256=").unwrap_or_default());
        let expected = sha256.or(in_url).map(str::to_ascii_lowercase);
        let download = Self { url, sha256: expected, trusts_plain_http, is_archive: false };
        let refuse = |cause: &str, remedy: &str| Err(Problem::new(cause).remedy(remedy).at(&download.name()));

        if !matches!(download.url.scheme(), "http" | "https") {
            refuse("only https and http URLs are fetched", "use a path, or a 'chart:' or 'kustomize:' source")
        } else if !sha256.into_iter().chain(in_url).all(checksum::is_sha256) {
            refuse(
                "the checksum is malformed",
                "give the 64 digits that sha256sum prints, as #sha256=HEX or 'sha256: HEX'",
            )
        } else if sha256.zip(in_url).is_some_and(|(key, fragment)| !key.eq_ignore_ascii_case(fragment)) {
            refuse("the URL has two different checksums", "remove one")
        } else if !download.may_visit(&download.url) {
            refuse("plain HTTP needs a checksum", "use https, or add #sha256=HEX")
        } else {
            Ok(download)
        }
    }

    /// The URL without the parts that may hold credentials.
    pub(crate) fn name(&self) -> Source {
        let port = self.url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let query = if self.url.query().is_some() { "?..." } else { "" };
        let host = self.url.host_str().unwrap_or_default();
        Source::file(format!("{}://{host}{port}{}{query}", self.url.scheme(), self.url.path()))
    }

    fn may_visit(&self, url: &Url) -> bool {
        url.scheme() == "https"
            || self.trusts_plain_http
            || self.sha256.is_some()
            || is_loopback(url) && is_loopback(&self.url)
    }

    /// Transient failures are retried for as long as the run waits for anything else that is missing.
    pub(crate) async fn fetch(&self, run: &Run, count: &ByteCount) -> Result<Vec<u8>, Problem> {
        let mut retry = Retry::new(run, self.name().to_string());
        let as_problem = |failure: Failure| Problem { remedy: failure.remedy, ..Problem::new(failure.message) };
        loop {
            let mut received = Received::default();
            let attempt = run.until_stopped(self.attempt(&mut received, count)).await;
            let Err(failure) = attempt.unwrap_or_else(|stop| Err(stop.into())) else {
                return self.content(received, run, count).await;
            };
            let time_left = run.missing_timeout().saturating_sub(retry.elapsed());
            let asked = retry_after(&received.headers, SystemTime::now()).unwrap_or_default();
            if time_left.is_zero() || failure.retry == RetryPolicy::Never {
                return Err(as_problem(failure));
            }
            if asked > time_left {
                let cause = format!("{}, and asks for a pause of {}s", failure.message, asked.as_secs());
                return Err(Problem::new(cause).remedy("run it again later, or raise --missing-timeout"));
            }
            let not_before = Instant::now() + asked.min(run.time_left());
            retry.pause(failure).await.map_err(as_problem)?;
            // If the run stops meanwhile, the next attempt reports it.
            let _ = run.until_stopped(sleep_until(not_before)).await;
            count.discard(received.body.len());
        }
    }

    async fn attempt(&self, received: &mut Received, count: &ByteCount) -> Result<(), Failure> {
        let (head, mut body) = self.follow_redirects().await?.into_parts();
        received.headers = head.headers;
        if head.status != StatusCode::OK {
            return Err(refusal(head.status));
        }
        while let Some(frame) = timeout(LONGEST_SILENCE, body.frame()).await.map_err(|_| silent())? {
            let frame = frame.map_err(|_| Failure::new(Reason::Transient, "the download broke off"))?;
            if let Some(piece) = frame.data_ref() {
                count
                    .append(&mut received.body, piece)
                    .map_err(|problem| Failure::new(Reason::Rejected, problem.cause))?;
            }
        }
        Ok(())
    }

    async fn follow_redirects(&self) -> Result<Response<Incoming>, Failure> {
        let mut url = self.url.clone();
        for _ in 0..=MOST_REDIRECTS {
            let response = timeout(LONGEST_SILENCE, web::get(&url)).await.map_err(|_| silent())??;
            let Some(target) = web::redirect(&url, &response) else { return Ok(response) };
            if !self.may_visit(&target) {
                let failure = Failure::new(Reason::Rejected, "it redirects to plain HTTP, which needs a checksum");
                return Err(failure.remedy("add #sha256=HEX"));
            }
            url = target;
        }
        Err(Failure::new(Reason::Rejected, format!("it redirects more than {MOST_REDIRECTS} times")))
    }

    /// The body, inflated and checked. An object store sends what was uploaded with gzip, whatever the request accepts.
    async fn content(&self, received: Received, run: &Run, count: &ByteCount) -> Result<Vec<u8>, Problem> {
        let Received { headers, body } = received;
        // curl saves the body as it was sent, and a browser saves it inflated, so a checksum may be of either.
        let is_verified = self.verify(&body).is_ok();
        let encoding = headers.get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
        let content = match encoding.as_deref() {
            Some(b"gzip" | b"x-gzip") if !self.is_archive => {
                count.discard(body.len());
                let count = count.clone();
                let explain = |error| Problem::new(format!("the server's gzip encoding is damaged: {error}"));
                let inflate = move || count.read_all(MultiGzDecoder::new(body.as_slice()), explain);
                run.blocking(inflate).await.map_err(stopped)??
            }
            _ => body,
        };
        let start = content.trim_ascii_start();
        let starts_with = |tag: &[u8]| start.get(..tag.len()).is_some_and(|found| found.eq_ignore_ascii_case(tag));
        if starts_with(b"<!doctype html") || starts_with(b"<html") {
            return Err(Problem::new("the server sent a web page, not manifests").remedy("use the URL of the raw file"));
        }
        if !is_verified {
            self.verify(&content)?;
        }
        Ok(content)
    }

    fn verify(&self, bytes: &[u8]) -> Result<(), Problem> {
        self.sha256.as_ref().map_or(Ok(()), |expected| checksum::verify(bytes, expected))
    }
}

/// The problem never shows the URL's text.
pub(crate) fn parse_url(text: &str) -> Result<Url, Problem> {
    Url::parse(text).map_err(|error| {
        Problem::new(format!("a URL is malformed: {error}")).remedy("check it, and percent-encode special characters")
    })
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// The header has seconds or a date.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match value.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(now).ok(),
    }
}

fn refusal(status: StatusCode) -> Failure {
    let message = format!("the server answered {status}");
    if status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) {
        return Failure::new(Reason::Transient, message);
    }
    Failure::new(Reason::Rejected, message).remedy("check the URL, and any credentials that it needs")
}

fn silent() -> Failure {
    Failure::new(Reason::Transient, format!("the server sent nothing for {LONGEST_SILENCE:?}"))
}

pub(crate) fn is_url(text: &str) -> bool {
    let is_scheme = |scheme: &str| !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
    text.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// Removes the user, password and query from each URL in a text.
pub(crate) fn hide_credentials(text: &str) -> String {
    let hide = |word: &str| {
        let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
        // A password may hold an unescaped '/', so the user's part is taken to end at the last '@' before the query.
        let (address, query) = rest.split_once('?').map_or((rest, ""), |(address, _)| (address, "?..."));
        let address = address.rsplit_once('@').map_or(address, |(_, address)| address);
        format!("{scheme}://{address}{query}")
    };
    text.split(' ').map(hide).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let asked = |value: &str| {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]);
            retry_after(&headers, SystemTime::UNIX_EPOCH + Duration::from_secs(10)).map(|pause| pause.as_secs())
        };
        assert_eq!(asked("7"), Some(7));
        assert_eq!(asked("Thu, 01 Jan 1970 00:01:00 GMT"), Some(50));
        assert_eq!(asked("Thu, 01 Jan 1970 00:00:00 GMT"), None);
        assert_eq!(asked("soon"), None);
    }
}
