//! Takes every command from an input to its plan: resolve the charts, plan with the server's scopes, and add the owner.
//!
//! An apply comes back here when the stage of a chart starts, since an earlier stage or another run may have changed
//! what that chart sees. The stage is then planned again in the same way.

use std::borrow::Cow;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::time::Instant;

use crate::apply::{ApplyOptions, Brackets, Opening, RunMode};
use crate::applyset::{ApplySet, ParentRecord};
use crate::chart::Releases;
use crate::cluster::Cluster;
use crate::deletion::{Membership, Owner};
use crate::error::{Error, Problem};
use crate::id::ObjectId;
use crate::manifest::Input;
use crate::plan::{Plan, PlanOptions};
use crate::report::Report;
use crate::resolve;
use crate::sync::lock;

/// A run that has written nothing goes by what it read this recently.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

/// What an input is prepared for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Command {
    Apply(RunMode),
    Render,
    Status,
    /// `delete` and `release`.
    Remove,
    Rbac,
}

pub(crate) struct Prepared<'a> {
    cluster: &'a Cluster,
    input: &'a Input,
    command: Command,
    options: &'a ApplyOptions,
    pub set: Option<ApplySet>,
    pub releases: Releases<'a>,
    resolved_at: Instant,
    /// The reference to the owner that the objects have.
    owner: Mutex<Option<Value>>,
    membership: tokio::sync::RwLock<Option<Membership<'a>>>,
    is_replanned: AtomicBool,
}

/// Checks the input, and then waits for the server. A command that writes nothing passes only its field manager.
pub(crate) async fn prepare<'a>(
    cluster: &'a Cluster,
    input: &'a Input,
    command: Command,
    options: &'a ApplyOptions,
) -> Result<(Prepared<'a>, Plan), Error> {
    let prepared = Prepared::new(cluster, input, command, options).await?;
    let (_, plan) = prepared.plan().await?;
    Ok((prepared, plan))
}

/// The input as an [`apply`](crate::apply) with these options would have it: with its charts rendered for the cluster,
/// and with the [`owner`](ApplyOptions::owner).
///
/// # Errors
/// As for [`apply`](crate::apply).
pub async fn render(cluster: &Cluster, input: &Input, options: &ApplyOptions) -> Result<Input, Error> {
    Ok(Prepared::new(cluster, input, Command::Render, options).await?.plan().await?.0.into_owned())
}

impl<'a> Prepared<'a> {
    async fn new(
        cluster: &'a Cluster,
        input: &'a Input,
        command: Command,
        options: &'a ApplyOptions,
    ) -> Result<Self, Error> {
        if options.applyset.as_ref().is_some_and(|set| set.prune) {
            input.check_prunable()?;
        }
        let set = options.applyset.as_ref().map(|set| ApplySet::new(&set.name, cluster.namespace())).transpose()?;
        let releases =
            Releases::resolve(cluster, input, command, options, set.as_ref().map(|set| set.id.clone())).await?;
        let (owner, membership, is_replanned) = Default::default();
        Ok(Self {
            cluster,
            input,
            command,
            options,
            set,
            releases,
            resolved_at: Instant::now(),
            owner,
            membership,
            is_replanned,
        })
    }

    fn plan_options(&self) -> PlanOptions {
        let Self { options, command, .. } = self;
        let of_releases = self.releases.namespaces();
        let mut planning = PlanOptions { create_only: options.create_only, wait: options.wait, ..options.plan.clone() };
        planning.without_stage_namespaces = !matches!(command, Command::Apply(_) | Command::Rbac);
        if let Command::Apply(_) = command {
            let of_set = self
                .set
                .iter()
                .filter(|_| options.plan.create_namespace)
                .filter_map(|set| set.parent.namespace.clone());
            planning.bracketed = of_releases.iter().map(|&(_, stage)| stage).collect();
            planning.also_needs = of_set.map(|name| (name, 0)).chain(of_releases).collect();
        }
        planning
    }

    async fn plan(&self) -> Result<(Cow<'a, Input>, Plan), Error> {
        let mut input = self.releases.input()?;
        let mut plan = resolve::plan(self.cluster, &input, &self.plan_options()).await?;
        self.releases.mark(&mut plan);
        if let (Some(set), Command::Apply(_)) = (&self.set, self.command) {
            set.check_input(&plan)?;
        }
        // The roles are printed before the owner exists.
        if let Some(name) = self.options.owner.as_ref().filter(|_| self.command != Command::Rbac) {
            let owner = Owner::find(self.cluster, name, &plan, self.options, self.set.as_ref()).await?;
            owner.add_to(input.to_mut(), &mut plan);
        }
        lock(&self.owner).clone_from(&input.owner);
        Ok((input, plan))
    }

    /// Takes the set's lease, and records where the plan's members are. `record` is the parent as it was read.
    pub(crate) async fn join_set(
        &self,
        set: &ApplySet,
        record: Option<ParentRecord>,
        plan: &Plan,
        mode: RunMode,
    ) -> Result<(), Error> {
        let mut membership = Membership::new(self.cluster, set, self.options, mode);
        membership.begin(record, plan, &self.releases.all()).await?;
        *self.membership.write().await = Some(membership);
        Ok(())
    }

    /// Prunes, and gives the lease back. Returns the workloads whose autoscalers were pruned.
    pub(crate) async fn leave_set(
        &self,
        plan: &Plan,
        applied: &[(ObjectId, String)],
        report: &mut Report,
    ) -> Vec<ObjectId> {
        let Some(membership) = self.membership.write().await.take() else { return Vec::new() };
        let mut replanned = None;
        if self.is_replanned.load(Ordering::Relaxed) && report.is_success() {
            // Pruning must know the objects that every stage had in the end.
            replanned = self
                .plan()
                .await
                .map_err(|error| report.problems.extend(error.into_problems()))
                .ok()
                .map(|(_, plan)| plan);
        }
        membership.finish(self.input, replanned.as_ref().unwrap_or(plan), &self.releases.all(), applied, report).await
    }

    async fn open_stage(&self, stage: usize, written: &[&ObjectId], has_written: bool) -> Result<Option<Plan>, Error> {
        let (membership, owner) = (self.membership.read().await, lock(&self.owner).clone());
        let has_waited =
            self.resolved_at.elapsed() > TRUSTED_FOR || membership.as_ref().is_some_and(Membership::was_contended);
        if !self.releases.open(stage, has_written || has_waited, owner.as_ref()).await? {
            return Ok(None);
        }
        let (_, whole) = self.plan().await?;
        if let Some(membership) = &*membership {
            membership.widen(&whole, &self.releases.all()).await?;
        }
        let rest = whole.rest_of_stage(stage, &self.plan_options(), written)?;
        self.is_replanned.store(true, Ordering::Relaxed);
        Ok(Some(rest))
    }
}

impl Brackets for Prepared<'_> {
    fn may_write_or_wait(&self) -> bool {
        self.command == Command::Apply(RunMode::Apply) && self.releases.has_had_work.load(Ordering::Relaxed)
    }

    fn open<'s>(&'s self, stage: usize, written: Vec<&'s ObjectId>, has_written: bool) -> Opening<'s> {
        async move { self.open_stage(stage, &written, has_written).await.map_err(Error::into_problems) }.boxed()
    }

    fn close(&self, stage: usize, has_written: bool) -> BoxFuture<'_, Result<(), Vec<Problem>>> {
        async move { self.releases.close(stage, has_written).await.map_err(Error::into_problems) }.boxed()
    }
}
