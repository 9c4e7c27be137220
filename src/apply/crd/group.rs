//! Takes the CRDs of one API group through their milestones, at the least cost to a server that may be short of CPU.
//!
//! There are three sources, cheapest first:
//!
//! - A watch of the CRDs' metadata tells when a CRD changes, and its `managedFields` whether its names were accepted.
//! - Discovery has one document for the whole group. It is asked once all the group's CRDs have their names, and again
//!   after each further change, which is normally a CRD being established. Otherwise the pauses between asks double.
//! - A CRD's conditions come only with the whole CRD, and reading that slows the very controllers that are awaited. It
//!   is read only if something is unusual, or if no CRD of the run has changed for a while.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::{Group, Milestone, has_placeholder_ca, with_definition};
use crate::apply::context::Context;
use crate::client::{Failure, Reason, Request, Resource};
use crate::cluster::Retry;
use crate::health::{View, Written};
use crate::json::Json;
use crate::manifest::Definition;
use crate::plan::{Step, StepId};
use crate::report::Outcome;
use crate::run::QUIET_WAIT;
use crate::sync::lock;

/// Discovery follows a change by about this long on an idle server.
const FIRST_PAUSE: Duration = Duration::from_millis(30);
/// When no CRD has changed for this long, the watch alone is no longer trusted. It is also the longest pause.
const STANDSTILL: Duration = Duration::from_secs(4);
/// With several API servers, `Established` is delayed by five seconds. A CRD that takes this long may be stuck.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(8);
/// A busy server takes longer over a large CRD, so a CRD gets a second more for each so many bytes.
const BYTES_PER_EXTRA_SECOND: usize = 10_000;
const NUDGE: &str = "bootapply/nudge";

/// The wait for one group. It ends when it has no CRD left.
pub(super) struct GroupWait<'a> {
    context: &'a Context<'a>,
    group: &'a Group,
    view: View<'a>,
    crds: Vec<PendingCrd>,
    retry: Retry<'a>,
    started: Instant,
    next_ask: Instant,
    pause: Duration,
}

impl<'a> GroupWait<'a> {
    pub(super) fn new(context: &'a Context<'a>, group: &'a Group) -> Self {
        Self {
            context,
            group,
            view: View::new(&context.cache, &context.options.waiting),
            crds: Vec::new(),
            retry: Retry::new(context.cluster.run(), "discovery".to_owned()),
            started: Instant::now(),
            next_ask: Instant::now(),
            pause: FIRST_PAUSE,
        }
    }

    pub(super) async fn run(mut self) {
        loop {
            if let Err(failure) = self.round().await {
                for crd in &mut self.crds {
                    let failure = match failure.reason {
                        Reason::Stopped(stop) if failure.message == stop.to_string() => {
                            Failure::new(Reason::Stopped(stop), format!("{stop}: {}", crd.lack()))
                        }
                        _ => failure.clone(),
                    };
                    crd.milestone = Milestone::Failed(failure);
                }
            }
            self.publish();
            if self.crds.is_empty() {
                return self.view.hand_over();
            }
            let is_ask_due = self.may_ask();
            tokio::select! {
                _ = self.view.changed() => {}
                () = self.group.arrived.notified() => {}
                () = sleep_until(self.next_ask), if is_ask_due => {}
            }
        }
    }

    async fn round(&mut self) -> Result<(), Failure> {
        let context = self.context;
        let mut has_changed = self.take_arrivals().await;
        for crd in &mut self.crds {
            has_changed |= crd.observe(context, &self.view);
        }
        self.publish();
        if has_changed {
            *lock(&context.crds.last_change) = Instant::now();
        }
        if let Some(stop) = context.cluster.run().stop() {
            return Err(stop.into());
        }
        let standstill = lock(&context.crds.last_change).elapsed();
        let reads: Vec<_> = self.crds.iter_mut().map(|crd| crd.read_if_due(context, standstill)).collect();
        has_changed |= join_all(reads).await.contains(&true);
        self.publish();
        if has_changed {
            (self.next_ask, self.pause) = (Instant::now() + FIRST_PAUSE, FIRST_PAUSE * 3);
        }
        if self.may_ask() && Instant::now() >= self.next_ask {
            self.ask_discovery().await?;
        }
        if self.started.elapsed() >= QUIET_WAIT
            && let Some(crd) = self.crds.iter().find(|crd| !crd.has_ended())
        {
            context
                .cluster
                .run()
                .waiting(crd.lack(), || format!("waiting for {}: {}", crd.step(context).id, crd.lack()));
        }
        Ok(())
    }

