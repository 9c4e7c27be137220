//! Resolves the input against a server: the scope of each kind, and the resource of each step.
//!
//! The planner has no I/O, and cannot know whether a kind that the input does not define is namespaced. This module
//! asks discovery and plans with the answers. Each question has a short time limit, so that an API that is down does
//! not delay the first write.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use crate::client::{Failure, Reason, Resource};
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::id::{GroupKind, is_valid_name};
use crate::kinds::is_built_in;
use crate::manifest::Input;
use crate::plan::{Plan, PlanOptions, Step};

/// The server answers for its own groups unless it is stalled, and a stall is for the retry policy to explain.
const BUILT_IN_LOOKUP: Duration = Duration::from_secs(5);
/// An aggregated API whose backend is down may never answer, and must not delay the first write.
const EXTENSION_LOOKUP: Duration = Duration::from_secs(1);

/// Splits `KIND/NAME`.
pub(crate) fn split_reference(text: &str) -> Result<(&str, &str), Error> {
    let problem = || Problem::new(format!("{text:?} is not KIND/NAME")).remedy("write it as deployment/web");
    text.split_once('/')
        .filter(|(kind, name)| !kind.is_empty() && is_valid_name(name))
        .ok_or_else(|| Error::input(problem()))
}

/// Checks the input, waits for the server, and plans with the scopes that the server reports.
pub(crate) async fn plan(cluster: &Cluster, input: &Input, options: &PlanOptions) -> Result<Plan, Error> {
    cluster.run().masker().add(input.secret_values());
    let plan = Plan::new(input, cluster.namespace(), options)?;
    cluster.ready().await?;
    let undefined = plan.steps.iter().filter(|step| plan.definition(&step.id.kind).is_none());
    let kinds: BTreeSet<_> = undefined.map(|step| (&step.id.kind, &step.manifest.version)).collect();
    let lookups: Vec<_> = kinds.into_iter().map(|(kind, version)| look_up_briefly(cluster, kind, version)).collect();
    let found = join_all(lookups).await.into_iter().flatten();
    let scopes: HashMap<_, _> = found.map(|resource| (resource.kind.clone(), resource.namespaced)).collect();
    if scopes.iter().all(|(kind, namespaced)| plan.scopes.get(kind) == Some(namespaced)) {
        return Ok(plan);
    }
    Plan::with_scopes(input, cluster.namespace(), options, scopes)
}

/// Fills the discovery cache. A failure is dropped here, since each object of the kind meets and retries it later.
async fn look_up_briefly(cluster: &Cluster, kind: &GroupKind, version: &str) -> Option<Arc<Resource>> {
    let limit = if is_built_in(&kind.group) { BUILT_IN_LOOKUP } else { EXTENSION_LOOKUP };
    tokio::time::timeout(limit, cluster.mapper().lookup(kind, version)).await.ok()?.ok()?
}

/// Where a step's object is served, or will be once the input's CRDs are.
pub(crate) async fn resource(cluster: &Cluster, plan: &Plan, step: &Step) -> Result<Arc<Resource>, Failure> {
    let version = &step.manifest.version;
    let Some(definition) = plan.definition(&step.id.kind) else {
        return cluster.mapper().resolve(&step.id.kind, version).await;
    };
    if definition.served().any(|served| served == version) {
        return Ok(Arc::new(Resource::defined_by(definition, version)));
    }
    let served = definition.served().collect::<Vec<_>>().join(", ");
    Err(Failure::new(Reason::Rejected, format!("its CRD in the input does not serve {version}; it serves {served}"))
        .remedy("change the apiVersion"))
}

/// Where a step's object can be read now, in whatever version. None when its kind is not served.
pub(crate) async fn served(cluster: &Cluster, step: &Step) -> Result<Option<Arc<Resource>>, Failure> {
    let lookup = || async {
        match cluster.mapper().lookup(&step.id.kind, &step.manifest.version).await? {
            None => cluster.mapper().preferred(&step.id.kind).await,
            found => Ok(found),
        }
    };
    cluster.retrying_transient(&step.id, lookup).await
}
