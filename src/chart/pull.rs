//! Downloads a chart's archive with `helm pull`.
//!
//! Every user of the machine can read a command line, so credentials reach Helm only in the files of a
//! [`HelmDirectory`].

use std::collections::HashMap;
use std::fs::{self, File};
use std::process::Stdio;
use std::sync::Arc;

use base64::prelude::*;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::process::Command;
use tokio::sync::{Mutex, OnceCell};
use url::Url;

use super::helm::{GET_HELM, HelmDirectory, unwritable};
use crate::client::{Failure, Reason};
use crate::cluster::Retry;
use crate::error::{Problem, Source};
use crate::manifest::bootstrap::DeclaredChart;
use crate::source::fetch::{Download, parse_url};
use crate::source::file;
use crate::source::origin::Reading;
use crate::source::program::{SourceError, cannot_start, output, start};

/// How Helm and Go word the faults for which a URL is retried too.
const NETWORK_FAULTS: [&str; 8] = [
    "dial tcp",
    "connection refused",
    "connection reset",
    "no such host",
    "i/o timeout",
    "handshake timeout",
    "deadline exceeded",
    "EOF",
];

/// By a repository's URL, the directory that has its settings and its index.
#[derive(Default)]
pub(crate) struct Indexes(Mutex<HashMap<String, Arc<OnceCell<HelmDirectory>>>>);

/// Downloads a chart's archive. Faults of the network or the server are retried for the missing timeout.
pub(super) async fn pull(chart: &DeclaredChart, name: &Source, reading: &Reading) -> Result<Vec<u8>, SourceError> {
    let Reading { run, count, .. } = reading;
    if has_credentials(&chart.chart) {
        return Ok(Download::archive(&chart.chart)?.fetch(run, count).await?);
    }
    let mut retry = Retry::new(run, name.to_string());
    loop {
        let error = match pull_once(chart, reading).await {
            Ok(archive) => return Ok(archive),
            Err(error) => error,
        };
        let failure = Failure::new(Reason::Transient, "its repository cannot be reached, or answers with an error");
        if !is_transient(&error.stderr) || retry.elapsed() >= run.missing_timeout() {
            return Err(error);
        }
        if let Err(stop) = retry.pause(failure).await {
            return Err(SourceError { problem: stop.into(), ..error });
        }
    }
}

async fn pull_once(chart: &DeclaredChart, reading: &Reading) -> Result<Vec<u8>, SourceError> {
    let directory = HelmDirectory::new()?;
    let destination = directory.path("archive");
    fs::create_dir(&destination).map_err(unwritable)?;
    let mut pull = directory.helm("pull");
    pull.arg("--destination").arg(&destination).args(chart.is_plain_http.then_some("--plain-http"));
    pull.args(chart.version.as_ref().map(|version| format!("--version={version}")));
    if let Some(url) = &chart.repo {
        let index = reading.indexes.0.lock().await.entry(url.trim_end_matches('/').to_owned()).or_default().clone();
        let index = index.get_or_try_init(|| fetch_index(url, reading)).await?;
        with_index(&mut pull, index).args(["--", &format!("repository/{}", chart.chart)]);
    } else if chart.chart.starts_with("oci://") {
        let mut url = parse_url(&chart.chart)?;
        if let Some((username, password)) = take_login(&mut url) {
            let auth = BASE64_STANDARD.encode(format!("{username}:{password}"));
            let logins = json!({ "auths": { url.authority(): { "auth": auth } } });
            pull.env("HELM_REGISTRY_CONFIG", directory.write("config.json", logins.to_string())?);
        } else if !url.username().is_empty() {
            return Err(Problem::new("the registry's URL has a user, but no password")
                .remedy("give USER:PASSWORD@")
                .into());
        }
        pull.args(["--", url.as_str()]);
    } else {
        pull.args(["--", &chart.chart]);
    }
    let child = start(&mut pull).map_err(|error| cannot_start("helm", &error, GET_HELM))?;
    // The index is fresh, so Helm's advice would mislead.
    let without_advice =
        |error: SourceError| SourceError { stderr: error.stderr.replace(". (try 'helm repo update')", ""), ..error };
    output("helm pull", child, &reading.run, &reading.count).await.map_err(without_advice)?;
    let archive = fs::read_dir(&destination).ok().and_then(|mut entries| entries.next()?.ok());
    let archive = archive.ok_or_else(|| Problem::new("helm pull saved no archive").remedy("run it by hand"))?;
    Ok(file::read(&archive.path(), &reading.count)?)
}

