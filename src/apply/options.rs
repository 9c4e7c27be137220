//! How to apply.

use crate::deletion::ApplySetOptions;
use crate::error::{Error, Problem};
use crate::health::{RequiredPod, WaitOptions};
use crate::kinds::ADMISSION;
use crate::manifest::directives::OnConflict;
pub use crate::ownership::marks::FIELD_MANAGER;
use crate::plan::{PlanOptions, Step};

/// What follows a failure that retrying cannot mend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Apply everything that does not depend on it.
    #[default]
    Continue,
    /// Start no further write.
    Strict,
    /// Like `Continue`, and still wait for the readiness of what was applied.
    BestEffort,
}

/// What to do about a field that its kind does not have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Validation {
    /// Fail the object.
    #[default]
    Strict,
    /// Leave the field out, with a warning.
    Warn,
}

/// How to [`apply`](crate::apply).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ApplyOptions {
    /// The order, and whether to create namespaces.
    pub plan: PlanOptions,
    /// What follows a failure.
    pub mode: Mode,
    /// Leave existing objects as they are.
    pub create_only: bool,
    /// What to do about a field that another manager changed, unless the manifest's annotation says otherwise.
    /// None fails, except that it yields a webhook configuration's field to a controller.
    pub on_conflict: Option<OnConflict>,
    /// Field managers from which objects are taken over whole, so that the fields which a manifest lacks are removed.
    pub adopt_from: Vec<String>,
    /// What to do about a field that its kind does not have.
    pub validation: Validation,
    /// In a diff, send only reads. Defaults, validation and admission are then not in the result.
    pub read_only: bool,
    /// Our name in `managedFields`.
    pub field_manager: String,
    /// Ask the server, and change nothing.
    pub dry_run: bool,
    /// Wait until every object is ready.
    pub wait: bool,
    /// Wait until each of these runs.
    pub required_pods: Vec<RequiredPod>,
    /// How `wait` and `required_pods` wait.
    pub waiting: WaitOptions,
    /// Track the objects as a set, and optionally prune it.
    pub applyset: Option<ApplySetOptions>,
    /// An object, as `KIND/NAME` in the default namespace, that is to own every object which this apply may delete.
    /// That leaves out patches, objects that are marked to be kept or are another tool's, what those need, and each
    /// Namespace or CRD that holds such an object or another set's member.
    pub owner: Option<String>,
}

impl Default for ApplyOptions {
    fn default() -> Self {
        Self {
            plan: PlanOptions::default(),
            mode: Mode::default(),
            create_only: false,
            on_conflict: None,
            adopt_from: Vec::new(),
            validation: Validation::default(),
            read_only: false,
            field_manager: FIELD_MANAGER.to_owned(),
            dry_run: false,
            wait: false,
            required_pods: Vec::new(),
            waiting: WaitOptions::default(),
            applyset: None,
            owner: None,
        }
    }
}

impl ApplyOptions {
    pub(crate) fn of_manager(name: &str) -> Self {
        Self { field_manager: name.to_owned(), ..Self::default() }
    }

    /// A patch exists to change another manager's fields, so only its own annotation keeps it from doing so.
    pub(super) fn on_conflict_of(&self, step: &Step) -> OnConflict {
        let of_run = if step.role.is_patch() { Some(OnConflict::Force) } else { self.on_conflict };
        step.manifest.directives.on_conflict.or(of_run).unwrap_or_default()
    }

    /// Operators such as Knative's and Istio's rewrite their own webhooks, and AKS rewrites everyone's.
    pub(super) fn yields_to_controllers(&self, step: &Step) -> bool {
        let is_webhook = matches!(
            step.id.kind.pair(),
            (ADMISSION, "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration")
        );
        is_webhook && !step.role.is_patch() && step.manifest.directives.on_conflict.or(self.on_conflict).is_none()
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let name = &self.field_manager;
        if (1..=128).contains(&name.len()) && !name.contains(char::is_control) {
            return Ok(());
        }
        let problem = Problem::new("the field manager's name is not valid");
        Err(Error::input(problem.remedy("use 1 to 128 printable characters")))
    }
}

/// What a run does about each change that it finds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum RunMode {
    #[default]
    Apply,
    /// The server says what it would store.
    DryRun,
    /// A dry run that also gives the diff.
    Diff,
    /// Nothing but reads is sent, and the diff is worked out locally.
    ReadOnlyDiff,
}

impl RunMode {
    pub(crate) fn has_diffs(self) -> bool {
        matches!(self, Self::Diff | Self::ReadOnlyDiff)
    }
}
