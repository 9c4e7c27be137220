use serde_json::{Value, json};

use super::tests::Given;
use super::{Status, StatusSchema, assess};
use crate::id::GroupKind;
use crate::report::Health::{self, Failed, Progressing, Ready, Unknown};

const WIDGET: &str = "Widget.example.com";

fn assessed(kind: &str, spec: &Value, status: &Value) -> Status {
    let object = json!({ "metadata": { "generation": 2 }, "spec": spec, "status": status });
    assess(&GroupKind::parse(kind), &object, &Given(None, StatusSchema::NoConditions))
}

/// From `Ready=True Synced=False`.
fn conditions(text: &str) -> Value {
    let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
    json!({ "conditions": pairs.map(|(name, status)| json!({ "type": name, "status": status })).collect::<Vec<_>>() })
}

#[track_caller]
fn check(kind: &str, cases: &[(Value, Health)]) {
    for (status, expected) in cases {
        assert_eq!(assessed(kind, &json!({}), status).health, *expected, "{kind} {status}");
    }
}

#[test]
fn conditions_count_by_their_polarity_and_the_newest_of_a_type_wins() {
    let cases = [
        ("Ready=True Degraded=False", Ready),
        ("Ready=True Degraded=True", Progressing),
        ("Ready=True Synced=False", Progressing),
        ("Ready=True BackupFailed=True", Ready),
        ("Available=True Progressing=True ScalingDown=True", Ready),
        ("NotReady=True", Progressing),
        ("DiskHealthy=True NetworkHealthy=False", Progressing),
        ("DiskHealthy=True NoErrors=True", Ready),
        ("Ready=False Ready=True", Ready),
        ("Ready=True Ready=False", Progressing),
        ("Purple=True", Unknown),
        ("QuorumReached=False LeaderElected=Unknown", Progressing),
        ("QuorumReached=False Failed=False", Progressing),
        ("Provisioning=False", Progressing),
        ("Failed=False Degraded=False", Unknown),
        ("Reconciling=False Stalled=False", Unknown),
    ];
    check(WIDGET, &cases.map(|(text, health)| (conditions(text), health)));
}

#[test]
fn states_flags_and_replica_counts_are_read() {
    let cases = [
        (json!({ "phase": "Running" }), Ready),
        (json!({ "state": "NOT_READY" }), Progressing),
        (json!({ "phase": "Ready", "health": "red" }), Progressing),
        (json!({ "phase": "Failed", "observedGeneration": 2 }), Progressing),
        (json!({ "phase": "Purple", "observedGeneration": 2 }), Unknown),
        (json!({ "conditions": [], "observedGeneration": 2 }), Progressing),
        (json!({ "observedGeneration": 2 }), Ready),
        (json!({ "server": { "state": "starting" }, "lastBackup": { "state": "done" } }), Progressing),
        (json!({ "replicas": 3, "readyReplicas": 2 }), Progressing),
        (json!({ "replicas": 3, "readyReplicas": 3 }), Ready),
        (json!({ "ready": false }), Progressing),
        (with(conditions("QuorumReached=False"), json!({ "phase": "Running" })), Progressing),
        (with(conditions("Upgrading=False Failed=False"), json!({ "phase": "Running" })), Ready),
    ];
    check(WIDGET, &cases);
    check("DatabaseBackup.example.com", &[(json!({ "phase": "Running" }), Progressing)]);
}

#[test]
fn the_controllers_words_are_shown_when_it_lags_and_when_they_are_not_understood() {
    let said = |name| json!([{ "type": name, "status": "False", "message": "no chart" }]);
    for status in
        [json!({ "observedGeneration": 1, "conditions": said("Ready") }), json!({ "conditions": said("Purple") })]
    {
        assert!(assessed(WIDGET, &json!({}), &status).detail.contains("no chart"), "{status}");
    }
}

#[test]
fn a_suspended_resource_has_failed_unless_it_is_ready() {
    let of =
        |status| assessed("Kustomization.kustomize.toolkit.fluxcd.io", &json!({ "suspend": true }), &status).health;
    assert_eq!([of(json!({ "observedGeneration": -1 })), of(conditions("Ready=True"))], [Failed, Ready]);
}

