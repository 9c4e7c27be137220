//! Starts Helm, and asks it questions.
//!
//! Values from a bootstrap file follow `--` or a flag's `=`, so none can become an option. Helm runs in our own working
//! directory, so a relative entry in PATH cannot find a program beside the bootstrap file. Whatever else Helm must
//! read goes into a [`HelmDirectory`], which only this user can enter.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::client;
use crate::error::Problem;
use crate::run::Run;
use crate::source::file::ByteCount;
use crate::source::program::{Output, SourceError, cannot_start, output_for, start_with_stdin};

pub(super) const GET_HELM: &str = "install Helm (https://helm.sh/docs/intro/install/); \
    or run 'bootapply render --output-dir DIR' where it is installed, and apply DIR";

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
        let mut command = client::program("helm");
        command.arg(verb);
        // Without a home, Helm would write its cache into the working directory.
        if std::env::var_os("HOME").is_none_or(|home| home.is_empty()) {
            command.env("HOME", self.0.path());
        }
        command
    }
}

pub(super) fn unwritable(error: io::Error) -> Problem {
    Problem::new(format!("a temporary file for Helm cannot be written: {error}"))
        .remedy("set TMPDIR to a directory that can be written")
}

/// Runs `helm template`. `values` go through its standard input, and so into no file.
pub(crate) async fn template(
    command: &mut Command,
    values: &[u8],
    run: &Run,
    count: &ByteCount,
) -> Result<Output, SourceError> {
    let child = start_with_stdin(command).map_err(|error| cannot_start("helm", &error, GET_HELM))?;
    output_for("helm template", child, values, run, count).await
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
    let printed = template(&mut command, b"", run, &ByteCount::default()).await?.bytes;
    let printed = String::from_utf8_lossy(&printed);
    Ok(printed.lines().find_map(|line| serde_json::from_str(line.strip_prefix(MARK)?).ok()))
}
