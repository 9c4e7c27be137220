//! What a caller chooses about sets, deletions and releases.

use std::str::FromStr;

use crate::error::{Error, Problem};
use crate::id::GroupKind;
use crate::kinds::{CLAIM, CRD, NAMESPACE, PROJECT, VOLUME, holds_data};
use crate::manifest::{Input, LoadOptions};
use crate::ownership::marks::FIELD_MANAGER;

/// The set that an apply keeps its objects in.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ApplySetOptions {
    /// Its parent in the default namespace: `NAME` or `configmaps/NAME` for a ConfigMap, or `secrets/NAME`.
    pub name: String,
    /// Delete the members that have left the input.
    pub prune: bool,
    /// Kinds to prune although their deletion destroys data.
    pub prune_kinds: Vec<ProtectedKind>,
}

impl ApplySetOptions {
    /// A set that is tracked, and not pruned.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), prune: false, prune_kinds: Vec::new() }
    }
}

/// Whose objects a [`Deletion`](crate::Deletion) deletes, or [`release`](crate::release) releases.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeleteOptions {
    /// The field manager that applied the objects.
    pub field_manager: String,
    /// With an input, a member of any other set is refused. Without an input, this whole set is meant.
    pub applyset: Option<String>,
    /// Take only the input's stages with these names; all of them when it is empty. Load the input with every stage,
    /// so that a deletion keeps what the other stages hold too.
    pub only_stages: Vec<String>,
    /// Leave out the input's stages with these names, in the same way.
    pub skip_stages: Vec<String>,
}

impl Default for DeleteOptions {
    fn default() -> Self {
        Self {
            field_manager: FIELD_MANAGER.to_owned(),
            applyset: None,
            only_stages: Vec::new(),
            skip_stages: Vec::new(),
        }
    }
}

impl DeleteOptions {
    /// Whether each stage of the input is chosen. An input without stages counts as one.
    pub(super) fn chosen_stages(&self, input: &Input) -> Result<Vec<bool>, Error> {
        let (only_stages, skip_stages) = (self.only_stages.clone(), self.skip_stages.clone());
        let selection = LoadOptions { only_stages, skip_stages, ..LoadOptions::default() };
        let names = input.stages.iter().map(|stage| &stage.name);
        let known: Vec<_> = names.clone().chain(&input.disabled_stages).map(String::as_str).collect();
        Error::unless_empty(selection.unknown_stages(&known))?;
        Ok(if input.stages.is_empty() { vec![true] } else { names.map(|name| selection.selects(name)).collect() })
    }
}

/// A kind that is pruned only on request: Namespace, CustomResourceDefinition, PersistentVolume or
/// PersistentVolumeClaim. It parses from the kind, its plural or its short name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProtectedKind(pub(crate) GroupKind);

impl FromStr for ProtectedKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let word = text.trim().to_lowercase();
        let word = word.trim_end_matches(".apiextensions.k8s.io");
        let known = [(NAMESPACE, "ns"), (CRD, "crd"), (VOLUME, "pv"), (CLAIM, "pvc")];
        let is_named = |name: &str| {
            name.eq_ignore_ascii_case(word)
                || word.strip_suffix('s').is_some_and(|stem| name.eq_ignore_ascii_case(stem))
        };
        let found = known.into_iter().find(|((_, kind), short)| is_named(kind) || is_named(short));
        let problem = || {
            Problem::new("choose among Namespace, CustomResourceDefinition, PersistentVolume and PersistentVolumeClaim")
        };
        found.map(|((group, kind), _)| Self(GroupKind::new(group, kind))).ok_or_else(|| Error::input(problem()))
    }
}

impl ProtectedKind {
    /// The kind that `--prune-kinds` must name before `kind` is pruned, unless `allowed` has it already.
    pub(crate) fn withholding(kind: &GroupKind, allowed: &[Self]) -> Option<GroupKind> {
        // Deleting an OpenShift Project deletes its Namespace.
        let kind = if kind.pair() == PROJECT { GroupKind::new(NAMESPACE.0, NAMESPACE.1) } else { kind.clone() };
        (holds_data(&kind) && allowed.iter().all(|allowed| allowed.0 != kind)).then_some(kind)
    }
}
