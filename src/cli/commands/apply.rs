use bootapply::{Error, Mode};
use clap::Args;

use crate::cli::args::{DryRunArgs, ManifestArgs, TextOrJson, WaitingArgs, WritingArgs, usage};
use crate::cli::output::{Ending, Exit};
use crate::cli::session::Session;

#[derive(Args)]
#[command(after_help = "\
Examples:
  bootapply apply manifests/ --wait --timeout 10m
  bootapply apply install.yaml -n argocd --create-namespace
  bootapply apply manifests/ --applyset platform --prune
  bootapply apply manifests/ --best-effort --create-only --order files    (as bootkube)

For charts, kustomizations and URLs, put a bootapply.yaml at the top of the directory:
  apiVersion: bootapply/v1
  kind: Bootstrap
  stages:
    - name: certificates
      sources:
        - chart: charts/cert-manager
    - name: apps
      sources:
        - path: apps/")]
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
        let (input, cluster) =
            session.load_while_connecting(&self.manifests, loading, options.applyset.is_none()).await?;
        let report = bootapply::apply(&cluster, &input, &options).await?;
        let is_forgiven = self.best_effort && report.is_success_but_for_refusals();
        Ok(Ending::reported(if is_forgiven { Exit::Done } else { Exit::of_report(&report) }, report))
    }
}
