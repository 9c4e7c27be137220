//! What becomes of a release when its objects are pruned, deleted or released.
//!
//! An [`Uninstall`] brackets the deletion of the objects: the `pre-delete` hooks and the status `uninstalling` before
//! the first, and after the last the `post-delete` hooks and the release's Secrets. The hooks would take apart what
//! someone still uses, so they run only if we wrote the last revision and none of its objects lives on elsewhere.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::lower::outlasts_as_a_hook;
use super::objects::{self, Lives};
use super::release::{DueHooks, Release, Work};
use super::revision::{Operation, Provenance, ReleaseName, Status, StoredId};
use super::store::{History, Store, written_meanwhile};
use super::take_in::{self, Record};
use crate::apply::{self, ApplyOptions};
use crate::applyset::Lock;
use crate::client::Failure;
use crate::cluster::Cluster;
use crate::deletion::guard::{Candidate, GuardFacts};
use crate::error::{Error, Problem};
use crate::id::ObjectId;
use crate::manifest::{HookEvent, HookTiming, Input, Manifest};
use crate::ownership::marks::HELM_MANAGER;
use crate::ownership::{OtherOwner, OurManager};
use crate::plan::PlanOptions;
use crate::report::{ObjectResult, Outcome, Report};
use crate::resolve;
use crate::sync::lock;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// Its hooks run, and its Secrets go.
    Uninstalled,
    /// Its objects live on under another name, so only its Secrets go.
    Forgotten,
    /// It stays, and is no longer ours.
    HandedOver,
    /// It is not ours to touch.
    Left,
}

pub(crate) struct Uninstall {
    pub name: ReleaseName,
    history: Arc<History>,
    record: Option<Record>,
    /// The objects and hooks of the last revision.
    manifests: Vec<Manifest>,
    /// Every object that a revision may have left, with and without a namespace, since its scope is not known.
    objects: HashSet<ObjectId>,
    fate: Fate,
    /// Held to the end, or an apply would take the deletion for one that was killed, and install beside it.
    lock: Mutex<Option<Lock>>,
}

impl Uninstall {
    fn new(
        name: ReleaseName,
        history: Arc<History>,
        record: Option<Record>,
        manifests: Vec<Manifest>,
        is_ours: bool,
    ) -> Self {
        let all = history.revisions.iter().flat_map(|revision| &revision.manifests).chain(&manifests);
        let objects = all.flat_map(|own| [own.id.kind.named(None, &own.id.name), own.id.clone()]).collect();
        Self {
            name,
            history,
            record,
            manifests,
            objects,
            fate: if is_ours { Fate::Uninstalled } else { Fate::Left },
            lock: Mutex::default(),
        }
    }

    /// For a chart of the input. One that is not installed has nothing for its hooks to clean up.
    pub(crate) fn of(release: &Release) -> Self {
        let is_ours = match &release.work {
            Work::Store { hooks, .. } => {
                release.record.is_some()
                    || *hooks != DueHooks::All
                    || release.provenance.operation == Operation::Upgrade
            }
            _ => release.succeeds_helm || release.record.is_some(),
        };
        let Release { name, history, record, manifests, .. } = release.clone();
        Self::new(name, history, record, manifests, is_ours)
    }

    /// For what a set's parent lists, and no input has. `members` are the set's objects.
    pub(crate) async fn of_set(
        cluster: &Cluster,
        set_id: &str,
        ids: Vec<ObjectId>,
        members: &HashSet<ObjectId>,
    ) -> Result<Vec<Self>, Failure> {
        let mut all = Vec::new();
        for id in ids {
            let Some(name) = ReleaseName::of_id(&id) else {
                let record = take_in::read_record(cluster, id).await?;
                let Some(record) = record.filter(|record| record.set.as_ref().is_none_or(|own| own == set_id)) else {
                    continue;
                };
                let name = ReleaseName {
                    namespace: record.id.namespace.clone().unwrap_or_default(),
                    name: record.release.clone(),
                };
                if record.has_delete_hooks {
                    let cause =
                        format!("{name} has delete hooks, which do not run, since version 0.3 did not store them");
                    cluster.run().warn(
                        Problem::new(cause).remedy("to have them run, apply the chart once before it is removed"),
                    );
                }
                all.push(Self::new(name, Arc::default(), Some(record), Vec::new(), true));
                continue;
            };
            let history = Store { cluster, name: &name, manager: "" }.history().await?;
            let Some(last) = history.last() else { continue };
            let manifests = last.manifests.clone();
            let is_in_set = last.entry.provenance.as_ref().is_none_or(|own| own.set.as_deref() == Some(set_id));
            // An object that exists and is no member has been released on its own.
            let is_member = |id: &ObjectId| members.contains(id) || members.contains(&id.kind.named(None, &id.name));
            let others =
                manifests.iter().filter(|own| own.hook.is_none() && own.role().joins_a_set() && !is_member(&own.id));
            let (mut lives, mut is_ours) = (Lives::new(), last.entry.is_ours && is_in_set);
            if is_ours && last.entry.status == Status::Deployed {
                objects::read(cluster, &mut lives, others.map(objects::with_version).collect::<Vec<_>>(), true).await?;
                is_ours = lives.values().flatten().all(|live| ReleaseName::on(&live.body).as_ref() != Some(&name));
            }
            all.push(Self::new(name, history.into(), None, manifests, is_ours));
        }
        Ok(all)
    }

