//! The identity of a set, which objects may join it, and how another set is found by a member's label.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use base64::prelude::*;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use ring::digest::{SHA256, digest};
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};

use crate::client::{Failure, Page, Reason, Request, Resource, Selection};
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::{CRD, SECRET};
use crate::ownership::marks::{PART_OF, SET_ID};
use crate::plan::{Plan, Step};
use crate::ssa::Live;

const LONGEST_NAME: usize = 253;

#[derive(Clone)]
pub(crate) struct ApplySet {
    pub parent: ObjectId,
    pub resource: Resource,
    pub id: String,
    other_parents: Arc<Parents>,
    /// The name of each webhook that a member configures, with that member.
    webhooks: Arc<OnceCell<Vec<(String, ObjectId)>>>,
}

impl ApplySet {
    pub(crate) fn new(reference: &str, namespace: &str) -> Result<Self, Error> {
        let refuse =
            |remedy| Error::input(Problem::new(format!("{reference:?} cannot name an ApplySet")).remedy(remedy));
        let (kind, name) = reference.split_once('/').unwrap_or(("configmaps", reference));
        let resource = match kind.to_lowercase().as_str() {
            "configmaps" | "configmap" | "cm" => Resource::of::<ConfigMap>(),
            "secrets" | "secret" => Resource::of::<Secret>(),
            _ => return Err(refuse("write NAME, configmaps/NAME or secrets/NAME")),
        };
        if !is_dns_subdomain(name) {
            return Err(refuse(
                "use up to 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end",
            ));
        }
        let hash = digest(&SHA256, format!("{name}.{namespace}.{}.", resource.kind.kind).as_bytes());
        let id = format!("applyset-{}-v1", BASE64_URL_SAFE_NO_PAD.encode(hash));
        Ok(Self {
            parent: resource.kind.named(Some(namespace), name),
            resource,
            id,
            other_parents: Arc::default(),
            webhooks: Arc::default(),
        })
    }

    /// The set whose parent this is.
    pub(crate) fn of_parent(parent: &ObjectId) -> Result<Self, Error> {
        Self::new(&reference(parent), parent.namespace.as_deref().unwrap_or_default())
    }

    pub(crate) fn check_input(&self, plan: &Plan) -> Result<(), Error> {
        let problem = |step: &Step| {
            let problem = if step.id == self.parent {
                Problem::new("it is the set's own parent").remedy("give --applyset another name")
            } else if step.manifest.json().contains(PART_OF) && step.manifest.body().label(PART_OF).is_some() {
                Problem::new(format!("it already has the label {PART_OF}")).remedy("remove that; --applyset sets it")
            } else {
                return None;
            };
            Some(step.locate(problem))
        };
        Error::unless_empty(plan.steps.iter().filter_map(problem).collect())
    }

    pub(crate) fn label(&self, body: &mut Value) {
        body.set_label(PART_OF, &self.id);
    }

    /// Refuses a member of another set. Two sets under one field manager would take an object from each other
    /// without any conflict.
    pub(crate) async fn check_membership(&self, cluster: &Cluster, live: &Live) -> Result<(), Failure> {
        let Some(id) = live.label(PART_OF).filter(|&id| id != self.id) else { return Ok(()) };
        let other = self.other_parents.find(cluster, id, live.meta.namespace.as_deref()).await;
        let is_namesake = other.parent().is_some_and(|parent| parent.name == self.parent.name);
        let remedy = match other.flags() {
            // A forgotten -n is likelier than two sets of one name.
            Some(flags) if is_namesake => format!("if that is the set you mean, pass {flags}"),
            _ if live.kind() == CRD.1 => "a CRD belongs to one set, so drop it from one of the inputs, for a chart \
                with 'crds: false'; to move it here, run 'bootapply release' on it first"
                .to_owned(),
            _ => "drop it from one of the inputs; to move it here, run 'bootapply release' on it first".to_owned(),
        };
        Err(Failure::new(Reason::OtherSet, format!("it belongs to another set, {other}")).remedy(remedy))
    }

