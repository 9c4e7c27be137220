//! The version and the APIs that a chart sees.
//!
//! They start as the server's discovery documents. The kinds of the input's CRDs are then added, because those will be
//! served by the time the chart's objects are written. Helm gets the result as discovery documents again, or as flags.

use std::collections::BTreeSet;

use futures_util::future::{join_all, try_join};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::client::resource::api_path;
use crate::client::{Failure, Reason, Request, Resource, RetryPolicy};
use crate::cluster::Cluster;
use crate::id::{GroupKind, split_api_version};
use crate::json::Json;
use crate::kinds::is_built_in;

/// The media type of discovery in one document. Without it, Helm asks for each group version, several times a render.
pub(super) const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// A cluster, whose APIs are read when they are first needed.
pub(super) struct Served<'a> {
    pub cluster: &'a Cluster,
    apis: OnceCell<Apis>,
}

impl<'a> Served<'a> {
    pub(super) fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, apis: OnceCell::new() }
    }

    pub(super) async fn apis(&self) -> Result<&Apis, Failure> {
        self.apis.get_or_try_init(|| Apis::discover(self.cluster)).await
    }
}

#[derive(Clone, Default)]
pub(super) struct Apis {
    /// The document at `/version`. Null without a cluster.
    version: Value,
    /// Each `GROUP/VERSION` with its entries in discovery. A group's preferred version comes first.
    served: Vec<(String, Vec<Value>)>,
    /// The group versions that are listed, and do not say their kinds. As for Helm, they have none.
    broken: Vec<(String, Failure)>,
}

impl Apis {
    async fn discover(cluster: &Cluster) -> Result<Self, Failure> {
        let (version, groups) =
            try_join(read(cluster, "/version".into(), true), read(cluster, "/apis".into(), true)).await?;
        let listed = groups["groups"].items().iter().flat_map(|group| group["versions"].items());
        let names: Vec<&str> =
            std::iter::once("v1").chain(listed.map(|listed| listed["groupVersion"].text())).collect();
        let mut reads = Vec::new();
        for name in &names {
            let (group, version) = split_api_version(name);
            reads.push(read(cluster, api_path(group, version), is_built_in(group)));
        }
        let mut apis = Self { version, ..Self::default() };
        for (name, document) in names.into_iter().zip(join_all(reads).await) {
            apis.served
                .push((name.to_owned(), document.as_ref().map_or(&[][..], |list| list["resources"].items()).to_vec()));
            match document {
                Err(failure)
                    if is_built_in(split_api_version(name).0) || matches!(failure.reason, Reason::Stopped(_)) =>
                {
                    return Err(failure);
                }
                Err(failure) => apis.broken.push((name.to_owned(), failure)),
                Ok(_) => {}
            }
        }
        Ok(apis)
    }

    /// Fails if the kinds of this `GROUP/VERSION` are not known.
    pub(super) fn check(&self, api_version: &str) -> Result<(), Failure> {
        let Some((_, failure)) = self.broken.iter().find(|(name, _)| name == api_version) else { return Ok(()) };
        Err(Failure {
            message: format!("the API {api_version} does not answer: {}", failure.message),
            ..failure.clone()
        })
    }

    /// Whether the resource is served, or may be.
    pub(super) fn has(&self, group: &str, version: &str, plural: &str) -> bool {
        let name = GroupKind::new(group, "").api_version(version);
        let mut entries = self.served.iter().filter(|(served, _)| *served == name).flat_map(|(_, entries)| entries);
        self.check(&name).is_err() || entries.any(|entry| entry["name"] == plural)
    }

    pub(super) fn git_version(&self) -> Option<&str> {
        self.version["gitVersion"].as_str()
    }

    /// Returns whether the kind is new.
    pub(super) fn add(&mut self, resource: &Resource) -> bool {
        let name = resource.api_version();
        let position = self.served.iter().position(|(served, _)| *served == name).unwrap_or_else(|| {
            self.served.push((name, Vec::new()));
            self.served.len() - 1
        });
        let entries = &mut self.served[position].1;
        let is_new = entries.iter().all(|entry| entry["kind"] != resource.kind.kind);
        if is_new {
            entries.push(json!({
                "name": resource.plural, "singularName": "", "kind": resource.kind.kind,
                "namespaced": resource.namespaced, "verbs": ["get", "list"],
            }));
        }
        is_new
    }

