//! The arguments that decide what is written, and in which order.

use bootapply::{
    ApplyOptions, ApplySetOptions, Error, FIELD_MANAGER, OnConflict, Order, PlanOptions, ProtectedKind, Validation,
};
use clap::Args;
use clap::builder::{NonEmptyStringValueParser, PossibleValue};

use super::{ManifestArgs, usage};

/// What decides an apply's writes, and so what `diff` shows and `rbac` must allow.
#[derive(Args)]
pub struct WritingArgs {
    #[command(flatten)]
    ordering: OrderingArgs,
    /// Leave existing objects as they are
    #[arg(long, env = "BOOTAPPLY_CREATE_ONLY")]
    create_only: bool,
    /// What to do about a field that another manager changed [default: fail, but yield to a controller in a webhook configuration]
    #[arg(long, env = "BOOTAPPLY_ON_CONFLICT", value_name = "ACTION", value_parser = ["fail", "force", "yield"])]
    on_conflict: Option<String>,
    /// Take objects over whole from this field manager, and remove the fields that the manifests lack; repeatable
    #[arg(long, value_name = "MANAGER", value_parser = NonEmptyStringValueParser::new())]
    adopt_from: Vec<String>,
    /// With warn, an unknown field is left out with a warning
    #[arg(long, env = "BOOTAPPLY_VALIDATE", value_name = "MODE", default_value = "strict")]
    #[arg(value_parser = [PossibleValue::new("strict").alias("true"), PossibleValue::new("warn")])]
    validate: String,
    /// The same as --on-conflict force
    #[arg(long, env = "BOOTAPPLY_FORCE_CONFLICTS")]
    force_conflicts: bool,
    /// The name under which the server records our fields
    #[arg(long, env = "BOOTAPPLY_FIELD_MANAGER", value_name = "NAME", default_value = FIELD_MANAGER)]
    field_manager: String,
    /// Accepted for kubectl's sake: every apply is server-side
    #[arg(long, hide = true)]
    server_side: bool,
    /// Keep the objects in a set, whose parent is this ConfigMap (or secrets/NAME) in the namespace of -n
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    applyset: Option<String>,
    /// Delete the set's members that have left the input
    #[arg(long)]
    prune: bool,
    /// Also prune these: Namespace, CustomResourceDefinition, PersistentVolume, PersistentVolumeClaim
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', requires = "prune")]
    prune_kinds: Vec<ProtectedKind>,
}

impl WritingArgs {
    pub fn options(&self, manifests: &ManifestArgs) -> Result<ApplyOptions, Error> {
        if self.prune && self.applyset.is_none() {
            return Err(usage("--prune needs a set to prune", "add --applyset NAME"));
        }
        let mut options = ApplyOptions::default();
        options.plan = self.ordering.options();
        options.create_only = self.create_only;
        options.on_conflict = match (self.on_conflict.as_deref(), self.force_conflicts) {
            (None, false) => None,
            (Some("fail"), false) => Some(OnConflict::Fail),
            (Some("yield"), false) => Some(OnConflict::Yield),
            (Some("force"), _) | (None, true) => Some(OnConflict::Force),
            _ => {
                let cause = "--force-conflicts and --on-conflict disagree";
                return Err(usage(cause, "drop one of them, or unset its variable"));
            }
        };
        options.owner = manifests.owner.clone();
        options.adopt_from = self.adopt_from.clone();
        options.validation = if self.validate == "warn" { Validation::Warn } else { Validation::Strict };
        options.field_manager = self.field_manager.clone();
        options.applyset = self.applyset.as_ref().map(ApplySetOptions::new).map(|mut set| {
            (set.prune, set.prune_kinds) = (self.prune, self.prune_kinds.clone());
            set
        });
        Ok(options)
    }
}

#[derive(Args)]
pub struct DryRunArgs {
    /// Ask the server, and change nothing; kubectl's =server and =client both mean this
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    #[arg(value_parser = ["server", "client", "true", "none", "false"], hide_possible_values = true, env = "BOOTAPPLY_DRY_RUN")]
    dry_run: Option<String>,
}

impl DryRunArgs {
    pub fn is_on(&self) -> bool {
        self.dry_run.as_deref().is_some_and(|mode| !matches!(mode, "none" | "false"))
    }
}

#[derive(Args)]
pub struct OrderingArgs {
    /// How to order what follows namespaces and CRDs
    #[arg(long, env = "BOOTAPPLY_ORDER", value_parser = ["tiers", "files"], default_value = "tiers")]
    order: String,
    /// Create the namespaces that the input needs and does not hold
    #[arg(long, env = "BOOTAPPLY_CREATE_NAMESPACE")]
    create_namespace: bool,
}

impl OrderingArgs {
    pub fn options(&self) -> PlanOptions {
        let mut options = PlanOptions::default();
        options.order = if self.order == "files" { Order::Files } else { Order::Tiers };
        options.create_namespace = self.create_namespace;
        options
    }
}
