//! What all steps and gates of one run share.
//!
//! The driver makes many futures and polls them on one task. Each borrows the [`Context`], and what changes in it
//! during the run is behind a lock or in a cell.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::sync::OnceCell;

use super::crd::CrdWaits;
use super::hooks::Releases;
use super::options::{ApplyOptions, RunMode};
use super::policy_probe::Probes;
use super::prefetch::Prefetched;
use super::progress::Done;
use super::writer::Writer;
use crate::applyset::ApplySet;
use crate::cluster::Cluster;
use crate::error::Problem;
use crate::health::{Cache, Subject};
use crate::id::ObjectId;
use crate::kinds::ADMISSION;
use crate::manifest::Definition;
use crate::plan::Plan;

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
    pub crds: CrdWaits,
    pub releases: Releases<'a>,
    /// One for each step that configures admission. It is set once the server has loaded the step's change.
    pub loaded: HashMap<usize, OnceCell<()>>,
    pub probes: Probes,
    /// What is wrong with the workloads behind each webhook that has blocked a write, by the webhook's name.
    pub backend_problems: Mutex<HashMap<String, Problem>>,
}

impl<'a> Context<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        plan: &'a Plan,
        options: &'a ApplyOptions,
        set: Option<&'a ApplySet>,
        releases: Releases<'a>,
        mode: RunMode,
    ) -> Self {
        let mut steps_by_stage = vec![Vec::new(); plan.stages.len().max(1)];
        let mut loaded = HashMap::new();
        let mut observed: Vec<&ObjectId> = Vec::new();
        for (index, step) in plan.steps.iter().enumerate() {
            step.stages().for_each(|stage| steps_by_stage[stage].push(index));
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
            writer: Writer::new(cluster, plan, options, set, releases.recorded_charts(), mode),
            cache: Cache::new(cluster, Some(plan), observed.into_iter()).with_final_wait(options.wait),
            prefetched: Prefetched::new(cluster.take_early_reads(), set.is_some()),
            steps_by_stage,
            definitions: plan.definitions.values().map(|(index, definition)| (*index, definition)).collect(),
            crds: CrdWaits::new(plan),
            releases,
            loaded,
            probes: Probes::new(),
            backend_problems: Mutex::default(),
        }
    }

    pub(super) fn writes(&self) -> bool {
        self.writer.mode == RunMode::Apply
    }

    pub(super) fn done(&self, index: usize) -> Option<&Done> {
        self.writer.progress.done(index)
    }

    /// What to wait for, unless the step failed, or a hook has deleted its object.
    pub(super) fn subject(&self, index: usize) -> Option<Subject> {
        let (done, manifest) = (self.done(index)?, &self.plan.steps[index].manifest);
        if self.releases.has_deleted(&done.written.uid) {
            return None;
        }
        let subject = Subject::of(done.id.clone(), done.resource.clone(), Some(manifest));
        Some(subject.applied(done.written.clone(), done.outcome))
    }
}
