//! The arguments that decide what is written, and in which order.

use bootapply::{
    ApplyOptions, ApplySetOptions, Error, FIELD_MANAGER, OnConflict, Order, PlanOptions, ProtectedKind, Validation,
};
use clap::{Args, ValueEnum};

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
    #[arg(long, env = "BOOTAPPLY_ON_CONFLICT", value_name = "ACTION", value_enum)]
    on_conflict: Option<ConflictAction>,
    /// Take objects over whole from this field manager, and remove the fields that the manifests lack; repeatable
    #[arg(long, value_name = "MANAGER", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    adopt_from: Vec<String>,
    /// With warn, an unknown field is left out with a warning
    #[arg(long, env = "BOOTAPPLY_VALIDATE", value_name = "MODE", value_enum, default_value_t = ValidationMode::Strict)]
    validate: ValidationMode,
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
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    applyset: Option<String>,
    /// Delete the set's members that have left the input
    #[arg(long)]
    prune: bool,
    /// Also prune these: Namespace, CustomResourceDefinition, PersistentVolume, PersistentVolumeClaim
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', requires = "prune")]
    prune_kinds: Vec<ProtectedKind>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ConflictAction {
    Fail,
    Force,
    Yield,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ValidationMode {
    #[value(alias = "true")]
    Strict,
    Warn,
}

impl WritingArgs {
    pub fn options(&self, manifests: &ManifestArgs) -> Result<ApplyOptions, Error> {
        if self.prune && self.applyset.is_none() {
            return Err(usage("--prune needs a set to prune", "add --applyset NAME"));
        }
        if self.force_conflicts && self.on_conflict.is_some_and(|action| action != ConflictAction::Force) {
            return Err(usage(
                "--force-conflicts and --on-conflict disagree",
                "drop one of them, or unset its variable",
            ));
        }
        let mut options = ApplyOptions::default();
        options.plan = self.ordering.options();
        options.create_only = self.create_only;
        options.on_conflict = match self.on_conflict {
            Some(ConflictAction::Yield) => Some(OnConflict::Yield),
            _ if self.force_conflicts => Some(OnConflict::Force),
            Some(ConflictAction::Force) => Some(OnConflict::Force),
            Some(ConflictAction::Fail) => Some(OnConflict::Fail),
            None => None,
        };
        options.owner = manifests.owner.clone();
        options.adopt_from = self.adopt_from.clone();
        options.validation = if self.validate == ValidationMode::Warn { Validation::Warn } else { Validation::Strict };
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

impl OrderingArgs {
    pub fn options(&self) -> PlanOptions {
        let mut options = PlanOptions::default();
        options.order = if self.order == OrderName::Files { Order::Files } else { Order::Tiers };
        options.create_namespace = self.create_namespace;
        options
    }
}