    /// Tells the guards what only the release shows, and learns whether its objects live on. `staying` are the input's.
    pub(crate) fn meet(&mut self, candidates: &mut [Candidate], staying: &[&ObjectId], facts: &mut GuardFacts) {
        let recorded = self.record.iter().flat_map(|record| record.install_hooks.iter().chain(&record.upgrade_hooks));
        let stored = self.provenance().into_iter().flat_map(|provenance| &provenance.install_hooks);
        facts.outlasting.extend(recorded.chain(stored).map(StoredId::id).filter(outlasts_as_a_hook));
        // Helm's marks may still be ours alone, since an upgrade by Helm leaves them as they are.
        if self.record.is_none()
            && self.history.entries.last().is_some_and(|last| !last.is_ours && last.status != Status::Uninstalled)
        {
            for candidate in candidates.iter_mut().filter(|candidate| self.holds(&candidate.id)) {
                if ReleaseName::on(&candidate.live.body).is_none_or(|own| own == self.name) {
                    candidate
                        .other_owner
                        .get_or_insert_with(|| OtherOwner::Applier(format!("Helm, as the release {}", self.name.name)));
                }
            }
        }
        let plain = self.manifests.iter().filter(|own| own.hook.is_none() && own.role().joins_a_set());
        let plain: HashSet<_> = plain.map(|own| (&own.id.kind, &own.id.name)).collect();
        let is_its = |id: &ObjectId| self.holds(id) && plain.contains(&(&id.kind, &id.name));
        if candidates.iter().any(|own| is_its(&own.id) && matches!(own.other_owner, Some(OtherOwner::Applier(_)))) {
            self.fate = if self.record.is_some() { Fate::Forgotten } else { Fate::Left };
        } else if self.fate == Fate::Uninstalled && staying.iter().any(|id| is_its(id)) {
            self.fate = Fate::Forgotten;
        }
    }

    fn provenance(&self) -> Option<&Provenance> {
        self.history.entries.last()?.provenance.as_ref()
    }

    /// For `release`. A record of version 0.3 stays, since it is all that says that the chart is installed.
    pub(crate) fn handing_over(self) -> Self {
        let is_ours = self.history.entries.last().is_some_and(|last| last.is_ours);
        Self { fate: if is_ours && self.fate == Fate::Uninstalled { Fate::HandedOver } else { Fate::Left }, ..self }
    }

    pub(crate) fn holds(&self, id: &ObjectId) -> bool {
        self.objects.contains(id)
    }

    /// The objects that earlier revisions have left, and that are members of no set.
    pub(crate) async fn dropped(&self, cluster: &Cluster, us: OurManager<'_>) -> Result<Vec<Candidate>, Failure> {
        dropped(cluster, &self.name, self.provenance().filter(|_| self.fate == Fate::Uninstalled), us).await
    }

    /// If the `pre-delete` hooks ran for a deletion that was cut short, what they need may be gone by now.
    fn hooks_at(&self, timing: HookTiming) -> Vec<Manifest> {
        let has_begun = self.history.entries.last().is_some_and(|last| last.status == Status::Uninstalling)
            || self.record.as_ref().is_some_and(Record::is_deleting);
        let is_due = self.fate == Fate::Uninstalled && !(has_begun && timing == HookTiming::Pre);
        let mut hooks: Vec<_> =
            self.manifests.iter().filter(|_| is_due).filter_map(|own| own.due_at(timing, HookEvent::Delete)).collect();
        hooks.iter_mut().for_each(|hook| (hook.stage, hook.directives.adopt_from) = (0, Some(HELM_MANAGER)));
        hooks
    }

    /// The hooks that would run before the deletion, or after it.
    pub(crate) fn preview(&self, is_before: bool) -> Vec<ObjectResult> {
        let (timing, event) =
            if is_before { (HookTiming::Pre, "pre-delete") } else { (HookTiming::Post, "post-delete") };
        let result = |hook: &Manifest| ObjectResult::new(hook.id.clone(), Some(&hook.source), Outcome::Created);
        self.hooks_at(timing).iter().map(|hook| result(hook).because(Problem::new(format!("a {event} hook")))).collect()
    }

