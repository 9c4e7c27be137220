//! Tests of the plan, and inputs that the schedule's tests share.

use serde_json::{Value, json};

use super::{Order, PhaseGate, Plan, PlanOptions, Tier};
use crate::error::Error;
use crate::id::{ObjectId, split_api_version};
use crate::kinds::{ADMISSION, CONFIG_MAP};
use crate::manifest::{HookEvent, HookTiming, Input, Manifest, Stage};

pub(crate) fn object(api_version: &str, kind: &str, name: &str, mut body: Value) -> Manifest {
    let (group, version) = split_api_version(api_version);
    body["metadata"] = json!({ "name": name });
    Manifest::synthetic(ObjectId::new((group, kind), None, name), version, "in.yaml", &body)
}

pub(crate) fn config_map(name: &str) -> Manifest {
    object("v1", "ConfigMap", name, json!({}))
}

/// Its pods have the labels `app: NAME` and `team: all`, and read the ConfigMap `NAME-settings`.
pub(crate) fn workload(name: &str) -> Manifest {
    let pod = json!({
        "metadata": { "labels": { "app": name, "team": "all" } },
        "spec": { "volumes": [{ "configMap": { "name": format!("{name}-settings") } }] },
    });
    object("apps/v1", "Deployment", name, json!({ "spec": { "template": pod } }))
}

/// Its one webhook has its name, and calls the Service `NAME-service`.
pub(crate) fn webhook(name: &str) -> Manifest {
    let service = json!({ "namespace": "default", "name": format!("{name}-service") });
    let body = json!({ "webhooks": [{ "name": name, "clientConfig": { "service": service } }] });
    object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name, body)
}

fn service(name: &str, app: &str) -> Manifest {
    object("v1", "Service", name, json!({ "spec": { "selector": { "app": app, "team": "all" } } }))
}

fn namespace(name: &str) -> Manifest {
    object("v1", "Namespace", name, json!({}))
}

fn crd() -> Manifest {
    let names = json!({ "kind": "Widget", "plural": "widgets" });
    let spec = json!({ "group": "a.test", "scope": "Namespaced", "names": names });
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.a.test", json!({ "spec": spec }))
}

fn widget(name: &str) -> Manifest {
    object("a.test/v1", "Widget", name, json!({}))
}

pub(crate) fn depending_on(mut manifest: Manifest, config_map: &str) -> Manifest {
    manifest.directives.depends_on.push(ObjectId::new(CONFIG_MAP, None, config_map));
    manifest
}

fn inside(mut manifest: Manifest, namespace: &str) -> Manifest {
    manifest.id.namespace = Some(namespace.to_owned());
    manifest
}

fn hook(mut manifest: Manifest, timing: HookTiming, weight: i64) -> Manifest {
    manifest.hook.get_or_insert_default().weight = weight;
    manifest.hook.get_or_insert_default().due = Some((timing, HookEvent::Install));
    manifest
}

/// Each stage is given as the stages that it needs and its objects. The stages are named s0, s1 and so on.
pub(crate) fn staged(stages: Vec<(Vec<usize>, Vec<Manifest>)>) -> Input {
    let mut input = Input::default();
    for (index, (needs, manifests)) in stages.into_iter().enumerate() {
        input.stages.push(Stage { needs, ..Stage::new(format!("s{index}")) });
        for mut manifest in manifests {
            manifest.stage = index;
            input.manifests.push(manifest.into());
        }
    }
    input
}

pub(crate) fn plan(input: &Input) -> Plan {
    Plan::new(input, "default", &PlanOptions::default()).unwrap()
}

fn refusal(input: &Input) -> String {
    let Err(Error::Input(problems)) = Plan::new(input, "default", &PlanOptions::default()) else { panic!("planned") };
    problems.iter().map(|problem| problem.cause.clone()).collect()
}

fn names(plan: &Plan) -> Vec<&str> {
    plan.steps.iter().map(|step| step.id.name.as_str()).collect()
}

fn needs<'a>(plan: &'a Plan, name: &str) -> Vec<&'a str> {
    let step = plan.steps.iter().find(|step| step.id.name == name).unwrap();
    let mut needs: Vec<_> = step.needs().map(|need| plan.steps[need].id.name.as_str()).collect();
    needs.sort_unstable();
    needs
}

