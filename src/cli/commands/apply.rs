//! `apply`, and the two commands that take its arguments: `diff` for what it would change, `rbac` for what it needs.

use bootapply::{Error, Mode, Outcome};
use clap::Args;

use crate::cli::args::{DryRunArgs, ManifestArgs, TextOrJson, WaitingArgs, WritingArgs, YamlOrJson, usage};
use crate::cli::output::{Ending, Exit};
use crate::cli::session::Session;

const APPLY_EXAMPLES: &str = "\
Examples:
  bootapply apply manifests/ --wait --timeout 10m
  bootapply apply install.yaml -n argocd --create-namespace
  bootapply apply manifests/ --applyset platform --prune
  bootapply apply manifests/ --best-effort --create-only --order files    (as bootkube)";

#[derive(Args)]
#[command(after_help = APPLY_EXAMPLES, after_long_help = format!("\
{APPLY_EXAMPLES}

For charts, kustomizations and URLs, put a bootapply.yaml at the top of the directory:
  apiVersion: bootapply/v1
  kind: Bootstrap
  stages:
    - name: certificates
      sources:
        - chart: charts/cert-manager
    - name: apps
      sources:
        - path: apps/"))]
pub struct ApplyArgs {
    /// Start no further write after a failure
    #[arg(long, env = "BOOTAPPLY_STRICT")]
    strict: bool,
    /// Exit 0 although objects were refused or a path is missing
    #[arg(long, env = "BOOTAPPLY_BEST_EFFORT")]
    best_effort: bool,
    #[command(flatten)]
    waiting: WaitingArgs,
    #[command(flatten)]
    pub dry_run: DryRunArgs,
    #[command(flatten)]
    pub format: TextOrJson,
    #[command(flatten)]
    writing: WritingArgs,
    #[command(flatten)]
    manifests: ManifestArgs,
}

impl ApplyArgs {
    pub async fn run(&self, session: &Session) -> Result<Ending, Error> {
        let mut options = self.writing.options(&self.manifests)?;
        self.waiting.add_to(&mut options);
        options.dry_run = self.dry_run.is_on();
        options.mode = match (self.strict, self.best_effort) {
            (true, true) => {
                return Err(usage("--strict and --best-effort exclude each other", "drop one of them"));
            }
            (true, false) => Mode::Strict,
            (false, true) => Mode::BestEffort,
            (false, false) => Mode::Continue,
        };
        let mut loading = self.manifests.options()?;
        loading.allow_missing = self.best_effort;
        let (input, cluster) = session.load_while_connecting(&self.manifests, loading).await?;
        let report = bootapply::apply(&cluster, &input, &options).await?;
        let is_forgiven = self.best_effort && report.is_success_but_for_refusals();
        Ok(Ending::reported(if is_forgiven { Exit::Done } else { Exit::of_report(&report) }, report))
    }
}

#[derive(Args)]
#[command(after_help = "\
It exits 0 without differences, 1 with some, and 4 if an object could not be compared.

Examples:
  bootapply diff manifests/
  bootapply diff platform/ --stat
  bootapply diff manifests/ --applyset platform --prune
  bootapply diff manifests/ --read-only")]
pub struct DiffArgs {
    /// Need only get and list: compare with the fields that bootapply owns, without defaults or admission
    #[arg(long, env = "BOOTAPPLY_READ_ONLY")]
    read_only: bool,
    /// Print a line for each changed object, and one line for all that change only in labels
    #[arg(long)]
    pub stat: bool,
    #[command(flatten)]
    pub format: TextOrJson,
    #[command(flatten)]
    writing: WritingArgs,
    #[command(flatten)]
    manifests: ManifestArgs,
}

impl DiffArgs {
    pub async fn run(&self, session: &Session) -> Result<Ending, Error> {
        let mut options = self.writing.options(&self.manifests)?;
        options.read_only = self.read_only;
        let (input, cluster) = session.load_and_connect(&self.manifests).await?;
        let report = bootapply::diff(&cluster, &input, &options).await?;
        let differs = [Outcome::Created, Outcome::Configured, Outcome::Pruned, Outcome::Deleted, Outcome::Released]
            .into_iter()
            .any(|outcome| report.count(outcome) > 0);
        let exit = match Exit::of_report(&report) {
            Exit::Done if differs => Exit::NotAsAsked,
            Exit::NotAsAsked => Exit::Incomparable,
            exit => exit,
        };
        Ok(Ending::reported(exit, report))
    }
}

#[derive(Args)]
#[command(after_help = "\
Give it the options that apply will get: they decide what the account needs.

Example:
  bootapply rbac manifests/ --service-account kube-system/installer --wait | bootapply apply -")]
pub struct RbacArgs {
    /// The account that will apply the input
    #[arg(long, value_name = "NS/NAME")]
    service_account: String,
    /// Print what `diff --read-only` needs instead: only get and list
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    format: YamlOrJson,
    #[command(flatten)]
    waiting: WaitingArgs,
    #[command(flatten)]
    writing: WritingArgs,
    #[command(flatten)]
    manifests: ManifestArgs,
}

impl RbacArgs {
    pub async fn run(&self, session: &Session) -> Result<Ending, Error> {
        let mut options = self.writing.options(&self.manifests)?;
        self.waiting.add_to(&mut options);
        options.read_only = self.read_only;
        let (input, cluster) = session.load_and_connect(&self.manifests).await?;
        let objects = bootapply::rbac(&cluster, &input, &options, &self.service_account).await?;
        session.printer.manifests(&objects, self.format.is_json);
        Ok(Ending::done())
    }
}