    /// Returns whether there is any new CRD to wait for.
    async fn take_arrivals(&mut self) -> bool {
        let before = self.crds.len();
        self.crds.append(&mut lock(&self.group.arrivals));
        let looks: Vec<_> = self.crds[before..].iter_mut().map(|crd| crd.look_up_if_old(self.context)).collect();
        join_all(looks).await;
        self.publish();
        self.crds.len() > before
    }

    fn may_ask(&self) -> bool {
        let awaits_names = |crd: &PendingCrd| crd.outcome == Outcome::Created && crd.naming == Naming::Pending;
        let is_complete = self.group.writing.load(Ordering::Relaxed) == 0 && !self.crds.iter().any(awaits_names);
        is_complete || lock(&self.context.crds.last_change).elapsed() >= STANDSTILL
    }

    /// The mapper sends one request for all who ask about a document together.
    async fn ask_discovery(&mut self) -> Result<(), Failure> {
        let asked = Instant::now();
        let asks: Vec<_> = self.crds.iter().map(|crd| crd.is_listed(self.context)).collect();
        match try_join_all(asks).await {
            Ok(answers) => {
                for (crd, _) in self.crds.iter_mut().zip(answers).filter(|&(_, is_listed)| is_listed) {
                    crd.milestone = Milestone::Listed;
                }
                self.retry = Retry::new(self.context.cluster.run(), "discovery".to_owned());
            }
            // A request that had only just been sent is not why the time ran out.
            Err(Failure { reason: Reason::Stopped(stop), .. }) if asked.elapsed() < QUIET_WAIT => {
                return Err(self.retry.with_last_cause(stop.into()));
            }
            Err(failure) => self.retry.pause(failure).await?,
        }
        // A slow server gets fewer requests a second.
        self.next_ask = Instant::now() + self.pause.max(asked.elapsed());
        self.pause = (self.pause * 2).min(STANDSTILL);
        Ok(())
    }

    /// Tells steps and gates how far each CRD is, and drops those whose wait has ended.
    fn publish(&mut self) {
        let is_halted = self.context.halt.is_cancelled();
        for crd in &mut self.crds {
            if is_halted && matches!(crd.milestone, Milestone::Served) {
                crd.milestone = Milestone::Abandoned;
            }
            self.context.crds.milestones[&crd.index].send_if_modified(|published| {
                let is_news = std::mem::discriminant(published) != std::mem::discriminant(&crd.milestone);
                published.clone_from(&crd.milestone);
                is_news
            });
        }
        self.crds.retain(|crd| !crd.has_ended());
    }
}

/// What a CRD's metadata tells of its names.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Naming {
    Pending,
    Accepted,
    /// A name was refused, or the metadata may not be read. The conditions tell more.
    Doubtful,
}

/// A CRD that is written and not listed yet.
pub(super) struct PendingCrd {
    index: StepId,
    written: Written,
    outcome: Outcome,
    /// What discovery must show.
    wanted: Vec<Resource>,
    has_placeholder_ca: bool,
    milestone: Milestone,
    naming: Naming,
    /// The newest resourceVersion that the watch has shown.
    version: String,
    /// Whether the watch may have missed something, such as a restart of the server.
    was_interrupted: bool,
    /// What `version` was when the conditions were last read, unless they are worth a read regardless.
    read_version: Option<String>,
    /// The length of standstill at which the conditions are read next. None once the CRD is established.
    next_read: Option<Duration>,
}

impl PendingCrd {
    pub(super) fn new(context: &Context<'_>, index: StepId, written: Written, outcome: Outcome) -> Self {
        let has_placeholder_ca = has_placeholder_ca(&context.plan.steps[index].manifest);
        // Right after an update, the conditions are still those of the old names.
        let awaits_a_change = outcome == Outcome::Configured && !has_placeholder_ca;
        Self {
            index,
            outcome,
            wanted: with_definition(context, index, served_resources).unwrap_or_default(),
            has_placeholder_ca,
            milestone: Milestone::Pending,
            naming: Naming::Pending,
            version: written.resource_version.clone(),
            was_interrupted: false,
            read_version: awaits_a_change.then(|| written.resource_version.clone()),
            next_read: Some(STANDSTILL),
            written,
        }
    }