#[test]
fn tiers_come_in_order_and_keep_the_load_order_within() {
    let input = Input::of(vec![webhook("guard"), widget("w"), config_map("b"), config_map("a"), crd(), namespace("n")]);
    assert_eq!(names(&plan(&input)), ["n", "widgets.a.test", "b", "a", "w", "guard"]);
}

#[test]
fn in_file_order_a_reference_to_a_later_file_moves_nothing() {
    let input = Input::of(vec![workload("web"), config_map("web-settings"), namespace("n")]);
    let plan = Plan::new(&input, "default", &PlanOptions { order: Order::Files, ..PlanOptions::default() }).unwrap();
    assert_eq!(names(&plan), ["n", "web", "web-settings"]);
}

#[test]
fn only_the_type_of_a_secret_makes_it_a_token() {
    let token = "kubernetes.io/service-account-token";
    assert_eq!(Tier::of(&object("v1", "Secret", "s", json!({ "type": token }))), Tier::Bindings);
    assert_eq!(Tier::of(&object("v1", "Secret", "s", json!({ "stringData": { "type": token } }))), Tier::Foundations);
}

#[test]
fn a_webhook_needs_its_service_and_only_the_workloads_that_it_selects() {
    let elsewhere = inside(workload("web"), "other");
    let input =
        Input::of(vec![webhook("guard"), service("guard-service", "web"), workload("web"), workload("db"), elsewhere]);
    assert_eq!(needs(&plan(&input), "guard"), ["guard-service", "web"]);
}

#[test]
fn a_dependent_of_a_policy_also_follows_its_bindings() {
    let (version, kind) = ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy");
    let binding = |name, policy| {
        object(version, "ValidatingAdmissionPolicyBinding", name, json!({ "spec": { "policyName": policy } }))
    };
    let mut guarded = config_map("guarded");
    guarded.directives.depends_on.push(ObjectId::new((ADMISSION, kind), None, "policy"));
    let policy = object(version, kind, "policy", json!({}));
    let input = Input::of(vec![guarded, policy, binding("binding", "policy"), binding("unrelated", "other")]);
    assert_eq!(needs(&plan(&input), "guarded"), ["binding", "policy"]);
}

#[test]
fn a_reference_in_a_cycle_gives_way_and_a_declared_cycle_is_refused() {
    let mut settings = config_map("web-settings");
    settings.directives.depends_on.push(ObjectId::new(("apps", "Deployment"), None, "web"));
    assert_eq!(names(&plan(&Input::of(vec![settings, workload("web")]))), ["web", "web-settings"]);

    let cycle = Input::of(vec![depending_on(config_map("a"), "b"), depending_on(config_map("b"), "a")]);
    assert!(refusal(&cycle).starts_with("dependency cycle: configmap/a (default) -> configmap/b"));
}

#[test]
fn a_patch_is_neither_a_namespace_nor_a_definition() {
    let patch = |mut manifest: Manifest| {
        manifest.directives.role = crate::manifest::Role::Patch;
        manifest
    };
    let plan = plan(&Input::of(vec![patch(crd()), patch(namespace("n")), inside(widget("w"), "n")]));
    assert!(needs(&plan, "w").is_empty() && plan.definitions.is_empty());
}

#[test]
fn stages_come_before_tiers_and_only_needed_stages_are_awaited() {
    let mut input =
        staged(vec![(vec![], vec![webhook("a")]), (vec![0], vec![workload("b")]), (vec![1], vec![namespace("c")])]);
    input.stages[1].wait = false;
    let plan = plan(&input);
    assert_eq!(names(&plan), ["a", "b", "c"]);
    assert_eq!(
        plan.phases.iter().map(|phase| phase.gate).collect::<Vec<_>>(),
        [PhaseGate::Stage, PhaseGate::Writes, PhaseGate::Last]
    );
    assert_eq!(plan.steps.iter().map(|step| plan.awaits(step)).collect::<Vec<_>>(), [true, false, false]);
}