    /// False if the deletion may not start. The report then says why.
    pub(crate) async fn begin(&self, cluster: &Cluster, manager: &str, report: &mut Report) -> bool {
        let (store, Some(last)) =
            (Store { cluster, name: &self.name, manager }, self.history.last().filter(|_| self.record.is_none()))
        else {
            let has_run = self.run_hooks(HookTiming::Pre, cluster, manager, report).await;
            // A record that outlasted the objects would say that they are installed.
            let record = self.record.as_ref().filter(|_| has_run && self.fate != Fate::Left);
            let deleted = if let Some(record) = record { record.delete(cluster).await } else { Ok(()) };
            return has_run && note(deleted.map_err(Failure::into_error), report);
        };
        let (status, is_released) = match self.fate {
            Fate::Uninstalled => (Status::Uninstalling, false),
            Fate::HandedOver => (last.entry.status, true),
            Fate::Forgotten | Fate::Left => return true,
        };
        let provenance = Provenance { is_released, ..self.provenance().cloned().unwrap_or_default() };
        match Lock::acquire(cluster, self.name.lock(), manager).await {
            Ok(held) => *lock(&self.lock) = Some(held),
            Err(error) => return note(Err(error), report),
        }
        let is_unchanged = store
            .entries()
            .await
            .and_then(|now| (now == self.history.entries).then_some(()).ok_or_else(written_meanwhile));
        let mut has_begun = note(is_unchanged.map_err(|failure| store.error("removed", failure)), report)
            && self.run_hooks(HookTiming::Pre, cluster, manager, report).await;
        if has_begun {
            let stored = store
                .update(last, status, Some(&provenance))
                .await
                .and_then(|entry| entry.map(drop).ok_or_else(written_meanwhile));
            has_begun = note(stored.map_err(|failure| store.error("stored", failure)), report);
        }
        has_begun
    }

    pub(crate) async fn unlock(&self, cluster: &Cluster) {
        let held = lock(&self.lock).take();
        if let Some(held) = held {
            held.release(cluster).await;
        }
    }

    /// False if a hook or the release's removal has failed. The report then says why.
    pub(crate) async fn end(&self, cluster: &Cluster, manager: &str, report: &mut Report) -> bool {
        let store = Store { cluster, name: &self.name, manager };
        let goes = matches!(self.fate, Fate::Uninstalled | Fate::Forgotten)
            && self.history.entries.last().is_some_and(|last| last.is_ours);
        self.run_hooks(HookTiming::Post, cluster, manager, report).await
            && note(
                store
                    .delete(if goes { &self.history.entries } else { &[] })
                    .await
                    .map_err(|failure| store.error("deleted", failure)),
                report,
            )
    }

    async fn run_hooks(&self, timing: HookTiming, cluster: &Cluster, manager: &str, report: &mut Report) -> bool {
        let hooks = self.hooks_at(timing);
        if hooks.is_empty() {
            return true;
        }
        let plan = match resolve::plan(cluster, &Input::of(hooks), &PlanOptions::default()).await {
            Ok(plan) => plan,
            Err(error) => return note(Err(error), report),
        };
        let ran = Box::pin(apply::run_plan(cluster, plan, &ApplyOptions::of_manager(manager))).await;
        let has_succeeded = ran.is_success();
        if !has_succeeded {
            let ReleaseName { namespace, name } = &self.name;
            let remedy =
                format!("run it again; to go without the hook, run 'helm uninstall {name} -n {namespace} --no-hooks'");
            report
                .problems
                .push(Problem::new(format!("a delete hook of {} has not succeeded", self.name)).remedy(remedy));
        }
        report.health.extend(ran.unready().cloned());
        report.results.extend(ran.results);
        report.problems.extend(ran.problems);
        has_succeeded
    }
}

impl Release {
    /// The objects that earlier revisions have left, and that are members of no set.
    pub(crate) async fn dropped(&self, cluster: &Cluster, us: OurManager<'_>) -> Result<Vec<Candidate>, Failure> {
        dropped(cluster, &self.name, Some(&self.provenance).filter(|_| !matches!(self.work, Work::Leave)), us).await
    }
}

async fn dropped(
    cluster: &Cluster,
    name: &ReleaseName,
    provenance: Option<&Provenance>,
    us: OurManager<'_>,
) -> Result<Vec<Candidate>, Failure> {
    let (helm, mut found) = ([HELM_MANAGER.to_owned()], Vec::new());
    for id in provenance.into_iter().flat_map(|own| &own.dropped).map(StoredId::id).collect::<Vec<_>>() {
        let Some(resource) = cluster.look_up(&id.kind).await? else { continue };
        let live = cluster.read(&resource, &resource.scoped(&id)).await?.allowed()?;
        found.extend(
            live.filter(|live| name.has_stray(live))
                .map(|live| Candidate::new(resource, live, &Value::Null, &OurManager { adopt_from: &helm, ..us })),
        );
    }
    Ok(found)
}

/// Returns whether it went well.
fn note(result: Result<(), Error>, report: &mut Report) -> bool {
    result.map_err(|error| report.problems.extend(error.into_problems())).is_ok()
}
