use serde_json::json;

use super::*;
use crate::report::Health::{Failed, Progressing, Ready, Unknown};

pub(super) struct Given(pub Option<bool>, pub StatusSchema);

impl RelatedObjects for Given {
    fn has_ready_node(&self) -> Option<bool> {
        self.0
    }

    fn binds_on_first_use(&self, class: &str) -> bool {
        class == "late"
    }

    fn reporting(&self) -> StatusSchema {
        self.1
    }

    fn is_young(&self) -> bool {
        false
    }

    /// The name is the sibling's phase, and its one true condition.
    fn sibling(&self, _: Resource, name: &str) -> RelatedObject {
        match name {
            "absent" => RelatedObject::NotFound,
            "forbidden" => RelatedObject::Unreadable,
            phase => RelatedObject::Found(
                json!({ "status": { "phase": phase, "conditions": [{ "type": phase, "status": "True" }] } }).into(),
            ),
        }
    }
}

fn health_in(given: &Given, kind: &str, spec: Value, status: Value) -> Health {
    let object = json!({ "metadata": { "generation": 2 }, "spec": spec, "status": status });
    assess(&GroupKind::parse(kind), &object, given).health
}

fn health(kind: &str, spec: Value, status: Value) -> Health {
    health_in(&Given(Some(true), StatusSchema::Conditions), kind, spec, status)
}

fn conditions(pairs: &[(&str, &str)]) -> Value {
    json!({ "conditions": pairs.iter().map(|(name, status)| json!({ "type": name, "status": status })).collect::<Vec<_>>() })
}

fn replicas(observed: i64, total: i64, updated: i64, ready: i64) -> Value {
    json!({ "observedGeneration": observed, "replicas": total, "updatedReplicas": updated, "readyReplicas": ready, "availableReplicas": ready })
}

#[test]
fn a_rollout_is_ready_only_when_the_new_pods_have_replaced_the_old() {
    for kind in ["Deployment.apps", "StatefulSet.apps"] {
        let of = |status| health(kind, json!({ "replicas": 2 }), status);
        assert_eq!(of(replicas(2, 2, 2, 2)), Ready);
        assert_eq!(of(replicas(1, 2, 2, 2)), Progressing, "the status is of the old spec");
        assert_eq!(of(replicas(2, 2, 1, 2)), Progressing, "one pod is old");
        assert_eq!(of(replicas(2, 3, 2, 2)), Progressing, "the ready count may include the old pod");
        assert_eq!(health(kind, json!({ "replicas": 0 }), json!({})), Progressing, "no controller has seen it");
    }
}

#[test]
fn a_stateful_set_need_not_update_what_its_strategy_leaves() {
    let of = |strategy, updated| {
        health("StatefulSet.apps", json!({ "replicas": 3, "updateStrategy": strategy }), replicas(2, 3, updated, 3))
    };
    assert_eq!(of(json!({ "rollingUpdate": { "partition": 2 } }), 1), Ready);
    assert_eq!(of(json!({ "rollingUpdate": { "partition": 1 } }), 1), Progressing);
    assert_eq!(of(json!({ "type": "OnDelete" }), 0), Ready);
}

#[test]
fn a_passed_deadline_of_an_older_spec_is_no_failure() {
    let of = |observed| {
        let conditions = json!([{ "type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded" }]);
        health("Deployment.apps", json!({}), json!({ "observedGeneration": observed, "conditions": conditions }))
    };
    assert_eq!([of(2), of(1)], [Failed, Progressing]);
}

#[test]
fn a_daemon_set_without_pods_is_never_ready() {
    let of = |nodes| {
        health_in(&Given(nodes, StatusSchema::Never), "DaemonSet.apps", json!({}), json!({ "observedGeneration": 2 }))
    };
    assert_eq!([of(Some(false)), of(Some(true)), of(None)], [Progressing, Unknown, Unknown]);
}

