//! `delete` and `release`, for the objects of an input or of a set.

use std::fmt;

use serde_json::Value;

use super::guard::{Candidate, GuardFacts, OurOwnership, Purpose};
use super::input::{InputObjects, sets_of};
use super::options::DeleteOptions;
use super::prune::find_members;
use super::removal::{Removal, Scope, publish};
use crate::apply::ApplyOptions;
use crate::applyset::members::Members;
use crate::applyset::{ApplySet, SetLease, SetScope};
use crate::chart::Uninstall;
use crate::client::{Detail, Failure};
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::event::Event;
use crate::id::ObjectId;
use crate::kinds::CRD;
use crate::manifest::Input;
use crate::prepare::{Command, prepare};
use crate::report::{ObjectResult, Outcome, Report};

/// Objects that were found and may be deleted. Nothing is deleted before [`execute`](Self::execute), so that a person
/// can be asked in between.
pub struct Deletion(Removal);

impl Deletion {
    /// Finds the objects of an input. An object that another tool made or has taken over is released instead of
    /// deleted, and a member of another set fails the whole deletion. Without a set in the options, the input may
    /// hold members only if it holds all the members of their set.
    ///
    /// Without an input, it finds the members of [`DeleteOptions::applyset`]. The parent goes last, unless members stay.
    ///
    /// # Errors
    /// [`Error::Input`] without an input and a set, or for another tool's set; [`Error::Unreachable`];
    /// [`Error::Cluster`] when the set or its members cannot be read.
    pub async fn new(cluster: &Cluster, input: Option<&Input>, options: &DeleteOptions) -> Result<Self, Error> {
        let set = options.applyset.as_ref().map(|name| ApplySet::new(name, cluster.namespace())).transpose()?;
        let scope = scope_of(cluster, set.as_ref(), &options.field_manager).await?;
        match (input, &set) {
            (Some(input), _) => Self::of_input(cluster, input, &options.chosen_stages(input)?, set, scope).await,
            (None, Some(set)) => Self::of_applyset(cluster, set, scope).await,
            (None, None) => {
                Err(Error::input(Problem::new("there is nothing to delete").remedy("give an input or a set")))
            }
        }
    }

    async fn of_input(
        cluster: &Cluster,
        input: &Input,
        chosen: &[bool],
        set: Option<ApplySet>,
        mut scope: Scope,
    ) -> Result<Self, Error> {
        let options = ApplyOptions::of_manager(&scope.manager);
        let (prepared, plan) = prepare(cluster, input, Command::Remove, &options).await?;
        let mut objects = InputObjects::find(cluster, &plan, chosen, scope.us()).await;
        let mut facts = GuardFacts::new(Purpose::Delete);
        if set.is_none() {
            scope.sets = objects.whole_sets(cluster, &options.field_manager).await;
            if !scope.sets.is_empty() {
                // What the set records bears on who owns its members.
                objects = InputObjects::find(cluster, &plan, chosen, scope.us()).await;
            }
        } else {
            scope.sets.iter().for_each(|(set, _)| facts.needed.add(&set.parent, &Value::Null));
        }
        facts.has_unread_stages = input.is_selection || chosen.contains(&false);
        for step in &plan.steps {
            let other = step.stages().find(|stage| !chosen[stage.index()]);
            facts.in_other_stages.extend(other.map(|stage| (step.id.clone(), plan.stages[stage].name.clone())));
        }
        let own_ids: Vec<_> =
            set.iter().chain(scope.sets.iter().map(|(set, _)| set)).map(|set| set.id.as_str()).collect();
        objects.refuse_members_of_other_sets(cluster, &own_ids).await;
        objects.generated.iter().for_each(|id| facts.needed.add(id, &Value::Null));

        let InputObjects { mut found, mut settled, .. } = objects;
        for patch in found.extract_if(.., |candidate| candidate.ownership == OurOwnership::Patch) {
            settled.push(
                patch.result(Outcome::Kept).because(Problem::new("the manifest is a patch to someone else's object")),
            );
        }
        let releases = prepared.releases.all();
        let releases = releases.iter().rev().filter(|release| chosen[release.stage]);
        let mut uninstalls: Vec<_> = releases.map(|release| Uninstall::of(release)).collect();
        let staying = plan.steps.iter().map(|step| &step.id).filter(|id| facts.in_other_stages.contains_key(id));
        let staying: Vec<_> = staying.collect();
        uninstalls.iter_mut().for_each(|uninstall| uninstall.meet(&mut found, &staying, &mut facts));
        let mut removal = Removal::deleting(scope, found, facts, false).await.map_err(Failure::into_error)?;
        (removal.settled, removal.uninstalls) = (settled, uninstalls);
        Ok(Self(removal))
    }

