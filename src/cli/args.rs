//! The arguments that several commands share.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bootapply::{ConnectOptions, Error, LoadOptions, Order, PlanOptions, Problem};
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser, ValueEnum};

use super::commands::Command;
use super::duration;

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

/// Applies a directory of Kubernetes manifests to a cluster that may still be starting
#[derive(Parser)]
#[command(name = "bootapply", version, after_help = AFTER_HELP, args_override_self = true, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// List skipped files, and log each request
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 900)]
    pub verbose: u8,
    #[command(flatten)]
    pub connection: Connection,
}

impl Cli {
    pub fn from_environment() -> Self {
        let mut command = Self::definition();
        let program = env::args_os().next().map(PathBuf::from).unwrap_or_default();
        if program.file_name() == Some(OsStr::new("kubectl-bootapply")) {
            command = command.bin_name("kubectl bootapply");
        }
        // Of two that exclude each other, the flag wins over the variable.
        for (flag, opposite) in [("--strict", "best_effort"), ("--best-effort", "strict")] {
            if env::args_os().any(|word| word == flag) {
                let unset = |arg: Arg| if arg.get_id() == opposite { arg.env(None) } else { arg };
                command = command.mut_subcommands(|command| command.mut_args(unset));
            }
        }
        Self::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
    }

    pub fn definition() -> clap::Command {
        Self::command().mut_args(tidy_variable).mut_subcommands(|command| command.mut_args(tidy_variable))
    }
}

/// An empty variable is unset, a switch takes 1 or yes too, and no value shows in the help: one may be a token.
fn tidy_variable(arg: Arg) -> Arg {
    let Some(name) = arg.get_env() else { return arg };
    if env::var_os(name).is_some_and(|value| value.is_empty()) {
        return arg.env(None);
    }
    let arg = arg.hide_env_values(true);
    if matches!(arg.get_action(), ArgAction::SetTrue) { arg.value_parser(BoolishValueParser::new()) } else { arg }
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, env = "BOOTAPPLY_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true, env = "BOOTAPPLY_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// The namespace of objects that name none [default: the context's]
    #[arg(short, long, global = true, env = "BOOTAPPLY_NAMESPACE", value_name = "NAME")]
    pub namespace: Option<String>,
    /// The API server's address
    #[arg(short, long, global = true, env = "BOOTAPPLY_SERVER", value_name = "URL")]
    server: Option<String>,
    /// A bearer token
    #[arg(long, global = true, env = "BOOTAPPLY_TOKEN", allow_hyphen_values = true)]
    token: Option<String>,
    /// Certificates to trust
    #[arg(long, global = true, env = "BOOTAPPLY_CERTIFICATE_AUTHORITY", value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// The name that the server's certificate must have
    #[arg(long, global = true, env = "BOOTAPPLY_TLS_SERVER_NAME", value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Accept any certificate
    #[arg(long, global = true)]
    insecure_skip_tls_verify: bool,
    /// A user to impersonate
    #[arg(long = "as", global = true, env = "BOOTAPPLY_AS", value_name = "USER")]
    impersonate: Option<String>,
    /// A group to impersonate; repeatable
    #[arg(long = "as-group", global = true, value_name = "GROUP")]
    impersonate_groups: Vec<String>,
    /// The most requests in flight
    #[arg(long, global = true, env = "BOOTAPPLY_CONCURRENCY", value_name = "N")]
    #[arg(default_value_t = ConnectOptions::default().concurrency as u16, value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: u16,
    /// Bounds the whole run, including the wait for the server
    #[arg(long, global = true, env = "BOOTAPPLY_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "5m", value_parser = duration::parse_positive)]
    pub timeout: Duration,
    /// Bounds the wait for a kind, namespace or account that the input does not provide
    #[arg(long, global = true, env = "BOOTAPPLY_MISSING_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = duration::parse)]
    pub missing_timeout: Duration,
}

