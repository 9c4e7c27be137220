//! One object's place in a plan.

use std::sync::Arc;

use super::tier::Tier;
use crate::error::Problem;
use crate::id::ObjectId;
use crate::manifest::Manifest;

/// Why one step follows another, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Link {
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
    pub(crate) tier: Tier,
    /// The position in the input's stages; 0 without stages.
    pub(crate) stage: usize,
    /// The position in the plan's phases.
    pub(crate) phase: usize,
    /// Always earlier steps.
    pub(crate) needs: Vec<(usize, Link)>,
    pub(crate) depends_on: Vec<ObjectId>,
    /// A Namespace that is not in the input.
    pub(crate) implied: bool,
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
        self.stage
    }

    /// What must be ready first, in the input or outside it.
    pub fn depends_on(&self) -> &[ObjectId] {
        &self.depends_on
    }

    /// The positions in [`Plan::steps`](crate::Plan::steps) of the steps that must be applied first, apart from
    /// those that only tiers and stages put first.
    pub fn needs(&self) -> impl Iterator<Item = usize> {
        self.needs.iter().map(|&(index, _)| index)
    }

    pub(crate) fn locate(&self, problem: Problem) -> Problem {
        problem.at(&self.manifest.source).about(&self.id)
    }

    /// Whether this step supplies a whole object of the kind. A patch is part of an object that someone else makes.
    pub(crate) fn provides(&self, kind: (&str, &str)) -> bool {
        self.id.is(kind) && !self.manifest.directives.patch
    }
}