#[test]
fn an_argo_application_must_be_healthy_and_synced() {
    let state = |health, sync| json!({ "health": { "status": health }, "sync": { "status": sync } });
    let mut broken = state("Healthy", "Synced");
    broken["conditions"] = json!([{ "type": "ComparisonError", "message": "no such repository" }]);
    let cases = [
        (state("Healthy", "Synced"), Ready),
        (state("Healthy", "Unknown"), Progressing),
        (state("Degraded", "Synced"), Progressing),
        (broken, Progressing),
        (Value::Null, Progressing),
    ];
    check("Application.argoproj.io", &cases);
}

#[test]
fn every_listener_of_a_gateway_and_every_parent_of_a_route_counts() {
    let mut gateway = conditions("Accepted=True Programmed=True");
    check("Gateway.gateway.networking.k8s.io", &[(gateway.clone(), Ready), (conditions("Accepted=True"), Progressing)]);
    gateway["listeners"] = json!([conditions("Accepted=True ResolvedRefs=False")]);
    check("Gateway.gateway.networking.k8s.io", &[(gateway, Progressing)]);
    let route = |second| json!({ "parents": [conditions("Accepted=True"), conditions(second)] });
    let cases = [(route("Accepted=True"), Ready), (route("Accepted=False"), Progressing), (json!({}), Progressing)];
    check("HTTPRoute.gateway.networking.k8s.io", &cases);
}

#[test]
fn each_known_operator_is_judged_by_its_own_rule() {
    let ceph = |health| json!({ "phase": "Ready", "ceph": { "health": health } });
    for (kind, status, health) in [
        ("CertificateRequest.cert-manager.io", conditions("Denied=True"), Failed),
        ("Certificate.cert-manager.io", conditions("Issuing=False"), Progressing),
        ("Cluster.cluster.x-k8s.io", json!({ "phase": "Provisioned" }), Progressing),
        ("Machine.cluster.x-k8s.io", json!({ "failureReason": "CreateError" }), Failed),
        ("Provider.pkg.crossplane.io", conditions("Healthy=True"), Progressing),
        ("Provider.pkg.crossplane.io", conditions("Healthy=True Installed=True"), Ready),
        ("ProviderConfig.helm.crossplane.io", Value::Null, Ready),
        ("Subscription.operators.coreos.com", json!({ "state": "AtLatestKnown", "installedCSV": "Succeeded" }), Ready),
        ("Subscription.operators.coreos.com", json!({ "state": "UpgradePending" }), Progressing),
        ("InstallPlan.operators.coreos.com", json!({ "phase": "Failed" }), Failed),
        ("VirtualService.networking.istio.io", Value::Null, Ready),
        ("VirtualService.networking.istio.io", json!({ "validationMessages": [{ "level": "ERROR" }] }), Progressing),
        ("CephCluster.ceph.rook.io", ceph("HEALTH_WARN"), Ready),
        ("CephCluster.ceph.rook.io", ceph("HEALTH_ERR"), Progressing),
        ("Prometheus.monitoring.coreos.com", conditions("Available=Degraded Reconciled=True"), Progressing),
        ("Prometheus.monitoring.coreos.com", conditions("Available=True Reconciled=False"), Progressing),
        ("ServiceMonitor.monitoring.coreos.com", Value::Null, Ready),
    ] {
        check(kind, &[(status, health)]);
    }
    let status = json!({ "observedGeneration": -1 });
    assert_eq!(assessed("HelmRepository.source.toolkit.fluxcd.io", &json!({ "type": "oci" }), &status).health, Ready);
}

fn with(mut status: Value, more: Value) -> Value {
    status.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    status
}

#[test]
fn only_a_listed_state_overrules_a_true_summary() {
    for summary in ["Ready=True", "Available=True"] {
        let beside = |phase| with(conditions(summary), json!({ "phase": phase }));
        let harmless = ["Serving", "Listening", "Scheduled", "ScaledDown", "NonBlocking", "NoError", "New"];
        check(WIDGET, &harmless.map(|phase| (beside(phase), Ready)));
        check(WIDGET, &["Failed", "NOT_READY", "Upgrading", "UpgradeFailed"].map(|phase| (beside(phase), Progressing)));
    }
    check(WIDGET, &[(json!({ "phase": "Serving" }), Ready), (json!({ "phase": "Unpacking" }), Progressing)]);
}