#[test]
fn a_job_is_ready_when_complete_and_not_when_started_or_suspended() {
    assert_eq!(health("Job.batch", json!({}), json!({ "active": 1, "startTime": "now" })), Progressing);
    assert_eq!(health("Job.batch", json!({ "suspend": true }), conditions(&[("Suspended", "True")])), Failed);
    assert_eq!(health("Job.batch", json!({}), conditions(&[("Complete", "True")])), Ready);
    assert_eq!(health("Job.batch", json!({}), conditions(&[("FailureTarget", "True")])), Failed);
}

#[test]
fn a_claim_blocks_unless_it_waits_for_its_first_consumer() {
    let of =
        |class, phase| health("PersistentVolumeClaim", json!({ "storageClassName": class }), json!({ "phase": phase }));
    assert_eq!(
        [of("late", "Pending"), of("now", "Pending"), of("now", "Bound"), of("late", "Lost")],
        [Ready, Progressing, Ready, Failed]
    );
}

#[test]
fn custom_resources_follow_their_conditions() {
    let of = |pairs| health("Widget.example.com", json!({}), conditions(pairs));
    assert_eq!(of(&[("Ready", "True")]), Ready);
    assert_eq!(of(&[("Ready", "False"), ("Available", "True")]), Progressing);
    assert_eq!(of(&[("Ready", "True"), ("Reconciling", "True")]), Progressing);
    assert_eq!(of(&[("Ready", "False"), ("Stalled", "True")]), Failed);
    assert_eq!(of(&[("Synced", "True")]), Unknown);
    let stale = json!({ "conditions": [{ "type": "Ready", "status": "True", "observedGeneration": 1 }] });
    assert_eq!(health("Widget.example.com", json!({}), stale), Progressing);
}

#[test]
fn a_custom_resource_without_status_is_ready_only_if_it_can_have_none() {
    let of = |reporting| health_in(&Given(None, reporting), "Widget.example.com", json!({}), Value::Null);
    assert_eq!(
        [StatusSchema::Never, StatusSchema::Conditions, StatusSchema::NoConditions].map(of),
        [Ready, Progressing, Unknown]
    );
}

#[test]
fn a_status_of_the_wrong_shape_is_not_ready() {
    for kind in [
        "Deployment.apps",
        "DaemonSet.apps",
        "Pod",
        "Job.batch",
        "APIService.apiregistration.k8s.io",
        "Widget.example.com",
    ] {
        for status in [json!("ready"), json!([1]), json!({ "conditions": { "type": "Ready" } })] {
            assert_eq!(health(kind, json!(7), status), Progressing, "{kind}");
        }
    }
}

#[test]
fn a_paused_deployment_has_failed_only_if_it_needs_a_rollout() {
    let of = |status| health("Deployment.apps", json!({ "replicas": 2, "paused": true }), status);
    assert_eq!(of(replicas(2, 2, 2, 2)), Ready);
    assert_eq!(of(replicas(2, 2, 2, 1)), Progressing, "its pods may yet start");
    assert_eq!(of(replicas(2, 2, 0, 2)), Failed, "its pods are old");
    assert_eq!(of(json!({})), Failed, "it was created paused");
}

#[test]
fn an_autoscaler_that_only_lacks_a_metrics_api_passes_a_wait() {
    let absent = "unable to fetch metrics from resource metrics API: the server could not find the requested resource";
    for (able, reason, message, expected) in [
        ("True", "FailedGetResourceMetric", absent, Unknown),
        ("True", "FailedGetPodsMetric", "no custom metrics API (custom.metrics.k8s.io) registered", Unknown),
        ("True", "FailedGetExternalMetric", "the server is currently unable to handle the request", Unknown),
        ("True", "FailedGetResourceMetric", "missing request for cpu in container app", Progressing),
        ("False", "FailedGetResourceMetric", absent, Progressing),
    ] {
        let active = json!({ "type": "ScalingActive", "status": "False", "reason": reason, "message": message });
        let status = json!({ "conditions": [{ "type": "AbleToScale", "status": able }, active] });
        assert_eq!(health("HorizontalPodAutoscaler.autoscaling", json!({}), status), expected, "{message}");
    }
}