    async fn of_applyset(cluster: &Cluster, set: &ApplySet, scope: Scope) -> Result<Self, Error> {
        let Some(members) = members_of(&scope).await? else {
            return Ok(Self(Removal::nothing(scope, vec![set.absence(cluster).await])));
        };
        let mut facts = GuardFacts { unseen_kind: members.unseen.first().cloned(), ..GuardFacts::new(Purpose::Delete) };
        let crds = scope.sets.iter().flat_map(|(_, record)| &record.scope.chart_crds);
        facts.outlasting.extend(crds.map(|name| ObjectId::new(CRD, None, name)));
        let (mut uninstalls, mut found) = (uninstalls_of(&scope, &members.found).await?, members.found);
        for uninstall in &mut uninstalls {
            found.extend(uninstall.dropped(cluster, scope.us()).await.map_err(Failure::into_error)?);
            uninstall.meet(&mut found, &[], &mut facts);
        }
        let mut removal = Removal::deleting(scope, found, facts, true).await.map_err(Failure::into_error)?;
        removal.uninstalls = uninstalls;
        Ok(Self(removal))
    }

    /// What [`execute`](Self::execute) would do, in order.
    pub fn preview(&self) -> Report {
        let mut results = self.0.preview(false);
        // An object that is refused or unreadable may need its operator, Namespace or CRD.
        if let Some(failed) = self.0.settled.iter().find(|result| result.outcome == Outcome::Failed) {
            let cause = format!("{} cannot be read or is refused", failed.object);
            for result in results
                .iter_mut()
                .filter(|result| matches!(result.outcome, Outcome::Deleted | Outcome::Released | Outcome::Created))
            {
                (result.outcome, result.cause) = (Outcome::Skipped, Some(cause.clone()));
            }
        }
        self.0.scope.cluster.run().close(Report { results, problems: self.0.withheld(), ..Report::default() })
    }

    /// Deletes the objects. Those with a controller's finalizer, and custom resources, are always gone before the
    /// workloads go. With `wait`, all objects are gone when it returns, and so are the pods of workloads.
    ///
    /// # Errors
    /// [`Error::Cluster`] when another run has used the set since it was read.
    pub async fn execute(self, wait: bool) -> Result<Report, Error> {
        let (Scope { cluster, manager, sets }, preview) = (&self.0.scope, self.preview());
        let mut report = Report::default();
        cluster.run().emit(Event::Started { objects: preview.results.len() });
        if preview.count(Outcome::Failed) > 0 {
            preview.results.into_iter().for_each(|result| publish(cluster, &mut report, result));
            return Ok(cluster.run().close(report));
        }
        let mut leases = Vec::new();
        for (set, record) in sets {
            leases.push(set.lease_unchanged(cluster, record, manager).await?);
        }
        if !self.0.execute(&leases, wait, false, &mut report).await.is_parent_gone {
            give_up(leases, &report).await;
        }
        Ok(cluster.run().close(report))
    }
}

/// Leaves out the objects, which may be Secrets.
impl fmt::Debug for Deletion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deletion").field("cluster", &self.0.scope.cluster).finish_non_exhaustive()
    }
}

/// Takes the set's label, our owner references and our entry in `managedFields` off objects, and changes no other
/// value. Without an input, it releases every member of [`DeleteOptions::applyset`], and then deletes that set's parent.
/// A `dry_run` asks the server, and changes nothing.
///
/// # Errors
/// [`Error::Input`] without an input and a set, or for another tool's set; [`Error::Unreachable`];
/// [`Error::Cluster`] when the set cannot be read or taken. Check [`Report::is_success`] for the fate of the objects.
pub async fn release(
    cluster: &Cluster,
    input: Option<&Input>,
    options: &DeleteOptions,
    dry_run: bool,
) -> Result<Report, Error> {
    let set = options.applyset.as_ref().map(|name| ApplySet::new(name, cluster.namespace())).transpose()?;
    if input.is_none() && set.is_none() {
        return Err(Error::input(Problem::new("there is nothing to release").remedy("give an input or a set")));
    }
    let mut scope = scope_of(cluster, set.as_ref(), &options.field_manager).await?;
    // The lease keeps a concurrent run from pruning what is being released. A dry run takes none.
    let mut leases = Vec::new();
    if let (Some((set, record)), false) = (scope.sets.first_mut(), dry_run) {
        let lease =
            set.lease(cluster, Some(record.clone()), &SetScope::default(), None, &options.field_manager).await?;
        *record = lease.before.clone();
        leases.push(lease);
    }
    let removal = match plan_release(scope, input, set.as_ref(), options).await {
        Ok(removal) => removal,
        Err(error) => {
            give_up(leases, &Report::default()).await;
            return Err(error);
        }
    };
    cluster.run().emit(Event::Started { objects: removal.preview(false).len() });
    let mut report = Report::default();
    if !removal.execute(&leases, false, dry_run, &mut report).await.is_parent_gone {
        give_up(leases, &report).await;
    }
    if set.is_none() && !dry_run {
        // A set that cannot be written to misses the objects until its next apply.
        let left = sets_of(cluster, removal.to_release.iter().map(|(candidate, _)| candidate).collect()).await;
        for (set, record) in left {
            let lease = set.lease(cluster, Some(record), &SetScope::default(), None, &options.field_manager).await;
            give_up(Vec::from_iter(lease.ok()), &report).await;
        }
    }
    Ok(cluster.run().close(report))
}

