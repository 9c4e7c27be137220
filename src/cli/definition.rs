//! The whole command line, and how variables fill it in.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser};

use super::args::{ConnectionArgs, Verbosity};
use super::commands::Command;

const AFTER_HELP: &str = "\
Examples:
  bootapply apply manifests/                  Wait for the server, then apply everything
  bootapply apply manifests/ --wait           ... and wait until it all works
  kustomize build . | bootapply apply -       Read standard input
  bootapply diff manifests/                   See what would change

Exit codes:
  0         Done as asked
  1         An object failed or is not ready, or diff found differences
  2         Bad usage, kubeconfig or input; nothing was written
  3         The server was never reached, or refused the credentials
  4         diff could not compare an object
  130, 143  Interrupted or terminated";

/// Options that exclude each other. The flag of one overrides the variable of the other.
const EXCLUSIONS: [(&str, &str); 4] = [
    ("--strict", "best_effort"),
    ("--best-effort", "strict"),
    ("--on-conflict", "force_conflicts"),
    ("--force-conflicts", "on_conflict"),
];

/// Applies a directory of Kubernetes manifests to a cluster that may still be starting
#[derive(Parser)]
#[command(name = "bootapply", version, after_help = AFTER_HELP, args_override_self = true, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub verbosity: Verbosity,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

impl Cli {
    pub fn from_environment() -> Self {
        let mut command = Self::definition();
        let program = env::args_os().next().map(PathBuf::from).unwrap_or_default();
        if program.file_name() == Some(OsStr::new("kubectl-bootapply")) {
            command = command.bin_name("kubectl bootapply");
        }
        // A variable's name doubles the lines of a short help.
        if env::args_os().any(|word| word == "-h") {
            let brief = |arg: Arg| if arg.get_env().is_some() { arg.hide_env(true) } else { arg };
            command = command.mut_args(brief).mut_subcommands(|command| command.mut_args(brief));
        }
        for (flag, opposite) in EXCLUSIONS {
            if env::args_os().any(|word| word.to_string_lossy().split('=').next() == Some(flag)) {
                let unset = |arg: Arg| if arg.get_id() == opposite { arg.env(None) } else { arg };
                command = command.mut_subcommands(|command| command.mut_args(unset));
            }
        }
        Self::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
    }

    pub fn definition() -> clap::Command {
        let tidy = |command: clap::Command| examples_first(command.mut_args(tidy_variable).mut_args(hide_if_rare));
        tidy(Self::command()).mut_subcommands(tidy)
    }
}

/// The options that only `--help` lists, so that `-h` fits on a screen.
const RARE: &str = "adopt-from allow-commands allow-empty as as-group best-effort certificate-authority concurrency \
    create-only exclude field-manager force-conflicts image-pull-secret insecure-skip-tls-verify label logs \
    missing-timeout order owner prune-kinds ready-for recursive required-pods server strict-vars tls-server-name token validate \
    var-from-file wait-for-kubeconfig";

fn hide_if_rare(arg: Arg) -> Arg {
    let is_rare = arg.get_long().is_some_and(|name| RARE.split(' ').any(|rare| rare == name));
    if is_rare { arg.hide_short_help(true) } else { arg }
}

fn examples_first(command: clap::Command) -> clap::Command {
    command.help_template("{about-with-newline}\n{usage-heading} {usage}{after-help}\n\n{all-args}")
}

/// Treats an empty variable as unset, lets a switch take 1 or yes, and hides values from the help, since a value may
/// be a token.
fn tidy_variable(arg: Arg) -> Arg {
    let Some(name) = arg.get_env() else { return arg };
    if env::var_os(name).is_some_and(|value| value.is_empty()) {
        return arg.env(None);
    }
    let arg = arg.hide_env_values(true);
    if matches!(arg.get_action(), ArgAction::SetTrue) { arg.value_parser(BoolishValueParser::new()) } else { arg }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_variable_can_make_a_run_delete() {
        let definition = Cli::definition();
        definition.clone().debug_assert();
        let deleting = |command: &clap::Command, arg: &Arg| {
            matches!(arg.get_long(), Some("prune" | "prune-kinds" | "yes" | "owner" | "applyset"))
                || command.get_name() == "delete" && arg.is_positional()
        };
        let args = definition
            .get_subcommands()
            .flat_map(|command| command.get_arguments().filter(move |arg| deleting(command, arg)));
        let variables: Vec<_> = args.map(Arg::get_env).collect();
        assert!(variables.len() > 10 && variables.iter().all(Option::is_none), "{variables:?}");
    }
}
