//! Fields that cannot change, and `bootapply/recreate`.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

fn migration(image: &str) -> String {
    workload("Job", "migrate", "", "restartPolicy: Never", "env: [{name: A, value: env-marker}]")
        .replace("app:1", image)
}

#[test]
fn an_immutable_field_is_named_briefly_and_recreated_only_on_request() {
    let case = Case::controlled();
    case.apply(&[migration("app:1")], "").exits(0);
    let (first, old_pod) = (case.uid("jobs/migrate"), case.pending_pods("migrate", 1).remove(0));
    case.apply(&[migration("app:2")], "")
        .fails_at_once()
        .says("spec.template: field is immutable\n")
        .says("bootapply/recreate")
        .never_says("env-marker");

    let recreated = migration("app:2").annotated("bootapply/recreate", "true");
    case.apply(std::slice::from_ref(&recreated), "--dry-run").exits(0).says("would be configured, recreated");
    for mistake in ["restartPolicy: Sometimes", "restartPolicy: Never, typo: 1"] {
        case.apply(&[recreated.replace("restartPolicy: Never", mistake)], "").fails_at_once();
    }
    assert_eq!(case.uid("jobs/migrate"), first);

    case.apply(&[recreated], "").exits(0).says("configured, recreated").says("also deletes what it owns: pod/migrate-");
    let second = case.uid("jobs/migrate");
    assert_ne!(second, first);
    case.run("apply in.yaml -o json").exits(0).counts("1 unchanged");
    assert_eq!(case.uid("jobs/migrate"), second);
    eventually("the old pod to go", || (!case.has(&old_pod)).then_some(()));
}

#[test]
fn what_holds_data_is_never_recreated() {
    let case = Case::shared();
    let input = |class: &str, scope| {
        [claim("data", &format!("storageClassName: {class}")), crd(FREE_FORM).replace("Namespaced", scope)]
    };
    case.apply(&input("a", "Namespaced"), "").exits(0);
    case.apply(&input("b", "Cluster").map(|document| document.annotated("bootapply/recreate", "true")), "-o json")
        .fails_at_once()
        .says("never recreated")
        .counts("2 failed");
    assert!(case.has("persistentvolumeclaims/data") && case.has("customresourcedefinitions/widgets.$NS.example.com"));
}

fn recreating(document: String) -> String {
    document.annotated("bootapply/recreate", "true")
}

#[test]
fn a_service_is_not_deleted_for_an_address_that_it_would_not_get() {
    let case = Case::fresh();
    let dns = |address: &str, port: u16| {
        recreating(
            service("dns", &format!("type: NodePort, clusterIP: {address}"))
                .replace("port: 80", &format!("port: 80, nodePort: {port}")),
        )
    };
    let own = eventually("the server's own Service", || case.find("services/kubernetes"));
    let prefix = own["spec"]["clusterIP"].as_str().unwrap().trim_end_matches('1');
    let address = |last: u8| format!("{prefix}{last}");
    case.apply(&[dns(&address(10), 30010), dns(&address(20), 30020).replace("name: dns", "name: other")], "").exits(0);
    let uid = case.uid("services/dns");
    for flags in ["--dry-run", ""] {
        case.apply(&[dns(&address(20), 30010)], flags).fails_at_once();
        case.apply(&[dns(&address(11), 30020)], flags).fails_at_once();
    }
    case.apply(&[dns(&address(11), 20000)], "").fails_at_once().says("range");
    case.apply(&[dns("192.0.2.1", 30010)], "").fails_at_once().says("range");
    assert_eq!(case.uid("services/dns"), uid);
    case.apply(&[dns(&address(11), 30010)], "").exits(0).says("configured, recreated");

    let renamed = dns(&address(11), 30011).replace("name: dns", "name: renamed");
    case.apply(&[renamed], "").fails_at_once().says("another Service holds it").never_says("correct the manifest");
}

#[test]
fn a_creation_that_fails_after_the_deletion_says_first_that_the_object_is_gone() {
    let case = Case::shared();
    case.apply(&[recreating(migration("app:1"))], "").exits(0);
    let deletions = AtomicUsize::new(0);
    let _relay = case.relay(move |seen| match seen.method.as_str() {
        "PATCH" if deletions.load(Ordering::Relaxed) > 0 => Action::Answer(400, "no".to_owned()),
        method => {
            deletions.fetch_add(usize::from(method == "DELETE"), Ordering::Relaxed);
            Action::Pass
        }
    });
    case.apply(&[recreating(migration("app:2"))], "").exits(1).says("): it is gone: it was deleted to be recreated");
}

