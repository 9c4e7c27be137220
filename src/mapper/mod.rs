//! Resolves kinds to plurals and scopes from cached discovery. Only the groups in use are fetched.
//!
//! The cache holds the discovery document of each group and version, and outlives the run. Callers that ask for one
//! document at the same time share one fetch. A kind that is not found refreshes the document, since its CRD may be
//! new. A document that cannot be read is a failure, and never an empty list of kinds.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResource, APIResourceList};
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use tokio::time::Instant;

use crate::client::resource::api_path;
use crate::client::{Failure, Reason, Reply, Resource};
use crate::id::{GroupKind, split_api_version};
use crate::kinds::{is_built_in, is_closed_group};
use crate::run::Run;
use crate::sync::lock;

/// The discovery document of one group and version.
#[derive(Default)]
struct Served {
    /// One resource for each kind.
    all: Vec<Arc<Resource>>,
    /// The resources that can be listed and deleted.
    deletable: Vec<Arc<Resource>>,
    /// The `group/version`, when the server answered 404 for it.
    not_found: Option<String>,
}

type Resources = Arc<Served>;
/// Every served `group/version`, each group's preferred one first.
type Versions = Arc<[String]>;

#[derive(Default)]
pub(crate) struct DiscoveryCache {
    resources: Mutex<HashMap<String, Arc<Cached<Resources>>>>,
    versions: Cached<Versions>,
}

/// Where discovery documents come from.
pub(crate) trait Discovery: Sync {
    fn read(&self, path: String) -> impl Future<Output = Result<Reply, Failure>> + Send;
}

pub(crate) struct Mapper<'a, D> {
    server: &'a D,
    cache: &'a DiscoveryCache,
    run: &'a Run,
}

impl<'a, D: Discovery> Mapper<'a, D> {
    pub(crate) fn new(server: &'a D, cache: &'a DiscoveryCache, run: &'a Run) -> Self {
        Self { server, cache, run }
    }

    /// The resource of a kind in one version, if it is served now. A miss refreshes the cache.
    pub(crate) async fn lookup(&self, kind: &GroupKind, version: &str) -> Result<Option<Arc<Resource>>, Failure> {
        let find = |resources: &Resources| resources.all.iter().find(|resource| resource.kind == *kind).cloned();
        Ok(find(&self.resources(&kind.api_version(version), |resources| find(resources).is_some()).await?))
    }

    /// Like `lookup`, but sends nothing and waits for nothing.
    pub(crate) fn cached(&self, kind: &GroupKind, version: &str) -> Option<Arc<Resource>> {
        let document = lock(&self.cache.resources).get(&kind.api_version(version))?.clone();
        let slot = document.0.try_lock().ok()?;
        let (at, served) = slot.as_ref()?;
        let served = served.as_ref().ok().filter(|_| is_built_in(&kind.group) || *at >= self.run.started())?;
        served.all.iter().find(|resource| resource.kind == *kind).cloned()
    }

    /// Whether discovery shows exactly this resource.
    pub(crate) async fn serves(&self, wanted: &Resource) -> Result<bool, Failure> {
        let shows = |resources: &Resources| resources.all.iter().any(|resource| **resource == *wanted);
        Ok(shows(&self.resources(&wanted.api_version(), shows).await?))
    }

    /// Like `lookup`, but a miss is a failure that says whether waiting can help.
    pub(crate) async fn resolve(&self, kind: &GroupKind, version: &str) -> Result<Arc<Resource>, Failure> {
        if let Some(resource) = self.lookup(kind, version).await? {
            return Ok(resource);
        }
        let closed = is_closed_group(&kind.group);
        let known = self.catalogue(|group| group == kind.group || closed && is_built_in(group)).await?;
        match known.iter().find(|resource| resource.kind == *kind && resource.version == version) {
            Some(resource) => Ok(resource.clone()),
            None => Err(unknown_kind(kind, version, closed, &known)),
        }
    }