async fn plan_release(
    scope: Scope,
    input: Option<&Input>,
    set: Option<&ApplySet>,
    options: &DeleteOptions,
) -> Result<Removal, Error> {
    let cluster = &scope.cluster;
    let absence = match set {
        Some(set) if scope.sets.is_empty() => Some(set.absence(cluster).await),
        _ => None,
    };
    let Some(input) = input else {
        return Ok(match members_of(&scope).await? {
            Some(members) => {
                let uninstalls = uninstalls_of(&scope, &members.found).await?;
                let mut removal =
                    Removal::releasing(scope, members.found, Vec::new()).with_parent(members.unseen.first().cloned());
                removal.uninstalls = uninstalls.into_iter().map(Uninstall::handing_over).collect();
                removal
            }
            None => Removal::nothing(scope, absence.into_iter().collect()),
        });
    };
    let (chosen, options) = (options.chosen_stages(input)?, ApplyOptions::of_manager(&scope.manager));
    let (prepared, plan) = prepare(cluster, input, Command::Remove, &options).await?;
    let releases = prepared.releases.all().into_iter().filter(|release| chosen[release.stage]);
    let uninstalls = releases.map(|release| Uninstall::of(&release).handing_over()).collect();
    drop(prepared);
    let mut objects = InputObjects::find(cluster, &plan, &chosen, scope.us()).await;
    if let Some(set) = set {
        objects.refuse_members_of_other_sets(cluster, &[&set.id]).await;
    }
    absence.as_ref().and_then(ObjectResult::problem).into_iter().for_each(|problem| cluster.run().warn(problem));
    let mut removal = Removal::releasing(scope, objects.found, objects.settled);
    removal.uninstalls = uninstalls;
    Ok(removal)
}

/// The releases of a set that is removed whole. They stay with members that another field manager has applied.
async fn uninstalls_of(scope: &Scope, members: &[Candidate]) -> Result<Vec<Uninstall>, Error> {
    let is_others = |member: &Candidate| matches!(member.ownership, OurOwnership::OtherManager(_));
    let Some((set, record)) = scope.sets.first().filter(|_| !members.iter().any(is_others)) else {
        return Ok(Vec::new());
    };
    let (ids, members) =
        (record.scope.charts.iter().cloned().collect(), members.iter().map(|own| own.id.clone()).collect());
    Uninstall::of_set(&scope.cluster, &set.id, ids, &members).await.map_err(Failure::into_error)
}

/// The scope has the set only if that exists.
async fn scope_of(cluster: &Cluster, set: Option<&ApplySet>, manager: &str) -> Result<Scope, Error> {
    let mut scope = Scope { cluster: cluster.clone(), manager: manager.to_owned(), sets: Vec::new() };
    if let Some(set) = set {
        cluster.ready().await?;
        scope.sets.extend(set.read(cluster).await?.map(|record| (set.clone(), record)));
    }
    Ok(scope)
}

/// None if the scope has no set.
async fn members_of(scope: &Scope) -> Result<Option<Members<Candidate>>, Error> {
    let Some((set, record)) = scope.sets.first() else { return Ok(None) };
    find_members(&scope.cluster, set, record, &scope.manager, Detail::Whole)
        .await
        .map(Some)
        .map_err(Failure::into_error)
}

async fn give_up(leases: Vec<SetLease>, report: &Report) {
    for lease in leases {
        lease.forget(report);
        // If this fails, the lease expires by itself.
        let _ = lease.release(None).await;
    }
}