    /// Pruning comes after the writes, so a dead webhook that has left the input blocks its own pruning. If the webhook
    /// of this failure is a member of the set that `is_in_input` does not know, the failure gets the way out.
    pub(crate) async fn explain_webhook(
        &self,
        cluster: &Cluster,
        failure: Failure,
        is_in_input: impl Fn(&ObjectId) -> bool,
    ) -> Failure {
        let Reason::Backend(Some(webhook)) = &failure.reason else { return failure };
        let members = self.webhooks.get_or_init(|| self.list_webhooks(cluster)).await;
        let blocking = members.iter().filter(|(name, id)| name == webhook && !is_in_input(id));
        let blocking: Vec<_> = blocking.map(|(_, id)| id.reference()).collect();
        if blocking.is_empty() {
            return failure;
        }
        let message =
            format!("{}; the set's member {} configures that webhook", failure.message, blocking.join(" and "));
        let command = format!("kubectl delete {}", blocking.join(" "));
        Failure { message, ..failure }.remedy(format!(
            "if that has left the input, remove it with '{command}', since pruning comes after the writes"
        ))
    }

    /// The result only improves a message, so no request is retried.
    async fn list_webhooks(&self, cluster: &Cluster) -> Vec<(String, ObjectId)> {
        let selection = Selection { labels: format!("{PART_OF}={}", self.id), ..Selection::default() };
        let mut found = Vec::new();
        for resource in
            [Resource::of::<MutatingWebhookConfiguration>(), Resource::of::<ValidatingWebhookConfiguration>()]
        {
            let note = |configuration: Value| {
                let names = configuration["webhooks"].items().iter().map(|webhook| webhook["name"].text().to_owned());
                found.extend(names.map(|name| (name, resource.id_of(&configuration))));
            };
            let _ = cluster.list(&resource, &selection, note).await;
        }
        found
    }

    /// Ends the command with a failure of a request for the parent.
    pub(super) fn blame(&self, failure: Failure) -> Error {
        Failure { message: format!("the set's parent {}: {}", self.parent, failure.message), ..failure }.into_error()
    }
}

/// The server's rule for the name of a ConfigMap or a Secret.
fn is_dns_subdomain(name: &str) -> bool {
    let is_label = |label: &str| {
        let has_valid_characters = label.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-');
        has_valid_characters && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    name.len() <= LONGEST_NAME && name.split('.').all(is_label)
}

/// A set that is known by the label of one of its members.
#[derive(Clone)]
pub(crate) enum OtherSet {
    Found(ObjectId),
    /// The parent is gone, or we may not list it. This holds the id.
    NotFound(String),
}

impl OtherSet {
    pub(crate) fn parent(&self) -> Option<&ObjectId> {
        if let Self::Found(parent) = self { Some(parent) } else { None }
    }

    /// The flags that select the set.
    pub(crate) fn flags(&self) -> Option<String> {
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
pub(super) fn reference(parent: &ObjectId) -> String {
    if parent.is(SECRET) { format!("secrets/{}", parent.name) } else { parent.name.clone() }
}

/// Finds the parents of sets by their ids. It is a cache, because thousands of objects may be refused for belonging to one set.
#[derive(Default)]
pub(crate) struct Parents(Mutex<HashMap<String, OtherSet>>);

impl Parents {
    /// `nearby` is a namespace to try if the whole cluster cannot be listed.
    pub(crate) async fn find(&self, cluster: &Cluster, id: &str, nearby: Option<&str>) -> OtherSet {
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
            if let Some(item) = reply.parse::<Page<'_>>().ok()?.items().first() {
                return Some(resource.id_of(&resource.item(item.get().as_bytes()).ok()?));
            }
            if namespace.is_none() {
                break;
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_the_one_that_kubectl_computes() {
        assert_eq!(
            ApplySet::new("secrets/set1", "default").unwrap().id,
            "applyset-TJSViJwF6UhFlL4bnPXMWRnXnH4yPVy5hhP1Y3SCHVU-v1"
        );
    }

    #[test]
    fn a_name_that_the_server_would_refuse_is_an_input_error() {
        for name in ["", "Platform", "my_set", "a..b", "a-.b", "secrets/", "secrets/a/b", "pods/a", &"a".repeat(254)] {
            assert!(matches!(ApplySet::new(name, "default"), Err(Error::Input(_))), "{name}");
        }
        assert!(ApplySet::new("cm/1.platform-a", "default").is_ok());
    }
}
