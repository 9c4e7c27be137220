//! Warns of inputs that the server accepts, and that then do less than their author expects.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::context::Context;
use crate::client::Resource;
use crate::cluster::Cluster;
use crate::error::Problem;
use crate::json::Json;
use crate::kinds::{ADMISSION, API_SERVICE, AUTOSCALER, NAMESPACE, pod_template};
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

/// The warning for a webhook configuration or a policy's binding that was just created, if it would have judged an
/// object that its stage wrote before it, or that object's pods. What the webhook itself needs has to come first, and
/// so does not count.
pub(super) fn bypassed_admission(context: &Context<'_>, index: StepId) -> Option<Problem> {
    let (plan, configuration) = (context.plan, &context.plan.steps[index]);
    if configuration.id.kind.group != ADMISSION {
        return None;
    }
    let (body, needed, pods) = (configuration.manifest.body(), all_needs(plan, index), Resource::of::<Pod>());
    let policy_kind = configuration.id.kind.kind.strip_suffix("Binding");
    let is_its_policy =
        |step: &&Step| Some(&*step.id.kind.kind) == policy_kind && body["spec"]["policyName"] == *step.id.name;
    let policy = plan.steps.iter().find(is_its_policy).map(|step| step.manifest.body());
    // Only the server can evaluate match conditions, so whatever has them is taken to select nothing.
    let is_plain = |judge: &Value| judge["matchConditions"].items().is_empty();
    let judge_of = |request: &Admitted<'_>| match &policy {
        Some(policy) => {
            let (constraints, bound) = (&policy["spec"]["matchConstraints"], &body["spec"]["matchResources"]);
            let is_bound = bound["resourceRules"].items().is_empty() || request.is_among(&bound["resourceRules"]);
            let is_matched = is_plain(&policy["spec"]) && request.is_among(&constraints["resourceRules"]) && is_bound;
            (is_matched && request.is_selected(constraints, plan) && request.is_selected(bound, plan))
                .then(|| format!("the policy {}", policy.name()))
        }
        None => {
            let mut webhooks = body["webhooks"].items().iter().filter(|webhook| is_plain(webhook));
            let found =
                webhooks.find(|webhook| request.is_among(&webhook["rules"]) && request.is_selected(webhook, plan));
            found.map(|webhook| format!("the webhook {}", webhook["name"].text()))
        }
    };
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
        let own = Admitted { step, resource: &done.resource, operation, pointer: "" };
        let template = pod_template(&step.id.kind).filter(|pointer| pointer.starts_with("/spec"));
        let of_pods = template.map(|pointer| Admitted { step, resource: &pods, operation: "CREATE", pointer });
        for request in [own].into_iter().chain(of_pods) {
            let Some(judge) = judge_of(&request) else { continue };
            let part = if request.pointer.is_empty() { "does not see" } else { "may not see the pods of" };
            let problem = Problem::new(format!("{judge} {part} {}, which comes before it", step.id))
                .remedy("to have it judged on a first run too, put the object in a later stage");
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

/// A request that admission gets because of a step.
struct Admitted<'a> {
    step: &'a Step,
    resource: &'a Resource,
    operation: &'a str,
    /// Where the manifest has the request's object: at its top, or in its pod template.
    pointer: &'a str,
}

impl Admitted<'_> {
    /// Versions are not compared, since by default a rule for one version covers the others.
    fn is_among(&self, rules: &Value) -> bool {
        let other_scope = if self.resource.namespaced { "Cluster" } else { "Namespaced" };
        rules.items().iter().any(|rule| {
            let has = |list: &str, wanted: &str| {
                rule[list].items().iter().map(Json::text).any(|item| item == wanted || item == "*" || item == "*/*")
            };
            has("operations", self.operation)
                && has("apiGroups", &self.resource.kind.group)
                && has("resources", &self.resource.plural)
                && (rule["resourceNames"].items().is_empty() || has("resourceNames", &self.step.id.name))
                && rule["scope"] != other_scope
        })
    }

    /// `filter` is a webhook, or what a policy or a binding matches.
    fn is_selected(&self, filter: &Value, plan: &Plan) -> bool {
        let id = &self.step.id;
        let namespace = if id.is(NAMESPACE) { Some(&id.name) } else { id.namespace.as_ref() };
        !self.is_among(&filter["excludeResourceRules"])
            && matches(&filter["objectSelector"], || labels_of(self.step, self.pointer))
            && namespace.is_none_or(|name| matches(&filter["namespaceSelector"], || labels_of_namespace(plan, name)))
    }
}

fn matches(selector: &Value, labels: impl FnOnce() -> Labels) -> bool {
    if selector.is_null() {
        return true;
    }
    let selector = LabelSelector::deserialize(selector).ok().and_then(|parsed| Selector::try_from(parsed).ok());
    selector.is_some_and(|selector| selector.matches(&labels()))
}

fn labels_of(step: &Step, pointer: &str) -> Labels {
    let body = step.manifest.body();
    let object = body.pointer(pointer).unwrap_or(&Value::Null);
    object["metadata"]["labels"].entries().map(|(key, value)| (key.clone(), value.text().to_owned())).collect()
}

/// As far as the input tells.
fn labels_of_namespace(plan: &Plan, name: &str) -> Labels {
    let step = plan.steps.iter().find(|step| step.id.is(NAMESPACE) && step.id.name == name);
    let mut labels = step.map(|step| labels_of(step, "")).unwrap_or_default();
    labels.insert("kubernetes.io/metadata.name".to_owned(), name.to_owned());
    labels
}