    fn step<'a>(&self, context: &Context<'a>) -> &'a Step {
        &context.plan.steps[self.index]
    }

    fn has_ended(&self) -> bool {
        !matches!(self.milestone, Milestone::Pending | Milestone::Served)
    }

    fn lack(&self) -> &'static str {
        match self.milestone {
            Milestone::Pending => "the CRD is not served yet",
            _ => "discovery does not list its kind yet",
        }
    }

    /// A CRD that existed is usually listed already, so a re-run needs no watch.
    async fn look_up_if_old(&mut self, context: &Context<'_>) {
        if self.outcome != Outcome::Created && self.is_listed(context).await.unwrap_or(false) {
            self.milestone = Milestone::Listed;
        }
    }

    /// Takes in what the watch shows. Returns whether the CRD has changed.
    fn observe(&mut self, context: &Context<'_>, view: &View<'_>) -> bool {
        let snapshot = view.crd_metadata(&self.step(context).id, &context.crds.names);
        self.was_interrupted |= snapshot.was_interrupted;
        if snapshot.error.as_ref().is_some_and(|error| error.is_denial()) || snapshot.has_given_up() {
            self.naming = Naming::Doubtful;
            return false;
        }
        if !snapshot.has_reached(&self.written) {
            return false;
        }
        let Some(live) = snapshot.items.iter().find(|live| live.uid() == self.written.uid) else {
            self.milestone = deleted();
            return true;
        };
        if self.outcome == Outcome::Created && self.naming != Naming::Accepted {
            self.naming = naming(live, self.wanted.first().is_some_and(|resource| !resource.short_names.is_empty()));
            if self.naming == Naming::Accepted {
                self.milestone = Milestone::Served;
            }
        }
        let version = live["metadata"]["resourceVersion"].text();
        std::mem::replace(&mut self.version, version.to_owned()) != version
    }

    /// Reads the whole CRD, if there is a reason to. Returns whether discovery is worth asking again.
    async fn read_if_due(&mut self, context: &Context<'_>, standstill: Duration) -> bool {
        let is_unusual = match self.naming {
            _ if self.outcome != Outcome::Created => true,
            Naming::Pending => false,
            Naming::Accepted => self.has_placeholder_ca,
            Naming::Doubtful => true,
        };
        if self.next_read.is_some_and(|due| standstill >= due) {
            self.next_read = Some(standstill + (standstill / 2).max(STANDSTILL));
        } else if !is_unusual || self.read_version.as_ref() == Some(&self.version) {
            return false;
        }
        self.read_version = Some(self.version.clone());
        match context.cluster.get(&crds(), &self.step(context).id).await {
            Ok(Some(live)) => return self.take_conditions(context, &live, standstill).await,
            Ok(None) => self.milestone = deleted(),
            // A user who may not read CRDs has only discovery, which never lists a CRD with a placeholder caBundle.
            Err(failure) if failure.reason == Reason::Denied && self.has_placeholder_ca => {
                self.milestone = Milestone::AwaitsCa;
            }
            // Discovery alone can end the wait.
            Err(failure) if failure.reason == Reason::Denied => self.next_read = None,
            Err(_) => {}
        }
        false
    }

    /// Returns whether the CRD serves something else than was thought.
    async fn take_conditions(&mut self, context: &Context<'_>, live: &Value, standstill: Duration) -> bool {
        let (names, established) = (live.condition("NamesAccepted"), live.condition("Established"));
        if names["status"] == "False" {
            let message = format!("its names were refused ({}): {}", names["reason"].text(), names["message"].text());
            let failure = Failure::new(Reason::Rejected, message);
            self.milestone =
                Milestone::Failed(failure.remedy("change the name, or remove the CRD of this group that has it"));
            return false;
        }
        // Accepted names are enough. `Established` lags five seconds on a cluster with several servers, and stays
        // false while a conversion webhook lacks its CA, which a later object of the input may inject.
        if names["status"] == "True" {
            (self.milestone, self.naming) = (Milestone::Served, Naming::Accepted);
        }
        if established["status"] == "True" {
            self.next_read = None;
        } else if established["reason"] == "InvalidCABundle" {
            self.milestone = Milestone::AwaitsCa;
        } else if established["reason"] == "Installing" && self.may_be_forgotten(context, live, standstill) {
            nudge(context, self.index).await;
        }
        // A CRD that was left alone may serve other versions than its manifest names.
        let Some(definition) = Definition::parse(live.to_string().into()) else { return false };
        let served = served_resources(&definition);
        std::mem::replace(&mut self.wanted, served) != self.wanted
    }

    /// Only a restart makes a server forget a CRD. If one unbroken watch has seen the CRD get its names, there was no
    /// restart since, and the server is merely slow. A nudge would then make it start its work again.
    fn may_be_forgotten(&self, context: &Context<'_>, live: &Value, standstill: Duration) -> bool {
        let was_named_unseen = live["metadata"]["resourceVersion"] == *self.written.resource_version;
        let extra = Duration::from_secs((self.step(context).manifest.json().len() / BYTES_PER_EXTRA_SECOND) as u64);
        (self.was_interrupted || was_named_unseen) && standstill >= FORGOTTEN_AFTER + extra
    }

    async fn is_listed(&self, context: &Context<'_>) -> Result<bool, Failure> {
        let mapper = context.cluster.mapper();
        for resource in &self.wanted {
            if mapper.serves(resource).await? {
                continue;
            }
            // Another field manager may have added short names to the CRD.
            let listed = mapper.lookup(&resource.kind, &resource.version).await?;
            if !listed.is_some_and(|listed| resource.short_names.iter().all(|name| listed.short_names.contains(name))) {
                return Ok(false);
            }
        }
        // Clients look for a group in /apis first, and another controller adds a new group there.
        match self.wanted.first() {
            Some(resource) if self.outcome == Outcome::Created => mapper.has_group(&resource.kind.group).await,
            _ => Ok(true),
        }
    }
}

