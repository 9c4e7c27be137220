//! One object's place in a plan.
//!
//! A [`Step`] is a manifest with all that its surroundings decide: its namespace, its tier and its stage. The
//! [`Placer`] fills those in. Later passes add the step's phase, and its [`DependencyKind`]s to the steps that it needs.

use std::collections::HashMap;
use std::sync::Arc;

use index_vec::{IndexVec, define_index_type};

use super::graph::Order;
use super::tier::Tier;
use crate::error::Problem;
use crate::id::{GroupKind, ObjectId};
use crate::kinds;
use crate::manifest::{Manifest, Role, Stage};

const LARGE_MANIFEST: usize = 128 << 10;

define_index_type! { pub(crate) struct StepId = u32; }
define_index_type! { pub(crate) struct PhaseId = u32; }
define_index_type! { pub(crate) struct StageId = u32; }

pub(crate) type Steps = IndexVec<StepId, Step>;

/// Why one step follows another, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DependencyKind {
    /// `depends-on`: the other step's object must be ready.
    Declared,
    /// The step's Namespace, CRD or APIService, without which its object cannot exist.
    NamespaceOrCrd,
    /// An object that the step's manifest names. A reference gives way to every other ordering.
    Reference,
}

/// One object's place in a [`Plan`](crate::Plan).
#[derive(Clone, Debug)]
pub struct Step {
    pub(crate) id: ObjectId,
    pub(crate) manifest: Arc<Manifest>,
    /// For a patch, the stage's further patches for the same object.
    pub(crate) later_patches: Vec<Arc<Manifest>>,
    pub(crate) tier: Tier,
    /// 0 without stages.
    pub(crate) stage: StageId,
    /// The other stages that hold the same object. They do not write it, and do not end without it.
    pub(crate) also_in: Vec<StageId>,
    pub(crate) phase: PhaseId,
    /// Always earlier steps.
    pub(crate) needs: Vec<(StepId, DependencyKind)>,
    pub(crate) depends_on: Vec<ObjectId>,
    /// The manifest's own, unless its stage or the run only creates.
    pub(crate) role: Role,
    /// Its phase does not end before its object is ready.
    pub(crate) is_awaited: bool,
}

impl Step {
    /// The object, in the namespace that it will have.
    pub fn id(&self) -> &ObjectId {
        &self.id
    }

    /// The manifest that the object comes from.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The tier, which orders the step within its stage.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// The position of the step's stage in [`Plan::stages`](crate::Plan::stages); 0 without stages.
    pub fn stage(&self) -> usize {
        self.stage.index()
    }

    /// What must be ready first, in the input or outside it.
    pub fn depends_on(&self) -> &[ObjectId] {
        &self.depends_on
    }

    pub(crate) fn needs(&self) -> impl Iterator<Item = StepId> {
        self.needs.iter().map(|&(index, _)| index)
    }

    pub(crate) fn is_large(&self) -> bool {
        self.manifest.json().len() > LARGE_MANIFEST
    }

    /// Whether its object is written with a digest, so that a later run need read only metadata. A Secret's values
    /// could be guessed from one, and an object that may be recreated has a digest of another kind.
    pub(crate) fn gets_a_digest(&self) -> bool {
        self.is_large() && self.role == Role::Whole && !self.id.is(kinds::SECRET) && !self.manifest.directives.recreate
    }

    /// In input order. There are none unless the step is a patch.
    pub(crate) fn patches(&self) -> impl Iterator<Item = &Arc<Manifest>> {
        self.role.is_patch().then_some(&self.manifest).into_iter().chain(&self.later_patches)
    }

    /// Every stage that holds the object, its own first.
    pub(crate) fn stages(&self) -> impl Iterator<Item = StageId> {
        std::iter::once(self.stage).chain(self.also_in.iter().copied())
    }

    pub(crate) fn locate(&self, problem: Problem) -> Problem {
        problem.at(&self.manifest.source).about(&self.id)
    }

    /// Whether this step supplies a whole object of the kind.
    pub(crate) fn provides(&self, kind: (&str, &str)) -> bool {
        self.id.is(kind) && !self.role.is_overlay()
    }
}

pub(super) struct Placer<'a> {
    pub default_namespace: &'a str,
    pub stages: &'a [Stage],
    pub order: Order,
    /// Whether each kind is taken to be namespaced. Kinds are added as they are met.
    pub scopes: HashMap<GroupKind, bool>,
}

impl Placer<'_> {
    pub(super) fn step(&mut self, manifest: Arc<Manifest>, stage: usize) -> Step {
        let settings = self.stages.get(stage);
        // A patch only ever changes an object that exists, so creating only would make it do nothing.
        let creates_only = settings.is_some_and(|stage| stage.create_only) && manifest.role() == Role::Whole;
        let role = if creates_only { Role::CreateOnly } else { manifest.role() };
        let namespace = settings.and_then(|stage| stage.namespace.as_deref()).unwrap_or(self.default_namespace);
        let id = self.place(&manifest.id, namespace);
        let own_namespace = id.namespace.as_deref().unwrap_or(namespace);
        let depends_on = manifest.directives.depends_on.iter().map(|id| self.place(id, own_namespace)).collect();
        let tier = match Tier::of(&manifest) {
            tier if tier > Tier::Definitions && self.order == Order::Files => Tier::Files,
            tier => tier,
        };
        let (stage, phase) = (stage.into(), 0.into());
        Step {
            id,
            manifest,
            later_patches: Vec::new(),
            tier,
            stage,
            also_in: Vec::new(),
            phase,
            needs: Vec::new(),
            depends_on,
            role,
            is_awaited: false,
        }
    }

    /// The identity that a manifest's step will have.
    pub(super) fn id_of(&self, manifest: &Manifest) -> ObjectId {
        let of_stage = self.stages.get(manifest.stage).and_then(|stage| stage.namespace.as_deref());
        let id = manifest.placed_in(Some(of_stage.unwrap_or(self.default_namespace)));
        if self.scopes.get(&id.kind) == Some(&false) { ObjectId { namespace: None, ..id } } else { id }
    }

    fn place(&mut self, id: &ObjectId, fallback: &str) -> ObjectId {
        let namespaced = *self.scopes.entry(id.kind.clone()).or_insert_with(|| !kinds::is_cluster_scoped(&id.kind));
        id.kind.named(namespaced.then(|| id.namespace.as_deref().unwrap_or(fallback)), &id.name)
    }
}
