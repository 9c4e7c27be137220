//! Waits for the CustomResourceDefinitions that a run applies.
//!
//! A CRD passes two [`Milestone`]s. It is *served* once the server has accepted its names, and its objects can then be
//! written. It is *listed* once discovery shows its kind, which can be seconds later, and which the next stage and the
//! script's next `kubectl` need. One wait, in `group`, takes all CRDs of an API group through both. This module hands
//! each written CRD to that wait, and lets steps and gates await its milestones.

mod group;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use self::group::{GroupWait, PendingCrd};
use super::context::Context;
use crate::client::{Failure, Reason};
use crate::error::Problem;
use crate::health::{Names, Subject, Written};
use crate::json::Json;
use crate::kinds::CRD;
use crate::manifest::{Definition, Manifest, decode_base64};
use crate::plan::{Plan, Step, StepId};
use crate::report::Outcome;
use crate::sync::lock;

/// How far a CRD has come. All but the first two are ends.
#[derive(Clone)]
pub(super) enum Milestone {
    Pending,
    Served,
    Listed,
    /// It is served, and the server will not establish it before its conversion webhook has a valid caBundle.
    AwaitsCa,
    /// It is served, and strict mode stopped the run at another failure.
    Abandoned,
    Failed(Failure),
}

/// The waits for all CRDs of a plan.
pub(super) struct CrdWaits {
    /// One for each step that is a whole CRD.
    milestones: BTreeMap<StepId, watch::Sender<Milestone>>,
    groups: HashMap<String, Group>,
    names: Names,
    /// When any of the CRDs last changed. The server takes them one at a time, so until then it was making progress.
    last_change: Mutex<Instant>,
}

#[derive(Default)]
struct Group {
    /// How many of the group's CRDs are being written.
    writing: AtomicUsize,
    /// The written CRDs that the group's wait has not taken up yet.
    arrivals: Mutex<Vec<PendingCrd>>,
    arrived: Notify,
}

impl CrdWaits {
    pub(super) fn new(plan: &Plan) -> Self {
        let crds = || plan.steps.iter_enumerated().filter(|(_, step)| step.provides(CRD));
        Self {
            milestones: crds().map(|(index, _)| (index, watch::Sender::new(Milestone::Pending))).collect(),
            groups: crds().map(|(_, step)| (group_of(step).to_owned(), Group::default())).collect(),
            names: Arc::new(crds().map(|(_, step)| step.id.name.clone()).collect()),
            last_change: Mutex::new(Instant::now()),
        }
    }

    /// For a step whose CRD was awaited under another plan.
    pub(super) fn end(&self, index: StepId) {
        self.milestones.get(&index).map(|milestone| milestone.send_replace(Milestone::Listed));
    }

    async fn reached(&self, index: StepId, is_enough: impl FnMut(&Milestone) -> bool) -> Milestone {
        // The sender lives as long as `self`.
        self.milestones[&index]
            .subscribe()
            .wait_for(is_enough)
            .await
            .map_or(Milestone::Abandoned, |found| found.clone())
    }
}

/// A CRD is named `PLURAL.GROUP`.
fn group_of(crd: &Step) -> &str {
    crd.id.name.split_once('.').unwrap_or_default().1
}

/// Runs the wait of each group whenever it has CRDs. No milestone is reached unless this is polled.
pub(super) async fn follow(context: &Context<'_>) {
    let waits: Vec<_> = context.crds.groups.values().map(|group| follow_group(context, group)).collect();
    join_all(waits).await;
}

async fn follow_group(context: &Context<'_>, group: &Group) {
    loop {
        group.arrived.notified().await;
        GroupWait::new(context, group).run().await;
    }
}

/// The write of a CRD. While it lasts, discovery is not asked about the CRD's group.
pub(super) struct CrdWrite<'a> {
    context: &'a Context<'a>,
    group: &'a Group,
    index: StepId,
}

impl<'a> CrdWrite<'a> {
    /// None for any other step, and in a dry run. Refuses a CRD that the server would store and then never serve.
    pub(super) fn begin(context: &'a Context<'a>, index: StepId) -> Result<Option<Self>, Failure> {
        match with_definition(context, index, |definition| definition.served().count()) {
            Some(0) => Err(Failure::new(Reason::Rejected, "it serves no version")
                .remedy("set served: true on one of its versions")),
            _ if !context.writes() || !context.crds.milestones.contains_key(&index) => Ok(None),
            _ => {
                let group = &context.crds.groups[group_of(&context.plan.steps[index])];
                group.writing.fetch_add(1, Ordering::Relaxed);
                Ok(Some(Self { context, group, index }))
            }
        }
    }