impl Connection {
    pub fn options(&self) -> ConnectOptions {
        let mut options = ConnectOptions::default();
        options.kubeconfig = self.kubeconfig.clone();
        options.context = self.context.clone();
        options.namespace = self.namespace.clone();
        options.server = self.server.clone();
        options.token = self.token.clone();
        options.certificate_authority = self.certificate_authority.clone();
        options.tls_server_name = self.tls_server_name.clone();
        options.insecure_skip_tls_verify = self.insecure_skip_tls_verify;
        options.impersonate = self.impersonate.clone();
        options.impersonate_groups = self.impersonate_groups.clone();
        options.concurrency = self.concurrency.into();
        options
    }
}

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct Manifests {
    /// A directory, a file, or - for standard input
    #[arg(value_name = "PATH", help_heading = "Arguments")]
    paths: Vec<PathBuf>,
    /// The same as PATH
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    filenames: Vec<PathBuf>,
    /// Has no effect: directories are always walked
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Accept input without any object
    #[arg(long, env = "BOOTAPPLY_ALLOW_EMPTY")]
    allow_empty: bool,
    /// Replace ${NAME}; without a VALUE, from the environment; repeatable
    #[arg(long = "var", value_name = "NAME[=VALUE]")]
    variables: Vec<String>,
    /// Read NAME=VALUE lines; repeatable
    #[arg(long = "var-file", env = "BOOTAPPLY_VAR_FILE", value_name = "FILE")]
    variable_files: Vec<PathBuf>,
    /// Rewrite an image repository, or with a trailing / a prefix; repeatable
    #[arg(long = "image", env = "BOOTAPPLY_IMAGE", value_name = "OLD=NEW", value_delimiter = ',', value_parser = pair)]
    images: Vec<(String, String)>,
    /// Add an image pull secret to every workload; repeatable
    #[arg(long = "image-pull-secret", env = "BOOTAPPLY_IMAGE_PULL_SECRET", value_name = "NAME", value_delimiter = ',')]
    image_pull_secrets: Vec<String>,
    /// Label every object, but no selector or pod template; repeatable
    #[arg(long = "label", env = "BOOTAPPLY_LABEL", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair)]
    labels: Vec<(String, String)>,
    /// Have every object deleted when this one is; it is looked up in the cluster
    #[arg(long, value_name = "KIND/NAME")]
    pub owner: Option<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("it has no '='")
}

pub fn usage(cause: impl Into<String>, remedy: &str) -> Error {
    Error::Input(vec![Problem::new(cause).remedy(remedy)])
}

impl Manifests {
    pub fn paths(&self) -> Vec<PathBuf> {
        self.paths.iter().chain(&self.filenames).cloned().collect()
    }

    pub fn reads_stdin(&self) -> bool {
        self.paths().iter().any(|path| path == Path::new("-"))
    }

    pub fn options(&self) -> Result<LoadOptions, Error> {
        let variable = |text: &String| {
            let from_environment = || env::var(text).map(|value| (text.clone(), value));
            // What has no '=' and is no name may be a value that a space split off.
            let is_name = text.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
            let name = if is_name { text } else { "without a value" };
            pair(text).or_else(|_| from_environment()).map_err(|_| {
                usage(format!("--var {name} is not set in the environment"), "set it, or write NAME=VALUE")
            })
        };
        let mut options = LoadOptions::default();
        options.allow_empty = self.allow_empty;
        options.variables = self.variables.iter().map(variable).collect::<Result<_, _>>()?;
        options.variable_files = self.variable_files.clone();
        options.images = self.images.clone();
        options.image_pull_secrets = self.image_pull_secrets.clone();
        options.labels = self.labels.clone();
        Ok(options)
    }
}

#[derive(Args)]
pub struct Ordering {
    /// How to order what follows namespaces and CRDs
    #[arg(long, env = "BOOTAPPLY_ORDER", value_enum, default_value_t = OrderName::Tiers)]
    order: OrderName,
    /// Create the namespaces that the input needs and does not hold
    #[arg(long, env = "BOOTAPPLY_CREATE_NAMESPACE")]
    create_namespace: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OrderName {
    Tiers,
    Files,
}

impl Ordering {
    pub fn options(&self) -> PlanOptions {
        let mut options = PlanOptions::default();
        options.order = if self.order == OrderName::Files { Order::Files } else { Order::Tiers };
        options.create_namespace = self.create_namespace;
        options
    }
}

#[derive(Args)]
pub struct TextOrJson {
    /// With json, one object a line, and a summary last
    #[arg(short, long, env = "BOOTAPPLY_OUTPUT", value_name = "FORMAT", value_parser = ["text", "json"], default_value = "text")]
    output: String,
}

impl TextOrJson {
    pub fn is_json(&self) -> bool {
        self.output == "json"
    }
}

#[derive(Args)]
pub struct YamlOrJson {
    /// A YAML stream, or one JSON List
    #[arg(short, long, value_name = "FORMAT", value_parser = ["yaml", "json"], default_value = "yaml")]
    output: String,
}

impl YamlOrJson {
    pub fn is_json(&self) -> bool {
        self.output == "json"
    }
}

#[derive(Args)]
pub struct DryRun {
    /// Ask the server, and change nothing; kubectl's =server and =client both mean this
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    #[arg(value_parser = ["server", "client", "true", "none", "false"], hide_possible_values = true, env = "BOOTAPPLY_DRY_RUN")]
    dry_run: Option<String>,
}

impl DryRun {
    pub fn is_on(&self) -> bool {
        self.dry_run.as_deref().is_some_and(|mode| !matches!(mode, "none" | "false"))
    }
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
