//! Runs kustomize or the user's own command.
//!
//! Values from a bootstrap file follow `--` or a flag's `=`, so none can become an option. kustomize
//! runs in our own working directory, so a relative entry in PATH cannot find a program beside the bootstrap file.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{self, Path};

use super::origin::Reading;
use super::program::{Output, SourceError, cannot_start, output, start};
use crate::client;
use crate::error::Source;
use crate::manifest::bootstrap::CommandLine;

const GET_KUSTOMIZE: &str = "install kustomize (https://kustomize.io) or kubectl; \
    or run 'bootapply render --output-dir DIR' where one is installed, and apply DIR";
const ENABLE_HELM: &str = "--enable-helm";

pub(crate) async fn kustomize(target: &OsStr, reading: &Reading) -> Result<Output, SourceError> {
    let start_as = |program: &str, verb: &str| {
        let mut command = client::program(program);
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

/// Arguments are left out, since they may hold secrets.
pub(crate) fn command_name(command: &CommandLine) -> Source {
    Source::file(format!("<command {} at {}>", command.program, command.place))
}

pub(crate) async fn command(command: &CommandLine, directory: &Path, reading: &Reading) -> Result<Output, SourceError> {
    let CommandLine { program, arguments, .. } = command;
    let started = path::absolute(directory.join(".")).and_then(|directory| {
        let executable = if program.contains('/') { directory.join(program) } else { program.into() };
        start(client::program(executable).args(arguments).current_dir(directory))
    });
    let remedy = "install it; no shell is used, so give the program and each argument as an item of the list";
    let child = started.map_err(|error| cannot_start(program, &error, remedy))?;
    output(program, child, &reading.run, &reading.count).await
}
