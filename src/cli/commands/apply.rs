use bootapply::{ApplyOptions, ApplySetOptions, Error, FIELD_MANAGER, Mode, ProtectedKind, RequiredPod};
use clap::Args;

use crate::cli::args::{DryRun, Manifests, Ordering, TextOrJson, usage};
use crate::cli::exit::Exit;
use crate::cli::output::Ending;
use crate::cli::session::Session;

#[derive(Args)]
#[command(after_help = "\
Examples:
  bootapply apply manifests/ --wait --timeout 10m
  bootapply apply install.yaml -n argocd --create-namespace
  bootapply apply manifests/ --applyset platform --prune
  bootapply apply manifests/ --best-effort --create-only --order files    (as bootkube)")]
pub struct Apply {
    /// Start no further write after a failure
    #[arg(long, env = "BOOTAPPLY_STRICT")]
    strict: bool,
    /// Exit 0 although objects failed or a path is missing
    #[arg(long, env = "BOOTAPPLY_BEST_EFFORT")]
    best_effort: bool,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    pub dry_run: DryRun,
    #[command(flatten)]
    pub format: TextOrJson,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    manifests: Manifests,
}

#[derive(Args)]
pub struct Waiting {
    /// Wait until every object is ready
    #[arg(long, env = "BOOTAPPLY_WAIT")]
    wait: bool,
    /// Wait until a pod whose name starts so is running, for each
    #[arg(long, env = "BOOTAPPLY_REQUIRED_PODS", value_name = "NS/NAME,...", value_delimiter = ',')]
    required_pods: Vec<RequiredPod>,
}

impl Waiting {
    pub fn add_to(&self, options: &mut ApplyOptions) {
        (options.wait, options.required_pods) = (self.wait, self.required_pods.clone());
    }
}

/// What decides an apply's writes, and so what `diff` shows and `rbac` must allow.
#[derive(Args)]
pub struct Writing {
    #[command(flatten)]
    ordering: Ordering,
    /// Leave existing objects as they are
    #[arg(long, env = "BOOTAPPLY_CREATE_ONLY")]
    create_only: bool,
    /// Take fields over from other managers
    #[arg(long, env = "BOOTAPPLY_FORCE_CONFLICTS")]
    force_conflicts: bool,
    /// The name under which the server records our fields
    #[arg(long, env = "BOOTAPPLY_FIELD_MANAGER", value_name = "NAME", default_value = FIELD_MANAGER)]
    field_manager: String,
    /// Accepted for kubectl's sake: every apply is server-side
    #[arg(long, hide = true)]
    server_side: bool,
    /// Keep the objects in a set, whose parent is this ConfigMap, or secrets/NAME
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    applyset: Option<String>,
    /// Delete the set's members that have left the input
    #[arg(long)]
    prune: bool,
    /// Also prune these: Namespace, CustomResourceDefinition, PersistentVolume, PersistentVolumeClaim
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', requires = "prune")]
    prune_kinds: Vec<ProtectedKind>,
}

impl Writing {
    pub fn options(&self) -> Result<ApplyOptions, Error> {
        if self.prune && self.applyset.is_none() {
            return Err(usage("--prune needs a set to prune", "add --applyset NAME"));
        }
        Ok(self.options_for_any_set())
    }

    /// A set that is pruned but not named gets an empty name.
    pub fn options_for_any_set(&self) -> ApplyOptions {
        let mut options = ApplyOptions::default();
        options.plan = self.ordering.options();
        options.create_only = self.create_only;
        options.force_conflicts = self.force_conflicts;
        options.field_manager = self.field_manager.clone();
        options.applyset = self.applyset.as_deref().or(self.prune.then_some("")).map(|name| {
            let mut set = ApplySetOptions::new(name);
            (set.prune, set.prune_kinds) = (self.prune, self.prune_kinds.clone());
            set
        });
        options
    }
}

impl Apply {
    pub async fn run(&self, session: &Session<'_>) -> Result<Ending, Error> {
        let mut options = self.writing.options()?;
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
        let (input, cluster) = session.prepare(&self.manifests, loading).await?;
        let report = bootapply::apply(&cluster, &input, &options).await?;
        // Best effort forgives objects that the server refused; not a run that could not finish.
        let is_forgiven = self.best_effort
            && !report.cut_short
            && !report.unauthorized
            && report.problems.is_empty()
            && report.unready().count() == 0;
        Ok(Ending::reported(if is_forgiven { Exit::Done } else { Exit::of_report(&report) }, report))
    }
}