async fn fetch_index(url: &str, reading: &Reading) -> Result<HelmDirectory, SourceError> {
    let directory = HelmDirectory::new()?;
    directory.write("repositories.yaml", repositories_file(parse_url(url)?))?;
    // Helm gives the cause of a failure on standard output, and Helm 3 then exits 0.
    let log = File::create(directory.path("log")).map_err(unwritable)?;
    let mut update = directory.helm("repo");
    with_index(&mut update, &directory).arg("update").stdin(Stdio::null()).stdout(log).stderr(Stdio::piped());
    let child = update.kill_on_drop(true).spawn().map_err(|error| cannot_start("helm", &error, GET_HELM))?;
    let ended = output("helm repo update", child, &reading.run, &reading.count).await;
    if ended.is_ok() && directory.path("repository-index.yaml").exists() {
        return Ok(directory);
    }
    let log = fs::read_to_string(directory.path("log")).unwrap_or_default();
    let causes: Vec<_> = log.lines().filter(|line| line.starts_with('\t')).collect();
    Err(match ended {
        Err(error) if causes.is_empty() => error,
        _ => {
            SourceError { problem: Problem::new("its repository's index cannot be fetched"), stderr: causes.join("\n") }
        }
    })
}

fn with_index<'a>(helm: &'a mut Command, index: &HelmDirectory) -> &'a mut Command {
    helm.env("HELM_REPOSITORY_CONFIG", index.path("repositories.yaml")).env("HELM_REPOSITORY_CACHE", index.path(""))
}

/// Whether it is an HTTP URL with a user, a password or a query.
fn has_credentials(text: &str) -> bool {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.is_some_and(|url| !url.username().is_empty() || url.password().is_some() || url.query().is_some())
}

/// Removes the user and the password. Helm sends a user only with a password, so a lone token stays in the URL.
fn take_login(url: &mut Url) -> Option<(String, String)> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = (decoded(url.username()), decoded(url.password()?));
    let _ = (url.set_username(""), url.set_password(None));
    Some(login)
}

fn repositories_file(mut url: Url) -> String {
    let (username, password) = take_login(&mut url).unwrap_or_default();
    json!({ "repositories": [{ "name": "repository", "url": url.as_str(), "username": username, "password": password }] })
        .to_string()
}

fn is_transient(stderr: &str) -> bool {
    // A repository's status follows " : ", and a registry's follows "status code ".
    let statuses = [" : ", "status code "].into_iter().flat_map(|mark| stderr.split(mark).skip(1));
    let mut statuses = statuses.filter_map(|rest| rest.get(..3)?.parse::<u16>().ok());
    statuses.any(|status| matches!(status, 408 | 429 | 500..600))
        || NETWORK_FAULTS.iter().any(|fault| stderr.contains(fault))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_faults_of_the_network_or_the_server_are_retried() {
        assert!(is_transient("failed to fetch http://127.0.0.1:1/index.yaml : 503 Service Unavailable"));
        assert!(is_transient("GET \"https://r.test/v2/a\": response status code 429: Too Many Requests"));
        assert!(is_transient("dial tcp 127.0.0.1:1: connect: connection refused"));
        assert!(!is_transient("failed to fetch http://127.0.0.1:503/index.yaml : 404 Not Found"));
        assert!(!is_transient("chart \"web\" version \"5.0.3\" not found in http://127.0.0.1:1 repository"));
    }
}
