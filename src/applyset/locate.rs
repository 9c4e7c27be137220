//! Finds the parents of sets, so that a message can give a set's name and namespace instead of its id.

use std::collections::HashMap;
use std::fmt;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use tokio::sync::Mutex;

use crate::client::{Page, Request, Resource, Selection};
use crate::cluster::Cluster;
use crate::id::ObjectId;
use crate::kinds::SECRET;
use crate::ownership::marks::SET_ID;

/// A set that is known by the label of one of its members.
#[derive(Clone)]
pub(super) enum OtherSet {
    Found(ObjectId),
    /// The parent is gone, or we may not list it. This holds the id.
    NotFound(String),
}

impl OtherSet {
    pub(super) fn is_named(&self, name: &str) -> bool {
        matches!(self, Self::Found(parent) if parent.name == name)
    }

    /// The flags that select the set.
    pub(super) fn flags(&self) -> Option<String> {
        let Self::Found(parent) = self else { return None };
        Some(format!("--applyset {} -n {}", reference(parent), parent.namespace.as_deref()?))
    }
}

impl fmt::Display for OtherSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Found(parent) => {
                write!(f, "{} in the namespace {}", reference(parent), parent.namespace.as_deref().unwrap_or_default())
            }
            Self::NotFound(id) => {
                write!(f, "whose parent is gone or cannot be listed (it has the label {SET_ID}={id})")
            }
        }
    }
}

/// As `--applyset` takes it.
fn reference(parent: &ObjectId) -> String {
    if parent.is(SECRET) { format!("secrets/{}", parent.name) } else { parent.name.clone() }
}

/// A cache by set id, because thousands of objects may be refused for belonging to one set.
#[derive(Default)]
pub(super) struct Parents(Mutex<HashMap<String, OtherSet>>);

impl Parents {
    /// `nearby` is a namespace to try if the whole cluster cannot be listed.
    pub(super) async fn find(&self, cluster: &Cluster, id: &str, nearby: Option<&str>) -> OtherSet {
        let mut known = self.0.lock().await;
        if let Some(set) = known.get(id) {
            return set.clone();
        }
        let selection = Selection { labels: format!("{SET_ID}={id}"), ..Selection::default() };
        let set =
            first_parent(cluster, selection, nearby).await.map_or(OtherSet::NotFound(id.to_owned()), OtherSet::Found);
        known.insert(id.to_owned(), set.clone());
        set
    }
}

/// A set of this name in another namespace, or with the other kind of parent.
pub(super) async fn namesake(cluster: &Cluster, name: &str) -> Option<OtherSet> {
    let selection = Selection {
        labels: SET_ID.to_owned(),
        fields: Selection::field("metadata.name", name),
        ..Selection::default()
    };
    first_parent(cluster, selection, None).await.map(OtherSet::Found)
}

/// The result only improves a message, so no request is retried.
async fn first_parent(cluster: &Cluster, selection: Selection, nearby: Option<&str>) -> Option<ObjectId> {
    for resource in [Resource::of::<ConfigMap>(), Resource::of::<Secret>()] {
        for namespace in [None, Some(cluster.namespace())].into_iter().chain(nearby.map(Some)) {
            let selection = Selection { namespace: namespace.map(str::to_owned), ..selection.clone() };
            let Ok(reply) = cluster.send(Request::collection(&resource, &selection).metadata_list()).await else {
                continue;
            };
            if let Some(item) = Page::of(&reply).ok()?.items().first() {
                return Some(resource.id_of(&resource.item(item.get().as_bytes()).ok()?));
            }
            if namespace.is_none() {
                break;
            }
        }
    }
    None
}
