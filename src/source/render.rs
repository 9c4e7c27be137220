//! Runs kustomize, Helm or the user's own command.
//!
//! Values from a bootstrap file follow `--` or a flag's `=`, so none can become an option. kustomize and Helm
//! run in our own working directory, so a relative entry in PATH cannot find a program beside the bootstrap file.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{self, Path};

use tokio::process::Command;

use super::origin::Reading;
use super::program::{Output, SourceError, cannot_start, output, start};
use crate::error::Source;
use crate::manifest::{Text, bootstrap::Chart};

const GET_KUSTOMIZE: &str = "install kustomize (https://kustomize.io) or kubectl; \
    or run 'bootapply render --output-dir DIR' where one is installed, and apply DIR";
const GET_HELM: &str = "install Helm (https://helm.sh/docs/intro/install/); \
    or run 'bootapply render --output-dir DIR' where it is installed, and apply DIR";
const ENABLE_HELM: &str = "--enable-helm";
/// What `helm template` prints before each document, followed by the template's name.
const TEMPLATE_MARK: &str = "\n---\n# Source: ";

pub(super) async fn kustomize(target: &OsStr, reading: &Reading) -> Result<Output, SourceError> {
    let start_as = |program: &str, verb: &str| {
        let mut command = Command::new(program);
        command.arg(verb);
        // With this flag a kustomization runs Helm, with arguments of its own choice.
        if reading.allow_commands {
            command.arg(ENABLE_HELM);
        }
        start(command.arg("--").arg(target))
    };
    let mut program = "kustomize build";
    let mut started = start_as("kustomize", "build");
    if started.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        program = "kubectl kustomize";
        started = start_as("kubectl", "kustomize");
    }
    let child = started.map_err(|error| cannot_start("kustomize", &error, GET_KUSTOMIZE))?;
    output(program, child, &reading.run, &reading.count).await.map_err(|mut error| {
        if !reading.allow_commands && error.stderr.contains(ENABLE_HELM) {
            error.problem = error.problem.remedy("its helmCharts run Helm; pass --allow-commands if you trust it");
        }
        error
    })
}

pub(super) async fn helm(chart: &Chart, namespace: Option<&str>, reading: &Reading) -> Result<Output, SourceError> {
    let mut command = Command::new("helm");
    command.args(["template", "--include-crds", "--skip-tests"]);
    for (flag, value) in
        [("namespace", namespace), ("repo", chart.repo.as_deref()), ("version", chart.version.as_deref())]
    {
        command.args(value.map(|value| format!("--{flag}={value}")));
    }
    // Helm reads this flag as CSV, so a comma in a file's name needs quotes.
    command.args(chart.values.iter().map(|file| format!("--values=\"{}\"", file.replace('"', "\"\""))));
    command.args(["--", &chart.release, &chart.chart]);
    let child = start(&mut command).map_err(|error| cannot_start("helm", &error, GET_HELM))?;
    output("helm template", child, &reading.run, &reading.count).await
}

/// Cuts Helm's output into one text for each document, named after its template.
pub(super) fn split_templates(rendered: &Text) -> Vec<Text> {
    let content = format!("\n{}", rendered.content);
    let mut sections = content.split(TEMPLATE_MARK).peekable();
    // Some versions of Helm print these two lines before a chart from an OCI registry.
    let is_pull_report = |line: &&str| line.starts_with("Pulled: ") || line.starts_with("Digest: ");
    let preamble: Vec<_> = sections.next().unwrap_or_default().lines().filter(|line| !is_pull_report(line)).collect();
    let mut texts = vec![Text::new(rendered.name.clone(), preamble.join("\n"))];
    while let Some(section) = sections.next() {
        let (template, document) = section.split_once('\n').unwrap_or((section, ""));
        // The mark took the document's last line break, which a block scalar may keep.
        let line_break = if sections.peek().is_none() { "" } else { "\n" };
        texts.push(Text::new(Source::file(template), format!("{document}{line_break}")));
    }
    // A template that is switched off is no sign of a failure, as a blank file is.
    texts.retain(|text| !text.content.trim_start().is_empty());
    texts
}

pub(super) async fn command(
    program: &str,
    arguments: &[String],
    directory: &Path,
    reading: &Reading,
) -> Result<Output, SourceError> {
    let started = path::absolute(directory.join(".")).and_then(|directory| {
        let executable = if program.contains('/') { directory.join(program) } else { program.into() };
        start(Command::new(executable).args(arguments).current_dir(directory))
    });
    let remedy = "install it; no shell is used, so give the program and each argument as an item of the list";
    let child = started.map_err(|error| cannot_start(program, &error, remedy))?;
    output(program, child, &reading.run, &reading.count).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helms_output_is_named_by_template_without_its_pull_report() {
        let output = "Pulled: registry.test/web:1\nDigest: sha256:00\n---\n# Source: web/a.yaml\na: |+\n  1\n\n\
            ---\n# Source: web/off.yaml\n\n---\n# Source: web/b.yaml\nb: 2\n";
        let texts = split_templates(&Text::new(Source::file("chart"), output.to_owned()));
        let found: Vec<_> = texts.iter().map(|text| (&*text.name.file, text.content.as_str())).collect();
        assert_eq!(found, [("web/a.yaml", "a: |+\n  1\n\n"), ("web/b.yaml", "b: 2\n")]);
    }
}