    /// A version goes with its last kind.
    pub(super) fn remove(&mut self, kind: &GroupKind) {
        self.served.retain_mut(|(name, entries)| {
            if split_api_version(name).0 != kind.group {
                return true;
            }
            entries.retain(|entry| entry["kind"] != kind.kind);
            entries.iter().any(|entry| !entry["name"].text().contains('/'))
        });
    }

    /// As `--api-versions` takes them. The kinds of subresources are left out, since a CRD of the input adds none.
    pub(super) fn names(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for (name, entries) in &self.served {
            let resources = entries.iter().filter(|entry| !entry["name"].text().contains('/'));
            names.extend(resources.map(|entry| format!("{name}/{}", entry["kind"].text())).chain([name.clone()]));
        }
        names
    }

    /// The discovery document at a path. None if the path is no such document's.
    pub(super) fn document(&self, path: &str) -> Option<Result<Value, Failure>> {
        let name = match path {
            "/version" => return Some(Ok(self.version.clone())),
            "/api" | "/apis" => return Some(Ok(self.aggregated(path == "/api"))),
            _ => path.strip_prefix("/apis/").or(path.strip_prefix("/api/"))?,
        };
        let (_, entries) = self.served.iter().find(|(served, _)| served == name)?;
        let list = json!({ "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": name, "resources": entries });
        Some(self.check(name).map(|()| list))
    }

    fn aggregated(&self, is_core: bool) -> Value {
        let resource = |entry: &Value| {
            let scope = if entry["namespaced"] == true { "Namespaced" } else { "Cluster" };
            let kind =
                json!({ "group": entry["group"].text(), "version": entry["version"].text(), "kind": entry["kind"] });
            json!({ "resource": entry["name"], "responseKind": kind, "scope": scope, "verbs": entry["verbs"] })
        };
        let mut groups: Vec<(&str, Vec<Value>)> = Vec::new();
        for (name, entries) in self.served.iter().filter(|(name, _)| (name == "v1") == is_core) {
            let (group, version) = split_api_version(name);
            let listed = json!({ "version": version, "resources": Value::from_iter(entries.iter().map(resource)) });
            match groups.iter_mut().find(|(known, _)| *known == group) {
                Some((_, versions)) => versions.push(listed),
                None => groups.push((group, vec![listed])),
            }
        }
        let items = groups.iter().map(|(name, versions)| json!({ "metadata": { "name": name }, "versions": versions }));
        json!({ "apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": Value::from_iter(items) })
    }
}

/// A group that is not built in may be an aggregated API that is down or refuses this user, and is not waited for.
async fn read(cluster: &Cluster, path: String, is_built_in: bool) -> Result<Value, Failure> {
    let attempt = || async {
        let failure = match cluster.send(Request::get(&path)).await {
            Ok(reply) => return reply.parse(),
            Err(failure) => failure,
        };
        Err(match failure.reason {
            Reason::Backend(_) | Reason::Silent if !is_built_in => failure.retried(RetryPolicy::Never),
            Reason::Transient if !is_built_in => failure.retried(RetryPolicy::Briefly),
            // A server that has just started lists a group a moment before it serves it.
            Reason::NotServed | Reason::NotFound => failure.retried(RetryPolicy::Briefly),
            _ => failure,
        })
    };
    cluster.retrying("the server's APIs", attempt).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_listed_for_as_long_as_it_has_a_kind() {
        let [one, two] = ["One", "Two"].map(|kind| Resource::new(GroupKind::new("a.test", kind), "v1", "things"));
        let mut apis = Apis::default();
        assert_eq!([apis.add(&one), apis.add(&one), apis.add(&two)], [true, false, true]);
        apis.remove(&one.kind);
        assert_eq!(Vec::from_iter(apis.names()), ["a.test/v1", "a.test/v1/Two"]);
        apis.remove(&two.kind);
        assert!(apis.document("/apis/a.test/v1").is_none());
    }
}