    pub(super) async fn await_served(self, written: &Written, outcome: Outcome) -> Result<(), Failure> {
        let (context, index) = (self.context, self.index);
        lock(&self.group.arrivals).push(PendingCrd::new(context, index, written.clone(), outcome));
        drop(self);
        match context.crds.reached(index, |milestone| !matches!(milestone, Milestone::Pending)).await {
            Milestone::Failed(failure) => Err(failure),
            _ => Ok(()),
        }
    }
}

impl Drop for CrdWrite<'_> {
    fn drop(&mut self) {
        self.group.writing.fetch_sub(1, Ordering::Relaxed);
        self.group.arrived.notify_one();
    }
}

/// How the wait for a CRD that is served has ended.
pub(super) async fn await_listed(context: &Context<'_>, index: StepId) -> Milestone {
    context.crds.reached(index, |milestone| !matches!(milestone, Milestone::Pending | Milestone::Served)).await
}

/// The CRDs that cannot be established before a CA is injected, for `--wait` to await.
pub(super) fn awaiting_ca(context: &Context<'_>) -> Vec<Subject> {
    let mut subjects = Vec::new();
    for (&index, milestone) in &context.crds.milestones {
        let step = &context.plan.steps[index];
        if let (Milestone::AwaitsCa, Some(done)) = (&*milestone.borrow(), context.done(index)) {
            let subject = Subject::of(step.id.clone(), done.resource.clone(), Some(&step.manifest));
            // A CRD with a rule of its own is awaited by that rule, like any other object.
            if !subject.needs_watching() {
                subjects.push(subject);
            }
        }
    }
    subjects
}

/// The problems of the CRDs that discovery never listed. A CRD that still awaits its CA gets a warning instead, since
/// whatever injects the CA may be installed by a later command.
pub(super) async fn conclude(context: &Context<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (&index, milestone) in &context.crds.milestones {
        let (step, Some(done)) = (&context.plan.steps[index], context.done(index)) else { continue };
        if matches!(*milestone.borrow(), Milestone::AwaitsCa) && context.cluster.run().stop().is_none() {
            // The CA may have come since.
            let group = &context.crds.groups[group_of(step)];
            lock(&group.arrivals).push(PendingCrd::new(context, index, done.written.clone(), Outcome::Unchanged));
            GroupWait::new(context, group).run().await;
        }
        match &*milestone.borrow() {
            Milestone::Failed(failure) => problems.push(step.locate(failure.clone().into())),
            Milestone::AwaitsCa => {
                let problem = Problem::new("kubectl cannot find this CRD's kind until a valid caBundle is injected");
                context.cluster.run().warn(step.locate(problem.remedy("install the injector, and pass --wait")));
            }
            _ => {}
        }
    }
    problems
}

/// None unless the step is a whole, well-formed CRD.
fn with_definition<T>(context: &Context<'_>, index: StepId, read: impl FnOnce(&Definition) -> T) -> Option<T> {
    let step = &context.plan.steps[index];
    match context.definitions.get(&index) {
        Some(definition) => Some(read(definition)),
        None if step.provides(CRD) => Definition::of(&step.manifest).as_ref().map(read),
        None => None,
    }
}

/// Whether the CRD's conversion webhook has a caBundle that holds no certificate. A blank caBundle such as `Cg==` does
/// not count, since it is never sent.
fn has_placeholder_ca(crd: &Manifest) -> bool {
    #[derive(serde::Deserialize)]
    struct Crd {
        spec: Spec,
    }
    #[derive(serde::Deserialize)]
    struct Spec {
        conversion: Value,
    }
    let Ok(Crd { spec }) = serde_json::from_str(crd.json()) else { return false };
    let bundle = decode_base64(spec.conversion["webhook"]["clientConfig"]["caBundle"].text()).unwrap_or_default();
    !bundle.trim_ascii().is_empty() && !String::from_utf8_lossy(&bundle).contains("-----BEGIN CERTIFICATE-----")
}
