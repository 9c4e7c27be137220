//! Runs Helm for all but rendering a chart: to download one, and to ask Helm a question.
//!
//! Values from a bootstrap file follow `--` or a flag's `=`, so none can become an option. Helm runs in our own working
//! directory, so a relative entry in PATH cannot find a program beside the bootstrap file. Whatever else Helm must
//! read goes into a [`HelmDirectory`], which only this user can enter.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;
use url::Url;

use crate::client::{Failure, Reason};
use crate::cluster::Retry;
use crate::error::{Problem, Source};
use crate::manifest::bootstrap::DeclaredChart;
use crate::run::Run;
use crate::source::fetch::Download;
use crate::source::file::{self, ByteCount};
use crate::source::program::{Output, SourceError, cannot_start, output, output_for, start, start_with_stdin};

const GET_HELM: &str = "install Helm (https://helm.sh/docs/intro/install/); \
    or run 'bootapply render --output-dir DIR' where it is installed, and apply DIR";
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

/// It is removed when it is dropped.
pub(crate) struct HelmDirectory(TempDir);

impl HelmDirectory {
    pub(crate) fn new() -> Result<Self, Problem> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("bootapply-").permissions(Permissions::from_mode(0o700)).tempdir().map(Self).map_err(unwritable)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf, Problem> {
        let path = self.path(name);
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(unwritable)?;
        fs::write(&path, content).map_err(unwritable)?;
        Ok(path)
    }

    pub(crate) fn helm(&self, verb: &str) -> Command {
        let mut command = Command::new("helm");
        command.arg(verb);
        // Without a home, Helm would write its cache into the working directory.
        if std::env::var_os("HOME").is_none_or(|home| home.is_empty()) {
            command.env("HOME", self.0.path());
        }
        command
    }
}

fn unwritable(error: io::Error) -> Problem {
    Problem::new(format!("a temporary file for Helm cannot be written: {error}"))
        .remedy("set TMPDIR to a directory that can be written")
}

/// Runs `helm template`. `values` go through its standard input, and so into no file.
pub(crate) async fn template(command: &mut Command, values: &[u8], run: &Run) -> Result<Output, SourceError> {
    let child = start_with_stdin(command).map_err(|error| cannot_start("helm", &error, GET_HELM))?;
    output_for("helm template", child, values, run, &ByteCount::default()).await
}

/// What an expression of Helm's template language gives. `values` is a URL that Helm reads values from.
pub(crate) async fn evaluate(expression: &str, values: Option<&str>, run: &Run) -> Result<Option<Value>, SourceError> {
    const MARK: &str = "answer: ";
    let directory = HelmDirectory::new()?;
    directory.write("Chart.yaml", "{apiVersion: v2, name: question, version: 1.0.0}")?;
    directory.write("templates/answer.yaml", format!("{MARK}{{{{ {expression} | toJson }}}}"))?;
    let mut command = directory.helm("template");
    // Helm reads this flag as CSV, so a comma needs quotes.
    command.args(values.map(|url| format!("--values=\"{}\"", url.replace('"', "\"\""))));
    command.args(["--namespace=default", "--", "question"]).arg(directory.path(""));
    let printed = template(&mut command, b"", run).await?.bytes;
    let printed = String::from_utf8_lossy(&printed);
    Ok(printed.lines().find_map(|line| serde_json::from_str(line.strip_prefix(MARK)?).ok()))
}

/// Downloads a chart's archive. Faults of the network or the server are retried for the missing timeout.
pub(super) async fn pull(
    chart: &DeclaredChart,
    name: &Source,
    run: &Run,
    count: &ByteCount,
) -> Result<Vec<u8>, SourceError> {
    if with_credentials(&chart.chart).is_some() {
        return Ok(Download::unpinned(&chart.chart)?.fetch(run, count).await?);
    }
    let mut retry = Retry::new(run, name.to_string());
    loop {
        let error = match pull_once(chart, run, count).await {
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

async fn pull_once(chart: &DeclaredChart, run: &Run, count: &ByteCount) -> Result<Vec<u8>, SourceError> {
    let directory = HelmDirectory::new()?;
    let destination = directory.path("archive");
    fs::create_dir(&destination).map_err(unwritable)?;
    let finish = async |name: &str, command: &mut Command| {
        let child = start(command).map_err(|error| cannot_start("helm", &error, GET_HELM))?;
        output(name, child, run, count).await
    };
    let mut pull = directory.helm("pull");
    pull.arg("--destination").arg(&destination);
    pull.args(chart.version.as_ref().map(|version| format!("--version={version}")));
    if let Some(url) = chart.repo.as_deref().and_then(with_credentials) {
        // Every user of the machine can read a command line, so this repository is named in a file.
        let repositories = directory.write("repositories.yaml", repositories_file(url))?;
        let settings = [("HELM_REPOSITORY_CONFIG", repositories), ("HELM_REPOSITORY_CACHE", directory.path("cache"))];
        finish("helm repo update", directory.helm("repo").arg("update").envs(settings.clone())).await?;
        pull.envs(settings).args(["--", &format!("private/{}", chart.chart)]);
    } else {
        pull.args(chart.repo.as_ref().map(|url| format!("--repo={url}"))).args(["--", &chart.chart]);
    }
    finish("helm pull", &mut pull).await?;
    let archive = fs::read_dir(&destination).ok().and_then(|mut entries| entries.next()?.ok());
    let archive = archive.ok_or_else(|| Problem::new("helm pull saved no archive").remedy("run it by hand"))?;
    Ok(file::read(&archive.path(), count)?)
}

/// An HTTP URL that has a user, a password or a query.
fn with_credentials(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    (!url.username().is_empty() || url.password().is_some() || url.query().is_some()).then_some(url)
}

fn repositories_file(mut url: Url) -> String {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (username, password) = (decoded(url.username()), decoded(url.password().unwrap_or_default()));
    // Helm sends a user only with a password, so a lone token stays in the URL.
    if !password.is_empty() {
        let _ = (url.set_username(""), url.set_password(None));
    }
    json!({ "repositories": [{ "name": "private", "url": url.as_str(), "username": username, "password": password }] })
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