#[test]
fn strict_mode_finishes_a_recreation_that_it_has_begun() {
    let case = Case::shared();
    case.apply(&[recreating(migration("app:1"))], "").exits(0);
    case.merge("jobs/migrate", json!({ "metadata": { "finalizers": ["example.com/hold"] } }));
    let (api, job_path) = (case.api().clone(), case.path("jobs/migrate"));
    // The other object fails only once the old Job is on its way out.
    let _relay = case.relay(move |seen| {
        if seen.is_write() && seen.path.contains("deployments") {
            eventually("the deletion", || api.get(&job_path)["metadata"].get("deletionTimestamp").map(drop));
        }
        Action::Pass
    });
    let mut running = case
        .input(&[recreating(migration("app:2")), deployment("typo", "replica: 1")])
        .spawn("apply in.yaml --strict --missing-timeout 0");
    running.awaits("deployment.apps/typo failed");
    case.merge("jobs/migrate", json!({ "metadata": { "finalizers": null } }));
    running.finish().exits(1).says("configured, recreated");
    assert_eq!(case.get("jobs/migrate")["spec"]["template"]["spec"]["containers"][0]["image"], "app:2");
}

#[test]
fn what_a_webhook_rewrote_at_creation_is_no_change() {
    let case = Case::shared();
    let probe = case.input(&[job("probe", "")]).run("render in.yaml -o json").items().remove(0);
    let _webhook = Webhook::mutating(&case, "jobs", &probe, |job| {
        let image = job["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap();
        let mirror = if image.starts_with("fickle") { fastrand::u32(..).to_string() } else { "mirror".to_owned() };
        json!([{ "op": "replace", "path": "/spec/template/spec/containers/0/image", "value": format!("{mirror}/{image}") }])
    });
    let jobs = |tag: &str, label: &str| {
        let job = |name: &str| job(name, "").replace("app:1", &format!("{name}:{tag}"));
        [job("plain").with(label), recreating(job("steady").with(label)), recreating(job("fickle"))]
    };
    let uids = || ["jobs/plain", "jobs/steady", "jobs/fickle"].map(|short| case.uid(short));
    case.apply(&jobs("1", "labels: {a: b}"), "").exits(0);
    let first = uids();
    case.run("diff in.yaml").exits(0);
    case.run("apply in.yaml -o json").exits(0).counts("3 unchanged");
    case.apply(&jobs("1", "labels: {a: c}"), "-o json").exits(0).counts("2 configured").never_says("recreated");
    assert_eq!(uids(), first);
    case.apply(&jobs("2", "labels: {a: c}")[1..], "").exits(0);
    assert!(uids()[1] != first[1] && uids()[2] != first[2]);
}

#[test]
fn a_transition_rule_is_an_immutable_field_and_a_typo_is_not() {
    let case = Case::shared();
    let rules = "x-kubernetes-validations: [{rule: 'self >= oldSelf', message: only upwards}]";
    let schema =
        format!("properties: {{spec: {{type: object, properties: {{size: {{type: integer, minimum: 1, {rules}}}}}}}}}");
    case.apply(&[crd(&schema), widget("w", "size: 5")], "").exits(0);
    let uid = case.uid("widgets/w");
    case.apply(&[widget("w", "size: 3")], "").fails_at_once().says("only upwards").says("bootapply/recreate");
    for typo in ["size: 0", "szie: 3", "size: three"] {
        case.apply(&[recreating(widget("w", typo))], "").fails_at_once();
    }
    assert_eq!(case.uid("widgets/w"), uid);
    case.apply(&[recreating(widget("w", "size: 3"))], "").exits(0).says("configured, recreated");
}

#[test]
fn what_another_tool_made_is_not_recreated() {
    let case = Case::shared();
    case.input(&[migration("app:1")]).kubectl("create --field-manager kubeadm -f in.yaml").exits(0);
    let uid = case.uid("jobs/migrate");
    case.apply(&[recreating(migration("app:2"))], "--force-conflicts").fails_at_once().says("kubeadm");
    assert_eq!(case.uid("jobs/migrate"), uid);
}

#[test]
fn a_service_that_would_stay_headless_is_an_immutable_change() {
    let case = Case::shared();
    case.apply(&[service("web", "clusterIP: None")], "").exits(0);
    case.apply(&[service("web", "")], "").fails_at_once().says("stay headless");
    case.apply(&[recreating(service("web", ""))], "").exits(0).says("recreated");
    assert_ne!(case.get("services/web")["spec"]["clusterIP"], "None");
}

#[test]
fn a_secret_with_someone_elses_keys_is_not_recreated() {
    let case = Case::shared();
    case.kubectl("create secret generic db --from-literal password=hunter2").exits(0);
    case.apply(&[recreating(object("v1", "Secret", "db", "type: example.com/db"))], "")
        .fails_at_once()
        .says("made by kubectl-create");
    assert!(case.get("secrets/db")["data"]["password"].is_string());
}

#[test]
fn a_keep_mark_that_comes_during_the_checks_stops_the_recreation() {
    let case = Case::shared();
    case.apply(&[recreating(migration("app:1"))], "").exits(0);
    let (uid, api, path) = (case.uid("jobs/migrate"), case.api().clone(), case.path("jobs/migrate"));
    let _relay = case.relay(move |seen| {
        if seen.method == "POST" {
            api.merge(&path, &json!({ "metadata": { "annotations": { "helm.sh/resource-policy": "keep" } } }));
        }
        Action::Pass
    });
    case.apply(&[recreating(migration("app:2"))], "").fails_at_once().says("it is marked");
    assert_eq!(case.uid("jobs/migrate"), uid);
}

#[test]
fn a_key_that_someone_added_stops_a_recreation_and_a_key_that_we_dropped_does_not() {
    let case = Case::shared();
    let retyped = recreating(secret("db", "user: u")) + "type: example.com/db\n";
    let frozen = |data: &str| recreating(config_map("settings", data)) + "immutable: true\n";
    case.apply(&[recreating(secret("db", "user: u, old: o")), recreating(config_map("settings", "a: '1'"))], "")
        .exits(0);
    case.merge("secrets/db", json!({ "stringData": { "password": "hunter2" } }));
    case.merge("configmaps/settings", json!({ "binaryData": { "blob": "AA==" } }));
    case.apply(&[frozen("a: '1'")], "").exits(0);

    case.input(&[retyped.clone(), frozen("a: '2'")]).run("diff in.yaml").exits(4).says(".data.password");
    case.run("apply in.yaml")
        .fails_at_once()
        .says("lose .data.password,")
        .says(".binaryData.blob")
        .never_says("hunter2");
    assert!(case.get("secrets/db")["data"]["password"].is_string());
    case.merge("secrets/db", json!({ "data": { "password": null } }));
    case.apply(&[retyped], "").exits(0).says("configured, recreated");
}

#[test]
fn what_was_left_to_others_survives_a_recreation_and_stays_theirs() {
    let case = Case::controlled();
    let web = |app: &str| recreating(deployment("web", "").replace("app: web", &format!("app: {app}")));
    case.apply(&[web("old")], "").exits(0);
    case.kubectl("scale deployment/web --replicas 5").exits(0);
    case.kubectl("set image deployment/web app=app:fixed").exits(0);
    case.kubectl("set env deployment/web DEBUG=1").exits(0);

    let diff = case.input(&[web("new")]).run("diff in.yaml --on-conflict yield").exits(1).stdout;
    let changed: Vec<_> = diff.lines().filter(|line| line.starts_with("- ") || line.starts_with("+ ")).collect();
    assert!(changed.iter().any(|line| line.contains("DEBUG")), "{diff}");
    assert!(!changed.iter().any(|line| line.contains("replicas") || line.contains("app:1")), "{diff}");

    case.run("apply in.yaml --on-conflict yield").exits(0).says("recreated").says("recreating it drops").says(".env");
    case.run("apply in.yaml --on-conflict yield -o json").exits(0).counts("1 unchanged");
    let spec = &case.get("deployments/web")["spec"];
    assert_eq!((&spec["replicas"], &spec["selector"]["matchLabels"]["app"]), (&json!(5), &json!("new")));
    assert_eq!(spec["template"]["spec"]["containers"][0]["image"], "app:fixed");
}

#[test]
fn a_recreation_lists_no_kind_that_its_object_cannot_own() {
    let case = Case::shared();
    case.apply(&[recreating(role_binding("a", "first"))], "").exits(0);
    let relay = case.relay(|_| Action::Pass);
    case.apply(&[recreating(role_binding("a", "second"))], "").exits(0).says("recreated");
    assert!(!relay.seen().iter().any(|seen| seen.path.contains("limit=")));
}

#[test]
fn an_immutable_spec_is_reported_with_the_field_that_differs() {
    let case = Case::shared();
    let set = |label: &str, replicas: u8| {
        let spec = "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}";
        let claims =
            format!("volumeClaimTemplates: [{{metadata: {{name: d, labels: {{chart: {label}}}}}, spec: {spec}}}]");
        workload("StatefulSet", "db", &format!("replicas: {replicas}, {claims}"), "", "")
    };
    case.apply(&[set("one", 1), claim("data", "storageClassName: a")], "").exits(0);
    case.apply(&[set("two", 2), claim("data", "storageClassName: b")], "")
        .fails_at_once()
        .says("the manifest changes .spec.volumeClaimTemplates[0].metadata.labels.chart\n")
        .says("the manifest changes .spec.storageClassName\n");
}
