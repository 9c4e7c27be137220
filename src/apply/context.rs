//! What the scheduling of all steps shares.

use std::collections::{BTreeMap, HashMap};

use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use super::options::ApplyOptions;
use super::prefetch::Prefetched;
use super::progress::Done;
use super::writer::Writer;
use crate::applyset::ApplySet;
use crate::cluster::Cluster;
use crate::error::Problem;
use crate::health::{Cache, Subject};
use crate::id::ObjectId;
use crate::kinds::{ADMISSION, CRD};
use crate::manifest::Definition;
use crate::plan::Plan;

/// How the wait for a CRD to be in discovery ended.
#[derive(Clone)]
pub(super) enum Listing {
    Listed,
    /// The server will not establish the CRD before its conversion webhook has a valid caBundle.
    AwaitsCa,
    Missing(Problem),
    /// Strict mode stopped the run at another failure.
    Abandoned,
}

/// What is known of the validating admission policies that the server has loaded.
#[derive(Clone, Copy)]
pub(super) enum PolicyProof {
    NotTried,
    /// All that was written before this instant is in force.
    UpTo(Instant),
    Impossible,
}

pub(super) struct Context<'a> {
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    pub options: &'a ApplyOptions,
    pub writer: Writer<'a>,
    pub cache: Cache,
    pub prefetched: Prefetched,
    /// An input without stages has one list.
    pub steps_by_stage: Vec<Vec<usize>>,
    /// The plan's definitions by the step of their CRD.
    pub definitions: HashMap<usize, &'a Definition>,
    /// One for each step that is a CRD.
    pub listings: BTreeMap<usize, OnceCell<Listing>>,
    /// One for each step that configures admission. It is set once the server has loaded the step's change.
    pub loaded: HashMap<usize, OnceCell<()>>,
    pub policy_proof: Mutex<PolicyProof>,
}

impl<'a> Context<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        plan: &'a Plan,
        options: &'a ApplyOptions,
        set: Option<&'a ApplySet>,
        with_diffs: bool,
    ) -> Self {
        let mut steps_by_stage = vec![Vec::new(); plan.stages.len().max(1)];
        let (mut listings, mut loaded) = (BTreeMap::new(), HashMap::new());
        let mut observed: Vec<&ObjectId> = Vec::new();
        for (index, step) in plan.steps.iter().enumerate() {
            step.stages().for_each(|stage| steps_by_stage[stage].push(index));
            if step.provides(CRD) {
                listings.insert(index, OnceCell::new());
            }
            if step.id.kind.group == ADMISSION {
                loaded.insert(index, OnceCell::new());
            }
            observed.extend((options.wait || plan.awaits(step)).then_some(&step.id));
            observed.extend(&step.depends_on);
        }
        Self {
            cluster,
            plan,
            options,
            writer: Writer::new(cluster, plan, options, set, with_diffs),
            cache: Cache::new(cluster, Some(plan), observed.into_iter()).with_final_wait(options.wait),
            prefetched: Prefetched::default(),
            steps_by_stage,
            definitions: plan.definitions.values().map(|(index, definition)| (*index, definition)).collect(),
            listings,
            loaded,
            policy_proof: Mutex::new(PolicyProof::NotTried),
        }
    }

    pub(super) fn done(&self, index: usize) -> Option<&Done> {
        self.writer.progress.done(index)
    }

    /// The step's object, with the scope that its kind turned out to have.
    pub(super) fn placed(&self, index: usize, done: &Done) -> ObjectId {
        done.resource.place(&self.plan.steps[index].id, self.cluster.namespace())
    }

    /// What to wait for, unless the step failed.
    pub(super) fn subject(&self, index: usize) -> Option<Subject> {
        let (done, manifest) = (self.done(index)?, &self.plan.steps[index].manifest);
        let subject = Subject::of(self.placed(index, done), done.resource.clone(), Some(manifest));
        Some(subject.applied(done.written.clone(), done.outcome))
    }

    /// The identity and UID of all that was applied.
    pub(super) fn applied(&self) -> Vec<(ObjectId, &str)> {
        let with_uid = |index| self.done(index).map(|done| (self.placed(index, done), done.written.uid.as_str()));
        (0..self.plan.steps.len()).filter_map(with_uid).collect()
    }
}
