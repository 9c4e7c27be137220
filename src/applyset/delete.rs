//! Deletes the objects of an input or of a set, in two steps so that a person can be asked in between.

use std::fmt;

use serde_json::Value;

use super::contents::Container;
use super::disown::Disowning;
use super::member::{Claim, Member, publish};
use super::members;
use super::named::{self, Accepts};
use super::options::DeleteOptions;
use super::order::waves;
use super::protect::{Needs, Verdicts, sift};
use super::record::Record;
use super::remove::{Removal, spare_containers};
use super::set::ApplySet;
use crate::client::Failure;
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::event::Event;
use crate::manifest::Input;
use crate::ownership::object::OurManager;
use crate::report::{ObjectResult, Outcome, Report};

/// Objects that were found and may be deleted. Nothing is deleted before [`execute`](Self::execute).
pub struct Deletion {
    cluster: Cluster,
    manager: String,
    waves: Vec<Vec<Member>>,
    /// Objects that are someone else's, each with the reason.
    released: Vec<(Member, Problem)>,
    /// The results for objects that are absent, kept or refused, or could not be read.
    settled: Vec<ObjectResult>,
    /// The set whose lease the deletion takes.
    set: Option<(ApplySet, Record)>,
    parent: ParentFate,
}

enum ParentFate {
    /// The deletion is of an input, or the set does not exist.
    NotInQuestion,
    Goes(Member),
    Stays(ObjectResult),
}

impl Deletion {
    /// The same as [`of_input_with`](Self::of_input_with), with the default field manager and no set.
    ///
    /// # Errors
    /// [`Error::Input`] and [`Error::Unreachable`].
    pub async fn of_input(cluster: &Cluster, input: &Input) -> Result<Self, Error> {
        Self::of_input_with(cluster, input, &DeleteOptions::default()).await
    }

    /// Finds the objects of an input. An object that another tool made or has taken over is released instead of
    /// deleted, and a member of another set fails the whole deletion.
    ///
    /// # Errors
    /// [`Error::Input`] and [`Error::Unreachable`]; [`Error::Cluster`] when the set cannot be read.
    pub async fn of_input_with(cluster: &Cluster, input: &Input, options: &DeleteOptions) -> Result<Self, Error> {
        let set = options.applyset.as_ref().map(|name| ApplySet::new(name, cluster.namespace())).transpose()?;
        let mut deletion = Self::empty(cluster, &options.field_manager);
        let mut needs = Needs::default();
        if let Some(set) = &set {
            cluster.ready().await?;
            deletion.set = set.read(cluster).await?.map(|record| (set.clone(), record));
        }
        if let Some((set, _)) = &deletion.set {
            needs.add(&set.parent, &Value::Null);
        }
        let accepts = set.as_ref().map_or(Accepts::None, Accepts::Only);
        let named = named::find(cluster, input, deletion.claimant(), accepts).await?;
        deletion.settled = named.settled;
        named.generated.iter().for_each(|id| needs.add(id, &Value::Null));
        let (patches, whole): (Vec<_>, Vec<_>) =
            named.found.into_iter().partition(|member| member.claim == Claim::Patch);
        for patch in patches {
            let reason = Problem::new("the manifest is a patch to someone else's object");
            deletion.settled.push(patch.result(Outcome::Kept).because(reason));
        }
        let mut verdicts = deletion.judge(whole, needs).await?;
        // A set's label shows what the other stages have put there. Without one, those objects look like leftovers.
        if input.is_selection && deletion.set.is_none() {
            let reason = "it may hold objects of the stages that are left out";
            verdicts.keep(|member| Container::of(&member.id, &member.live).map(|_| reason.to_owned()));
        }
        Ok(deletion.with_verdicts(verdicts))
    }

    /// Finds the members of a set that `field_manager` applied. The parent goes last, unless members stay.
    ///
    /// # Errors
    /// [`Error::Input`] for another tool's set; [`Error::Cluster`] when its members cannot be listed.
    pub async fn of_applyset(cluster: &Cluster, name: &str, field_manager: &str) -> Result<Self, Error> {
        let set = ApplySet::new(name, cluster.namespace())?;
        let mut deletion = Self::empty(cluster, field_manager);
        cluster.ready().await?;
        let Some(record) = set.read(cluster).await? else {
            deletion.settled.push(set.absence(cluster).await);
            return Ok(deletion);
        };
        let members = members::find(cluster, &set, &record, field_manager).await.map_err(Failure::into_error)?;
        let (parent, doubt) = (members::parent(&set, &record), members.doubt());
        deletion.set = Some((set, record));
        let mut needs = Needs::default();
        needs.unseen = members.unseen.first().cloned();
        let mut verdicts = deletion.judge(members.found, needs).await?;
        let remaining = verdicts.kept.first().map(|(member, _)| still_in_set(member));
        deletion.parent = match doubt.or(remaining) {
            Some(reason) => {
                verdicts.keep_needs_of(&parent);
                ParentFate::Stays(parent.result(Outcome::Kept).because(reason))
            }
            None => ParentFate::Goes(parent),
        };
        Ok(deletion.with_verdicts(verdicts))
    }

