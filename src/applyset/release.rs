//! Stops managing the objects of an input or of a set.

use super::disown::Disowning;
use super::member::{Claim, Member, publish};
use super::members;
use super::named::{self, Accepts};
use super::options::ReleaseOptions;
use super::parent::SetLease;
use super::record::{Extent, Record};
use super::remove::Removal;
use super::set::ApplySet;
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::event::Event;
use crate::manifest::Input;
use crate::ownership::object::OurManager;
use crate::report::{ObjectResult, Outcome, Report};

/// Takes the set's label and our entry in `managedFields` off objects, and changes no value. Without an input, it
/// releases every member of [`ReleaseOptions::applyset`], and then deletes that set's parent.
///
/// # Errors
/// [`Error::Input`] without an input and a set, or for another tool's set; [`Error::Unreachable`];
/// [`Error::Cluster`] when the set cannot be read or taken. Check [`Report::is_success`] for the fate of the objects.
pub async fn release(cluster: &Cluster, input: Option<&Input>, options: &ReleaseOptions) -> Result<Report, Error> {
    let set = options.applyset.as_ref().map(|name| ApplySet::new(name, cluster.namespace())).transpose()?;
    let releasing = Releasing { cluster, options };
    let report = match (input, &set) {
        (Some(input), set) => releasing.input(input, set.as_ref()).await?,
        (None, Some(set)) => releasing.whole_set(set).await?,
        (None, None) => {
            return Err(Error::input(Problem::new("there is nothing to release").remedy("give an input or a set")));
        }
    };
    Ok(cluster.run().close(report))
}

struct Releasing<'a> {
    cluster: &'a Cluster,
    options: &'a ReleaseOptions,
}

impl Releasing<'_> {
    async fn input(&self, input: &Input, set: Option<&ApplySet>) -> Result<Report, Error> {
        let accepts = set.map_or(Accepts::Any, Accepts::Only);
        let named = named::find(self.cluster, input, OurManager::new(&self.options.field_manager), accepts).await?;
        let mut lease = None;
        if let Some(set) = set {
            match set.read(self.cluster).await? {
                Some(record) => lease = self.lease(set, &record).await?,
                None => set
                    .absence(self.cluster)
                    .await
                    .problem()
                    .into_iter()
                    .for_each(|problem| self.cluster.run().warn(problem)),
            }
        }
        self.cluster.run().emit(Event::Started { objects: named.settled.len() + named.found.len() });
        let report = self.members(named.settled, &named.found).await;
        give_up(lease).await;
        Ok(report)
    }

    async fn whole_set(&self, set: &ApplySet) -> Result<Report, Error> {
        let (cluster, manager) = (self.cluster, &self.options.field_manager);
        cluster.ready().await?;
        let Some(record) = set.read(cluster).await? else {
            cluster.run().emit(Event::Started { objects: 1 });
            return Ok(self.members(vec![set.absence(cluster).await], &[]).await);
        };
        let lease = self.lease(set, &record).await?;
        let record = lease.as_ref().map_or(record, |lease| lease.before.clone());
        let members = match members::find(cluster, set, &record, manager).await {
            Ok(members) => members,
            Err(failure) => {
                give_up(lease).await;
                return Err(failure.into_error());
            }
        };
        cluster.run().emit(Event::Started { objects: members.found.len() + 1 });
        let doubt = members.doubt();
        let (mut ours, mut kept) = (Vec::new(), Vec::new());
        for member in members.found {
            match &member.claim {
                Claim::OtherManager(other) => {
                    let reason = Problem::new(format!("it was applied with --field-manager {other}"));
                    kept.push(member.result(Outcome::Kept).because(reason));
                }
                _ => ours.push(member),
            }
        }
        let mut report = self.members(kept, &ours).await;

        let parent = members::parent(set, &record);
        let remaining = report.results.iter().find(|result| matches!(result.outcome, Outcome::Kept | Outcome::Failed));
        let remaining = remaining.map(|result| Problem::new(format!("{} is still in the set", result.object)));
        match (doubt.or(remaining), lease) {
            (Some(reason), lease) => {
                publish(cluster, &mut report, parent.result(Outcome::Kept).because(reason));
                give_up(lease).await;
            }
            (None, None) => publish(cluster, &mut report, parent.result(Outcome::Deleted)),
            (None, Some(lease)) => {
                let claimant = record.claimant(manager);
                let removal =
                    Removal { cluster, lease: Some(&lease), claimant, outcome: Outcome::Deleted, wait: false };
                if !removal.run(&[[parent]], &mut report).await {
                    give_up(Some(lease)).await;
                }
            }
        }
        Ok(report)
    }

    /// The lease keeps a concurrent run from pruning what is being released. A dry run takes none.
    async fn lease(&self, set: &ApplySet, record: &Record) -> Result<Option<SetLease>, Error> {
        if self.options.dry_run {
            return Ok(None);
        }
        set.lease(self.cluster, Some(record.clone()), &Extent::default(), &self.options.field_manager).await.map(Some)
    }

    async fn members(&self, settled: Vec<ObjectResult>, members: &[Member]) -> Report {
        let mut report = Report::default();
        settled.into_iter().for_each(|result| publish(self.cluster, &mut report, result));
        let disowning =
            Disowning { cluster: self.cluster, manager: &self.options.field_manager, dry_run: self.options.dry_run };
        disowning.all(members, &mut report).await;
        report
    }
}

async fn give_up(lease: Option<SetLease>) {
    if let Some(lease) = lease {
        // If this fails, the lease expires by itself.
        let _ = lease.release(None).await;
    }
}