    /// The resource of a kind in the best version that serves it.
    pub(crate) async fn preferred(&self, kind: &GroupKind) -> Result<Option<Arc<Resource>>, Failure> {
        for api_version in self.versions(|group| group == kind.group, is_built_in(&kind.group)).await? {
            if let Some(resource) = self.lookup(kind, split_api_version(&api_version).1).await? {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    pub(crate) async fn has_group(&self, name: &str) -> Result<bool, Failure> {
        Ok(!self.versions(|group| group == name, false).await?.is_empty())
    }

    /// Finds a kind, plural or short name, with an optional `.group`, as kubectl does.
    pub(crate) async fn find(&self, name: &str) -> Result<Arc<Resource>, Failure> {
        let lower = name.to_lowercase();
        let (word, group) = lower.split_once('.').map_or((lower.as_str(), None), |(word, group)| (word, Some(group)));
        let is_named = |resource: &&Arc<Resource>| {
            resource.plural == word
                || resource.kind.kind.eq_ignore_ascii_case(word)
                || resource.short_names.iter().any(|short| short == word)
        };
        // Built-in kinds win, and spare us the other groups.
        for built_in in [true, false] {
            let in_scope = |found: &str| is_built_in(found) == built_in && group.is_none_or(|group| group == found);
            if let Some(resource) = self.catalogue(in_scope).await?.iter().find(is_named) {
                return Ok(resource.clone());
            }
        }
        Err(Failure::new(Reason::Missing, format!("the server has no kind {name:?}"))
            .remedy("check its spelling, or install its CRD"))
    }

    /// Whether `/apis` lists a version of the group that answers 404. Its kinds may then exist, out of sight.
    pub(crate) async fn is_unseen(&self, name: &str) -> Result<bool, Failure> {
        for api_version in self.versions(|group| group == name, false).await? {
            if self.resources(&api_version, |_| false).await?.not_found.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether discovery, read anew, shows that a resource is no longer served.
    pub(crate) async fn is_gone(&self, resource: &Resource) -> Result<bool, Failure> {
        let api_version = resource.api_version();
        if !self.versions(|group| group == resource.kind.group, false).await?.contains(&api_version) {
            return Ok(true);
        }
        let served = self.resources(&api_version, |_| false).await?;
        Ok(served.not_found.is_none() && served.all.iter().all(|other| other.kind != resource.kind))
    }

    /// Each namespaced kind that can be listed and deleted, in its best version.
    pub(crate) async fn namespaced_resources(&self) -> Result<Vec<Arc<Resource>>, Failure> {
        let documents = self.documents(|_| true).await?;
        if let Some(api_version) = documents.iter().find_map(|served| served.not_found.as_ref()) {
            return Err(Failure::new(
                Reason::NotServed,
                format!("the server lists {api_version}, but does not serve it"),
            ));
        }
        let mut seen = HashSet::new();
        let deletable = documents.iter().flat_map(|served| &served.deletable);
        Ok(deletable.filter(|resource| resource.namespaced && seen.insert(&resource.kind)).cloned().collect())
    }

    /// Each kind of one group that can be listed, in its best version.
    pub(crate) async fn listable_in(&self, name: &str) -> Result<Vec<Arc<Resource>>, Failure> {
        let documents = self.documents(|group| group == name).await?;
        let mut seen = HashSet::new();
        let listable = documents.iter().flat_map(|served| &served.deletable);
        Ok(listable.filter(|resource| seen.insert(&resource.kind)).cloned().collect())
    }

    /// All resources of the chosen groups.
    async fn catalogue(&self, chosen: impl Fn(&str) -> bool) -> Result<Vec<Arc<Resource>>, Failure> {
        Ok(self.documents(chosen).await?.iter().flat_map(|served| &served.all).cloned().collect())
    }

    /// The documents of the chosen groups. Only an aggregated API that the server reports as down is passed over.
    /// Any other failure is returned, because a group that was not read may have any kinds.
    async fn documents(&self, chosen: impl Fn(&str) -> bool) -> Result<Vec<Resources>, Failure> {
        let versions = self.versions(chosen, false).await?;
        let fetches = versions.iter().map(|api_version| async move {
            let built_in = is_built_in(split_api_version(api_version).0);
            match self.resources(api_version, |_| built_in).await {
                Err(failure) if failure.reason == Reason::Backend(None) && !built_in => {
                    if self.is_aggregated(api_version).await? { Ok(Resources::default()) } else { Err(failure) }
                }
                result => result,
            }
        });
        join_all(fetches).await.into_iter().collect()
    }

    /// A user who may not read the APIService goes by the server's reply, which only the aggregator words so.
    async fn is_aggregated(&self, api_version: &str) -> Result<bool, Failure> {
        let (group, version) = split_api_version(api_version);
        let services = Resource::of::<APIService>();
        match self.server.read(services.object_path(&services.kind.named(None, &format!("{version}.{group}")))).await {
            Err(failure) if matches!(failure.reason, Reason::Denied | Reason::NotFound) => Ok(true),
            reply => Ok(reply?.object()?["spec"]["service"].is_object()),
        }
    }

    async fn versions(&self, chosen: impl Fn(&str) -> bool, cached: bool) -> Result<Vec<String>, Failure> {
        let fetch = async {
            let list: APIGroupList = self.server.read("/apis".to_owned()).await?.parse()?;
            let grouped = list.groups.into_iter().flat_map(|group| group.versions).map(|version| version.group_version);
            Ok(["v1".to_owned()].into_iter().chain(grouped).collect())
        };
        let all = self.cache.versions.get(self.run, Lifetime::Connection, |_| cached, fetch).await?;
        Ok(all.iter().filter(|api_version| chosen(split_api_version(api_version).0)).cloned().collect())
    }

    async fn resources(&self, api_version: &str, suffices: impl Fn(&Resources) -> bool) -> Result<Resources, Failure> {
        let (group, version) = split_api_version(api_version);
        let fetch = async {
            match self.server.read(api_path(group, version)).await {
                Ok(reply) => Ok(parse(group, version, &reply.parse::<APIResourceList>()?.resources)),
                Err(failure) if matches!(failure.reason, Reason::NotServed | Reason::NotFound) => {
                    Ok(Arc::new(Served { not_found: Some(api_version.to_owned()), ..Served::default() }))
                }
                Err(failure) => Err(failure),
            }
        };
        let document = lock(&self.cache.resources).entry(api_version.to_owned()).or_default().clone();
        let lifetime = if is_built_in(group) { Lifetime::Connection } else { Lifetime::Run };
        document.get(self.run, lifetime, |resources| !resources.all.is_empty() && suffices(resources), fetch).await
    }
}

fn parse(group: &str, version: &str, listed: &[APIResource]) -> Resources {
    let resource = |entry: &APIResource| Resource {
        kind: GroupKind::new(group, &entry.kind),
        version: version.to_owned(),
        plural: entry.name.clone(),
        namespaced: entry.namespaced,
        has_status: listed.iter().any(|other| other.name.strip_suffix("/status") == Some(&entry.name)),
        short_names: entry.short_names.clone().unwrap_or_default(),
    };
    let allows = |entry: &APIResource, verb: &str| entry.verbs.iter().any(|allowed| allowed == verb);
    let mut entries: Vec<_> = listed.iter().filter(|entry| !entry.name.contains('/')).collect();
    // OpenShift lists Template twice, first as a resource that stores nothing.
    entries.sort_by_key(|entry| Reverse((allows(entry, "get"), allows(entry, "patch"))));
    let mut kinds = HashSet::new();
    let mut served = Served::default();
    for entry in entries.into_iter().filter(|entry| kinds.insert(&entry.kind)) {
        let resource = Arc::new(resource(entry));
        if allows(entry, "list") && allows(entry, "delete") {
            served.deletable.push(resource.clone());
        }
        served.all.push(resource);
    }
    Arc::new(served)
}

fn unknown_kind(kind: &GroupKind, version: &str, closed: bool, known: &[Arc<Resource>]) -> Failure {
    let wanted = kind.kind.to_lowercase();
    let distance = |resource: &Resource| strsim::damerau_levenshtein(&resource.kind.kind.to_lowercase(), &wanted);
    let nearest = known.iter().filter(|resource| distance(resource) <= (wanted.len() / 4).max(1));
    let nearest = nearest.min_by_key(|resource| (distance(resource), resource.kind.group != kind.group));
    let mut message = format!("the server has no kind {} in {}", kind.kind, kind.api_version(version));
    let remedy = match nearest {
        Some(other) if other.kind.kind == kind.kind => {
            message += &format!("; it is served as {}", other.api_version());
            format!("change the apiVersion to {}, and any fields that changed with it", other.api_version())
        }
        Some(other) => {
            message += &format!("; did you mean {} in {}?", other.kind.kind, other.api_version());
            "correct the kind".to_owned()
        }
        None if closed => "check the apiVersion and kind; this version of Kubernetes may not have them".to_owned(),
        None => "add its CRD to the input, or raise --missing-timeout if an operator installs it".to_owned(),
    };
    Failure::new(if closed { Reason::Rejected } else { Reason::Missing }, message).remedy(remedy)
}

/// However many objects wait for a kind, its group is fetched at most this often.
const FRESH_FOR: Duration = Duration::from_millis(100);

/// Callers queue on the lock, so one fetch serves all who wait.
#[derive(Default)]
struct Cached<T>(tokio::sync::Mutex<Option<(Instant, Result<T, Failure>)>>);

/// For how long a fetched document can be trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lifetime {
    /// Built-in kinds keep their plurals and scopes.
    Connection,
    /// A CRD may have been replaced or deleted since the last run.
    Run,
}

impl<T: Clone> Cached<T> {
    /// The cached document if it `suffices` or was only just fetched, else the result of `fetch`.
    async fn get(
        &self,
        run: &Run,
        lifetime: Lifetime,
        suffices: impl Fn(&T) -> bool,
        fetch: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let asked = Instant::now();
        let mut slot = match self.0.try_lock() {
            Ok(slot) => slot,
            // The lock's holder may belong to a run with a later deadline, so the wait ends with this run.
            Err(_) => run.until_stopped(self.0.lock()).await?,
        };
        if let Some((at, cached)) = &*slot {
            let is_of_this_run = *at >= run.started();
            let is_fresh = is_of_this_run && asked < *at + FRESH_FOR;
            let is_trusted = is_of_this_run || lifetime == Lifetime::Connection;
            if is_fresh || is_trusted && cached.as_ref().is_ok_and(suffices) {
                return cached.clone();
            }
        }
        let fetched = Box::pin(fetch).await;
        // A deadline or cancellation is not cached, because other runs share the cache.
        if !fetched.as_ref().is_err_and(|failure| matches!(failure.reason, Reason::Stopped(_))) {
            *slot = Some((Instant::now(), fetched.clone()));
        }
        fetched
    }
}