    fn empty(cluster: &Cluster, manager: &str) -> Self {
        Self {
            cluster: cluster.clone(),
            manager: manager.to_owned(),
            waves: Vec::new(),
            released: Vec::new(),
            settled: Vec::new(),
            set: None,
            parent: ParentFate::NotInQuestion,
        }
    }

    fn claimant(&self) -> OurManager<'_> {
        self.set.as_ref().map_or(OurManager::new(&self.manager), |(_, record)| record.claimant(&self.manager))
    }

    async fn judge(&self, candidates: Vec<Member>, needs: Needs) -> Result<Verdicts, Error> {
        let mut verdicts = sift(candidates, needs, None);
        let set_id = self.set.as_ref().map(|(set, _)| set.id.as_str());
        spare_containers(&self.cluster, self.claimant(), set_id, &mut verdicts).await.map_err(Failure::into_error)?;
        Ok(verdicts)
    }

    fn with_verdicts(mut self, verdicts: Verdicts) -> Self {
        self.settled
            .extend(verdicts.kept.into_iter().map(|(member, reason)| member.result(Outcome::Kept).because(reason)));
        self.waves = waves(verdicts.doomed, self.set.as_ref().map(|(set, _)| &set.parent));
        self.released = verdicts.released;
        self
    }

    /// What [`execute`](Self::execute) would do, in order.
    pub fn preview(&self) -> Report {
        // An object that is refused or unreadable may need its operator, Namespace or CRD.
        let blocker = self.settled.iter().find(|result| result.outcome == Outcome::Failed);
        let unless_blocked = |result: ObjectResult| match blocker {
            Some(failed) => ObjectResult { outcome: Outcome::Skipped, ..result }
                .because(Problem::new(format!("{} cannot be read or is refused", failed.object))),
            None => result,
        };
        let released =
            self.released.iter().map(|(member, reason)| member.result(Outcome::Released).because(reason.clone()));
        let deleted = self.waves.iter().flatten().map(|member| member.result(Outcome::Deleted));
        let mut results = self.settled.clone();
        results.extend(released.chain(deleted).map(unless_blocked));
        match &self.parent {
            ParentFate::NotInQuestion => {}
            ParentFate::Goes(parent) => results.push(parent.result(Outcome::Deleted)),
            ParentFate::Stays(result) => results.push(result.clone()),
        }
        self.cluster.run().close(Report { results, ..Report::default() })
    }

    /// Deletes the objects. Custom resources are always awaited before their operators go; with `wait`, all else is too.
    ///
    /// # Errors
    /// [`Error::Cluster`] when another run has used the set since it was read.
    pub async fn execute(self, wait: bool) -> Result<Report, Error> {
        let (cluster, preview, mut report) = (&self.cluster, self.preview(), Report::default());
        cluster.run().emit(Event::Started { objects: preview.results.len() });
        if !preview.is_success() {
            preview.results.into_iter().for_each(|result| publish(cluster, &mut report, result));
            return Ok(cluster.run().close(report));
        }
        let lease = match &self.set {
            Some((set, record)) => Some(set.lease_unchanged(cluster, record, &self.manager).await?),
            None => None,
        };
        self.settled.iter().for_each(|result| publish(cluster, &mut report, result.clone()));
        let disowning = Disowning { cluster, manager: &self.manager, dry_run: false };
        let still_members = disowning.instead_of_deleting(&self.released, &mut report).await;
        let claimant = self.claimant();
        let removal = Removal { cluster, lease: lease.as_ref(), claimant, outcome: Outcome::Deleted, wait };
        let all_went = removal.run(&self.waves, &mut report).await;
        match (&self.parent, still_members.first()) {
            (ParentFate::Goes(parent), None) if all_went => {
                // The parent may have gone with its Namespace, so the lease cannot be confirmed any more.
                drop(lease);
                let removal = Removal { cluster, lease: None, claimant, outcome: Outcome::Deleted, wait };
                removal.run(&[std::slice::from_ref(parent)], &mut report).await;
                return Ok(cluster.run().close(report));
            }
            (ParentFate::Goes(parent), Some(member)) => {
                publish(cluster, &mut report, parent.result(Outcome::Kept).because(still_in_set(member)));
            }
            (ParentFate::Stays(result), _) => publish(cluster, &mut report, result.clone()),
            _ => {}
        }
        if let Some(lease) = lease {
            // If this fails, the lease expires by itself.
            let _ = lease.release(None).await;
        }
        Ok(cluster.run().close(report))
    }
}

fn still_in_set(member: &Member) -> Problem {
    Problem::new(format!("{} is still in the set", member.id))
}

/// Leaves out the objects, which may be Secrets.
impl fmt::Debug for Deletion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deletion").field("cluster", &self.cluster).finish_non_exhaustive()
    }
}