#[test]
fn an_argo_applications_status_counts_only_for_the_spec_that_it_was_compared_to() {
    let health = |spec: &Value, compared: &Value| {
        let status =
            json!({ "health": { "status": "Healthy" }, "sync": { "status": "Synced", "comparedTo": compared } });
        assessed("Application.argoproj.io", spec, &status).health
    };
    let source = json!({ "repoURL": "r", "targetRevision": "v1" });
    let spec = json!({ "source": source, "destination": { "name": "here" } });
    let verbose = with(source.clone(), json!({ "path": "", "directory": { "recurse": false } }));
    let inferred = json!({ "source": verbose, "destination": { "name": "here", "server": "https://here.test" } });
    assert_eq!([health(&spec, &inferred), health(&inferred, &spec)], [Ready, Ready]);
    for edit in [
        json!({ "source": { "repoURL": "r", "targetRevision": "v2" } }),
        json!({ "source": { "repoURL": "r" } }),
        json!({ "source": with(source.clone(), json!({ "helm": { "valuesObject": { "enabled": false } } })) }),
        json!({ "sources": [source] }),
        json!({ "destination": { "name": "here", "namespace": "other" } }),
    ] {
        assert_eq!(health(&with(spec.clone(), edit.clone()), &spec), Progressing, "{edit}");
    }
}

#[test]
fn cluster_api_is_not_ready_during_a_rollout() {
    let counts = |total, updated| json!({ "replicas": total, "readyReplicas": total, "upToDateReplicas": updated });
    for kind in ["MachineDeployment.cluster.x-k8s.io", "KubeadmControlPlane.controlplane.cluster.x-k8s.io"] {
        let of = |said, counts| assessed(kind, &json!({ "replicas": 3 }), &with(conditions(said), counts)).health;
        assert_eq!(of("Available=True RollingOut=False", counts(3, 3)), Ready);
        assert_eq!(of("Available=True RollingOut=True", counts(3, 3)), Progressing);
        assert_eq!([counts(3, 2), counts(4, 3)].map(|counts| of("Available=True", counts)), [Progressing; 2]);
    }
    let cluster = |updated| with(conditions("Available=True"), json!({ "workers": counts(3, updated) }));
    check("Cluster.cluster.x-k8s.io", &[(cluster(3), Ready), (cluster(2), Progressing)]);
    check("Cluster.cluster.x-k8s.io", &[(conditions("Available=True TopologyReconciled=False"), Progressing)]);
}

#[test]
fn olm_is_ready_when_its_newest_install_has_succeeded() {
    let naming = |csv| json!({ "state": "AtLatestKnown", "installedCSV": csv });
    let cases = [("Installing", Progressing), ("Failed", Progressing), ("absent", Progressing), ("forbidden", Ready)];
    check("Subscription.operators.coreos.com", &cases.map(|(csv, health)| (naming(csv), health)));

    for (kind, done) in [("ClusterExtension", "Installed"), ("ClusterCatalog", "Serving")] {
        let status = |is_done, reason| {
            let progressing = json!({ "type": "Progressing", "status": "True", "reason": reason });
            json!({ "conditions": [{ "type": done, "status": is_done }, progressing] })
        };
        let cases = [
            (status("True", "Succeeded"), Ready),
            (status("False", "Succeeded"), Progressing),
            (status("True", "Retrying"), Progressing),
            (status("True", "Blocked"), Failed),
        ];
        check(&format!("{kind}.olm.operatorframework.io"), &cases);
    }
}

#[test]
fn a_kind_that_nothing_reports_on_is_ready_by_existing() {
    let of = |kind, reporting| assess(&GroupKind::parse(kind), &json!({}), &Given(None, reporting)).health;
    for kind in ["Image.caching.internal.knative.dev", "Certificate.networking.internal.knative.dev"] {
        assert_eq!(of(kind, StatusSchema::Conditions), Ready);
        check(kind, &[(conditions("Ready=False"), Progressing)]);
    }
    for kind in ["CephAnything.ceph.rook.io", "Anything.source.toolkit.fluxcd.io"] {
        assert_eq!([of(kind, StatusSchema::Never), of(kind, StatusSchema::MayHaveStatus)], [Ready, Progressing]);
    }
}

#[test]
fn a_k3s_chart_is_ready_when_its_job_has_succeeded() {
    let naming = |job| with(conditions("JobCreated=True Failed=False"), json!({ "jobName": job }));
    let cases = [
        ("Complete", Ready),
        ("Running", Progressing),
        ("absent", Progressing),
        ("", Progressing),
        ("Failed", Failed),
        ("forbidden", Failed),
    ];
    check("HelmChart.helm.cattle.io", &cases.map(|(job, health)| (naming(job), health)));
    check("HelmChart.helm.cattle.io", &[(with(naming("Complete"), conditions("Failed=True")), Progressing)]);
}