#[test]
fn a_stage_gives_its_namespace_and_create_only_to_its_objects_alone() {
    let mut input = staged(vec![(vec![], vec![config_map("c")]), (vec![0], vec![config_map("c")])]);
    let stage = &mut input.stages[1];
    (stage.namespace, stage.create_namespace, stage.create_only) = (Some("own".to_owned()), true, true);
    let describe = |plan: Plan| -> Vec<_> {
        plan.steps.iter().map(|step| (step.id.to_string(), step.role.creates_only())).collect()
    };
    let expected = [("configmap/c (default)", false), ("namespace/own", true), ("configmap/c (own)", true)];
    assert_eq!(describe(plan(&input)), expected.map(|(id, create_only)| (id.to_owned(), create_only)));

    let options = PlanOptions { without_stage_namespaces: true, ..PlanOptions::default() };
    assert_eq!(Plan::new(&input, "default", &options).unwrap().steps.len(), 2);
}

#[test]
fn a_namespace_moves_to_the_first_stage_that_uses_it_unless_it_always_exists() {
    let early = vec![inside(config_map("a"), "shop"), inside(config_map("b"), "kube-system")];
    let input = staged(vec![(vec![], early), (vec![0], vec![namespace("kube-system"), namespace("shop")])]);
    assert_eq!(names(&plan(&input)), ["shop", "a", "b", "kube-system"]);
}

#[test]
fn a_namespace_in_two_stages_comes_after_neither() {
    let (holding, using) = (vec![namespace("shop")], vec![inside(config_map("a"), "shop")]);
    let stages =
        vec![(vec![], vec![]), (vec![0], vec![]), (vec![1], holding.clone()), (vec![], holding), (vec![3], using)];
    let plan = plan(&staged(stages));
    assert_eq!(plan.steps[0].stages().collect::<Vec<_>>(), [3]);
}

#[test]
fn an_object_cannot_need_a_stage_that_needs_its_own() {
    let crd_too_late = staged(vec![(vec![], vec![widget("w")]), (vec![0], vec![]), (vec![1], vec![crd()])]);
    assert!(refusal(&crd_too_late).ends_with("widgets.a.test of stage s2, which cannot be applied before stage s0"));

    let stages =
        |needs| staged(vec![(vec![], vec![depending_on(config_map("a"), "b")]), (needs, vec![config_map("b")])]);
    assert!(refusal(&stages(vec![0])).contains("configmap/b (default) of stage s1"));
    assert_eq!(names(&plan(&stages(vec![]))), ["b", "a"]);
}

#[test]
fn hooks_go_by_weight_around_the_rest_and_take_what_they_need_along() {
    let manifests = vec![
        hook(config_map("last"), HookTiming::Post, -9),
        config_map("plain"),
        config_map("second-settings"),
        hook(workload("second"), HookTiming::Pre, 10),
        hook(workload("first"), HookTiming::Pre, -2),
        crd(),
    ];
    let plan = plan(&staged(vec![(vec![], manifests)]));
    assert_eq!(names(&plan), ["widgets.a.test", "first", "second-settings", "second", "plain", "last"]);
    let gates: Vec<_> = plan.phases.iter().map(|phase| phase.gate).collect();
    assert_eq!(gates, [PhaseGate::Writes, PhaseGate::Writes, PhaseGate::Writes, PhaseGate::Writes, PhaseGate::Last]);
}

#[test]
fn a_boundary_costs_one_edge_however_many_objects_it_parts() {
    let stage = |stage: usize| {
        let objects = (0..100).map(|index| config_map(&format!("map-{stage}-{index}"))).collect();
        (Vec::from_iter(stage.checked_sub(1)), objects)
    };
    let plan = plan(&staged((0..200).map(stage).collect()));
    assert_eq!(plan.steps.len(), 20_000);
    assert_eq!(plan.steps.iter().map(|step| step.needs.len()).sum::<usize>(), 0);
    assert_eq!(plan.phases.iter().map(|phase| phase.after.len()).sum::<usize>(), 199);
}

#[test]
fn an_upgrades_hooks_go_one_at_a_time_by_name_and_take_no_plain_object_along() {
    let upgrading = |manifest| {
        let mut hook = hook(manifest, HookTiming::Pre, 0);
        hook.hook.get_or_insert_default().due = Some((HookTiming::Pre, HookEvent::Upgrade));
        hook
    };
    let manifests = vec![config_map("b-settings"), upgrading(workload("b")), upgrading(workload("a"))];
    let plan = plan(&staged(vec![(vec![], manifests)]));
    assert_eq!(names(&plan), ["a", "b", "b-settings"]);
    assert_eq!(plan.steps.iter().map(|step| step.phase).collect::<Vec<_>>(), [0, 1, 2]);
}
