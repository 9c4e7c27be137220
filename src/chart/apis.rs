//! The version and the APIs that a chart sees.
//!
//! They start as the server's discovery documents. The kinds of the input's CRDs are then added, because those will be
//! served by the time the chart's objects are written. Helm gets the result as discovery documents again, or as flags.

use futures_util::future::{try_join, try_join_all};
use serde_json::{Value, json};

use crate::client::resource::api_path;
use crate::client::{Failure, Reason, Request, Resource, RetryPolicy};
use crate::cluster::Cluster;
use crate::id::{GroupKind, split_api_version};
use crate::json::Json;
use crate::kinds::is_built_in;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Apis {
    /// The document at `/version`. Null without a cluster.
    version: Value,
    /// Each `GROUP/VERSION` with its entries in discovery. A group's preferred version comes first.
    served: Vec<(String, Vec<Value>)>,
}

impl Apis {
    pub(super) async fn discover(cluster: &Cluster) -> Result<Self, Failure> {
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
        let documents = try_join_all(reads).await?;
        let entries = documents.iter().map(|document| document["resources"].items().to_vec());
        Ok(Self { version, served: names.into_iter().map(str::to_owned).zip(entries).collect() })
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

    /// As `--api-versions` takes them.
    pub(super) fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for (name, entries) in &self.served {
            names.push(name.clone());
            names.extend(entries.iter().map(|entry| format!("{name}/{}", entry["kind"].text())));
        }
        names
    }

    /// The discovery document at a path, which is given as its segments.
    pub(super) fn document(&self, path: &[&str]) -> Option<Value> {
        match path {
            ["version"] => Some(self.version.clone()),
            ["api"] => Some(json!({ "kind": "APIVersions", "versions": ["v1"] })),
            ["apis"] => Some(json!({ "apiVersion": "v1", "kind": "APIGroupList", "groups": self.groups() })),
            ["api" | "apis", name @ ..] => {
                let (name, entries) = self.served.iter().find(|(served, _)| *served == name.join("/"))?;
                Some(
                    json!({ "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": name, "resources": entries }),
                )
            }
            _ => None,
        }
    }

    fn groups(&self) -> Vec<Value> {
        let mut groups: Vec<(&str, Vec<Value>)> = Vec::new();
        for (name, _) in self.served.iter().filter(|(name, _)| name != "v1") {
            let (group, version) = split_api_version(name);
            let listed = json!({ "groupVersion": name, "version": version });
            match groups.iter_mut().find(|(known, _)| *known == group) {
                Some((_, versions)) => versions.push(listed),
                None => groups.push((group, vec![listed])),
            }
        }
        let group = |(name, versions): &(&str, Vec<Value>)| json!({ "name": name, "versions": versions, "preferredVersion": versions.first() });
        groups.iter().map(group).collect()
    }
}

/// A group that is not built in may be an aggregated API that is down. As for Helm, it then has no kinds.
async fn read(cluster: &Cluster, path: String, is_required: bool) -> Result<Value, Failure> {
    let attempt = || async {
        match cluster.send(Request::get(&path)).await {
            Ok(reply) => reply.parse(),
            Err(Failure {
                reason: Reason::Backend(_) | Reason::Silent | Reason::NotServed | Reason::NotFound, ..
            }) if !is_required => Ok(Value::Null),
            // A server that has just started lists a group a moment before it serves it.
            Err(failure) if failure.reason == Reason::NotServed => Err(failure.retried(RetryPolicy::Briefly)),
            Err(failure) => Err(failure),
        }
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
        assert_eq!(apis.names(), ["a.test/v1", "a.test/v1/Two"]);
        apis.remove(&two.kind);
        assert_eq!(apis.document(&["apis", "a.test", "v1"]), None);
    }
}
