//! The identity of a set, and which objects may join it.

use std::sync::Arc;

use base64::prelude::*;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use ring::digest::{SHA256, digest};
use serde_json::Value;

use super::locate::Parents;
use crate::client::{Failure, Reason, Resource};
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::id::ObjectId;
use crate::json::Json;
use crate::ownership::marks::PART_OF;
use crate::plan::{Plan, Step};
use crate::ssa::Live;

const LONGEST_NAME: usize = 253;

#[derive(Clone)]
pub(crate) struct ApplySet {
    pub parent: ObjectId,
    pub resource: Resource,
    pub id: String,
    other_parents: Arc<Parents>,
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
        Ok(Self { parent: resource.kind.named(Some(namespace), name), resource, id, other_parents: Arc::default() })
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
        let remedy = match other.flags() {
            // A forgotten -n is likelier than two sets of one name.
            Some(flags) if other.is_named(&self.parent.name) => format!("if that is the set you mean, pass {flags}"),
            _ => "drop it from one of the inputs; to move it here, run 'bootapply release' on it first".to_owned(),
        };
        Err(Failure::new(Reason::OtherSet, format!("it belongs to another set, {other}")).remedy(remedy))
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
