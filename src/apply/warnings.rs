//! Warns of inputs that the server accepts, and that then do less than their author expects.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::context::Context;
use crate::client::Resource;
use crate::cluster::Cluster;
use crate::error::Problem;
use crate::json::Json;
use crate::kinds::{ADMISSION, API_SERVICE, AUTOSCALER, NAMESPACE};
use crate::manifest::Role;
use crate::plan::{Plan, Step, StepId};
use crate::report::Outcome;

type Labels = BTreeMap<String, String>;

/// Without a metrics API, the server accepts an autoscaler on CPU or memory, which then never acts.
pub(super) async fn warn_without_metrics(cluster: &Cluster, plan: &Plan) {
    const METRICS: &str = "metrics.k8s.io";
    let needs_metrics = |step: &&Step| {
        step.id.is(AUTOSCALER) && {
            let body = step.manifest.body();
            // An autoscaler without metrics scales on CPU.
            let metrics = body["spec"]["metrics"].items();
            metrics.is_empty() || metrics.iter().any(|metric| metric["type"].text().ends_with("Resource"))
        }
    };
    let provides = |step: &Step| {
        step.id.is(API_SERVICE) && step.id.name.split_once('.').is_some_and(|(_, group)| group == METRICS)
    };
    let Some(autoscaler) = plan.steps.iter().find(needs_metrics) else { return };
    if !plan.steps.iter().any(provides) && cluster.mapper().has_group(METRICS).await.is_ok_and(|has| !has) {
        let problem =
            Problem::new("it scales on CPU or memory, but neither the cluster nor the input has a metrics API");
        cluster.run().warn(autoscaler.locate(problem.remedy("install metrics-server")));
    }
}

/// The warning for a webhook configuration that was just created, if it would have judged an object that its stage
/// wrote before it. What the webhook itself needs has to come first, and so does not count.
pub(super) fn bypassed_webhook(context: &Context<'_>, index: StepId) -> Option<Problem> {
    let (plan, configuration) = (context.plan, &context.plan.steps[index]);
    if configuration.id.kind.group != ADMISSION {
        return None;
    }
    let (body, needed) = (configuration.manifest.body(), all_needs(plan, index));
    for &other in &context.steps_by_stage[configuration.stage] {
        let (step, Some(done)) = (&plan.steps[other], context.done(other)) else { continue };
        let operation = match done.outcome {
            Outcome::Created => "CREATE",
            Outcome::Configured => "UPDATE",
            _ => continue,
        };
        // Admission never applies to its own configuration.
        if step.role == Role::ImpliedNamespace || step.id.kind.group == ADMISSION || needed.contains(&other) {
            continue;
        }
        let judges = |webhook: &&Value| {
            let mut rules = webhook["rules"].items().iter();
            rules.any(|rule| rule_covers(rule, &done.resource, operation)) && selects(webhook, plan, step)
        };
        if let Some(webhook) = body["webhooks"].items().iter().find(judges) {
            let name = webhook["name"].text();
            let problem = Problem::new(format!("the webhook {name} does not see {}, which comes before it", step.id))
                .remedy("to have it judged on a first run too, put the object in a later stage than the webhook");
            return Some(configuration.locate(problem));
        }
    }
    None
}

fn all_needs(plan: &Plan, index: StepId) -> HashSet<StepId> {
    let (mut needed, mut pending) = (HashSet::new(), vec![index]);
    while let Some(index) = pending.pop() {
        pending.extend(plan.steps[index].needs().filter(|&need| needed.insert(need)));
    }
    needed
}

/// Versions are not compared, since by default a rule for one version covers the others.
fn rule_covers(rule: &Value, resource: &Resource, operation: &str) -> bool {
    let has = |list: &str, wanted: &str| {
        rule[list].items().iter().map(Json::text).any(|item| item == wanted || item == "*" || item == "*/*")
    };
    let other_scope = if resource.namespaced { "Cluster" } else { "Namespaced" };
    has("operations", operation)
        && has("apiGroups", &resource.kind.group)
        && has("resources", &resource.plural)
        && rule["scope"] != other_scope
}

/// A webhook with match conditions is taken to select nothing, since only the server can evaluate those.
fn selects(webhook: &Value, plan: &Plan, step: &Step) -> bool {
    let namespace = if step.id.is(NAMESPACE) { Some(&step.id.name) } else { step.id.namespace.as_ref() };
    webhook["matchConditions"].items().is_empty()
        && matches(&webhook["objectSelector"], || labels_of(step))
        && namespace.is_none_or(|name| matches(&webhook["namespaceSelector"], || labels_of_namespace(plan, name)))
}

fn matches(selector: &Value, labels: impl FnOnce() -> Labels) -> bool {
    if selector.is_null() {
        return true;
    }
    let selector = LabelSelector::deserialize(selector).ok().and_then(|parsed| Selector::try_from(parsed).ok());
    selector.is_some_and(|selector| selector.matches(&labels()))
}

fn labels_of(step: &Step) -> Labels {
    let body = step.manifest.body();
    body["metadata"]["labels"].entries().map(|(key, value)| (key.clone(), value.text().to_owned())).collect()
}

/// As far as the input tells.
fn labels_of_namespace(plan: &Plan, name: &str) -> Labels {
    let step = plan.steps.iter().find(|step| step.id.is(NAMESPACE) && step.id.name == name);
    let mut labels = step.map(labels_of).unwrap_or_default();
    labels.insert("kubernetes.io/metadata.name".to_owned(), name.to_owned());
    labels
}