fn crds() -> Resource {
    Resource::of::<CustomResourceDefinition>()
}

fn deleted() -> Milestone {
    Milestone::Failed(Failure::new(Reason::Rejected, "it was deleted right after it was applied"))
}

fn served_resources(definition: &Definition) -> Vec<Resource> {
    definition.served().map(|version| Resource::defined_by(definition, version)).collect()
}

/// The server lists a name in the managedFields of a new CRD's status only if it accepts that name.
fn naming(crd: &Value, has_short_names: bool) -> Naming {
    let entries = crd["metadata"]["managedFields"].items().iter().filter(|entry| entry["subresource"] == "status");
    let mut statuses = entries.map(|entry| &entry["fieldsV1"]["f:status"]);
    let Some(status) = statuses.find(|status| status["f:conditions"][r#"k:{"type":"NamesAccepted"}"#].is_object())
    else {
        return Naming::Pending;
    };
    let mut names =
        ["f:kind", "f:listKind", "f:plural", "f:singular"].into_iter().chain(has_short_names.then_some("f:shortNames"));
    if names.all(|name| status["f:acceptedNames"][name].is_object()) { Naming::Accepted } else { Naming::Doubtful }
}

/// A server establishes a CRD only on seeing it change. A server that was restarted between accepting the names and
/// establishing would leave the CRD for five minutes, so this adds an annotation and removes it again.
async fn nudge(context: &Context<'_>, index: StepId) {
    if context.leaves_alone(index) {
        return;
    }
    let (cluster, id, crds) = (context.cluster, &context.plan.steps[index].id, crds());
    for value in [Value::from(fastrand::u32(..).to_string()), Value::Null] {
        let patch = json!({ "metadata": { "annotations": { NUDGE: value } } });
        let request = || Request::merge_patch(&crds, id, &patch, &context.options.field_manager).metadata_only();
        // A failure needs no report of its own, since the wait ends by saying what the CRD lacks.
        if cluster.retrying(id.to_string(), || cluster.send(request())).await.is_err() {
            return;
        }
    }
}
