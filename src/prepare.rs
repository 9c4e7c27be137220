//! Takes every command from an input to its plan: render the charts, plan with the server's scopes, and add the owner.

use std::borrow::Cow;

use crate::apply::ApplyOptions;
use crate::applyset::ApplySet;
use crate::chart::{self, Release, RenderedFor};
use crate::cluster::Cluster;
use crate::deletion::Owner;
use crate::error::Error;
use crate::manifest::Input;
use crate::plan::{Plan, PlanOptions};
use crate::resolve;

pub(crate) struct Prepared<'a> {
    /// With its charts rendered for the cluster.
    pub input: Cow<'a, Input>,
    pub releases: Vec<Release>,
    pub set: Option<ApplySet>,
    pub plan: Plan,
}

/// Checks the input, and then waits for the server. A command that writes nothing passes only its field manager.
pub(crate) async fn prepare<'a>(
    cluster: &Cluster,
    input: &'a Input,
    command: RenderedFor,
    options: &ApplyOptions,
) -> Result<Prepared<'a>, Error> {
    if options.applyset.as_ref().is_some_and(|set| set.prune) {
        input.check_prunable()?;
    }
    let set = options.applyset.as_ref().map(|set| ApplySet::new(&set.name, cluster.namespace())).transpose()?;
    let (mut input, releases) = chart::render_for(cluster, input, options, command).await?;
    let planning = PlanOptions {
        create_only: options.create_only,
        also_needs: set.as_ref().filter(|_| command == RenderedFor::Apply).and_then(|set| set.parent.namespace.clone()),
        without_stage_namespaces: !matches!(command, RenderedFor::Apply | RenderedFor::Rbac),
        ..options.plan.clone()
    };
    let mut plan = resolve::plan(cluster, &input, &planning).await?;
    // The roles are printed before the owner exists.
    if let Some(name) = options.owner.as_ref().filter(|_| command != RenderedFor::Rbac) {
        Owner::find(cluster, name, &plan, options, set.as_ref()).await?.add_to(input.to_mut(), &mut plan);
    }
    Ok(Prepared { input, releases, set, plan })
}

/// The input as an [`apply`](crate::apply) with these options would have it: with its charts rendered for the cluster,
/// and with the [`owner`](ApplyOptions::owner).
///
/// # Errors
/// As for [`apply`](crate::apply).
pub async fn render(cluster: &Cluster, input: &Input, options: &ApplyOptions) -> Result<Input, Error> {
    Ok(prepare(cluster, input, RenderedFor::Owner, options).await?.input.into_owned())
}
