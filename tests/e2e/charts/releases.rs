//! An install, an upgrade and a re-run are told apart by the stored release, which follows its chart.

use super::rendering::looked_up_secret;
use super::*;

const IS_UPGRADE: &str = "upgrade: '{{ .Release.IsUpgrade }}', tag: '{{ .Values.tag }}'";

fn lifecycle() -> [String; 3] {
    [
        hook(job("seed", ""), "pre-install", "hook-succeeded"),
        hook(job("migrate", ""), "pre-upgrade", "hook-succeeded"),
        config_map("c", IS_UPGRADE),
    ]
}

/// A CA in a Secret and in a ConfigMap, a timestamp, and an object with a random name.
fn generated() -> [String; 4] {
    [
        "{{ $ca := randAlphaNum 24 }}\n".to_owned(),
        secret("tls", "ca: '{{ $ca }}'"),
        config_map("bundle", "ca: '{{ $ca }}', at: '{{ now | unixEpoch }}', fixed: a"),
        config_map("random-{{ randAlpha 8 | lower }}", ""),
    ]
}

#[test]
fn changed_input_is_an_upgrade_and_unchanged_input_is_nothing() {
    let site = Site::new(&lifecycle());
    let stand_in = site.stand_in();
    let summary = site.run("apply p -o json").exits(0).events().pop().unwrap();
    assert_eq!((&summary["created"], stand_in.ran()), (&json!(2), vec!["seed".to_owned()]));
    site.is_settled("p");
    assert_eq!(site.data("configmaps/c")["upgrade"], "false");

    site.write("p/values.yaml", "# A comment changes no value.\ntag: 1\n");
    site.is_settled("p");
    site.tag(2).run("diff p").exits(1).says("job.batch/migrate");
    site.run("apply p").exits(0);
    assert_eq!(stand_in.ran(), ["migrate"]);
    site.is_settled("p");
    assert_eq!(site.data("configmaps/c")["upgrade"], "true");

    site.delete("configmaps/c");
    site.run("apply p").exits(0);
    assert!(site.has("configmaps/c") && stand_in.ran().is_empty());
}

#[test]
fn a_variable_in_the_charts_own_text_is_input_too() {
    let site = Site::new(&[&lifecycle()[..], &[config_map("v", "v: '${V}'")]].concat());
    let stand_in = site.stand_in();
    for flags in ["--var V=1", "--var V=1 --var OTHER=1", "--var V=2"] {
        site.run(&format!("apply p {flags}")).exits(0);
    }
    assert_eq!(stand_in.ran(), ["seed", "migrate"]);
}

#[test]
fn an_install_that_was_killed_is_resumed_as_an_install_even_with_new_values() {
    let site = Site::new(&[config_map("c", IS_UPGRADE), hook(job("seed", ""), "post-install", "")]);
    let relay = site.relay(|seen| match seen.is_write() && seen.path.contains("/jobs") {
        true => Action::Answer(503, String::new()),
        false => Action::Pass,
    });
    let running = Running::start(&mut site.command("apply p --wait"));
    eventually("the ConfigMap", || site.find("configmaps/c"));
    drop((running, relay));
    site.edit_kubeconfig(|_| ());
    assert_eq!(site.chart_outcomes("p"), ["installing"]);

    let stand_in = site.stand_in();
    site.tag(2).run("apply p --wait").exits(0);
    assert_eq!(stand_in.ran(), ["seed"]);
    assert_eq!(site.data("configmaps/c"), json!({ "upgrade": "false", "tag": "2" }));
}

#[test]
fn generated_values_stay_and_a_deleted_object_comes_back_as_it_was() {
    let site = Site::new(&generated());
    site.run(&format!("apply p {PRUNE}")).exits(0);
    let first = site.data("configmaps/bundle");
    // The timestamp is to differ.
    std::thread::sleep(Duration::from_secs(1));
    site.run(&format!("diff p {PRUNE}")).exits(0);
    site.merge("configmaps/bundle", json!({ "data": { "fixed": null } }));
    site.run(&format!("apply p {PRUNE}")).exits(0);
    assert_eq!(site.data("configmaps/bundle"), first);

    let tls = site.data("secrets/tls");
    site.delete("secrets/tls");
    site.run(&format!("apply p {PRUNE}")).exits(0);
    assert_eq!([site.data("secrets/tls"), site.data("configmaps/bundle")], [tls, first]);
    site.run(&format!("diff p {PRUNE}")).exits(0);
}

#[test]
fn a_checksum_of_a_looked_up_password_does_not_change_on_the_second_run() {
    let site = Site::new(&[config_map("c", r#"sum: '{{ include "web/templates/db.yaml" . | sha256sum }}'"#)]);
    site.write("p/chart/templates/db.yaml", &looked_up_secret());
    site.run("apply p").exits(0);
    site.is_settled("p");
}

#[test]
fn an_object_that_is_rendered_only_while_it_is_absent_is_not_pruned_by_a_rerun() {
    let once = format!(
        "{{{{ if not (lookup \"v1\" \"Secret\" .Release.Namespace \"once\") }}}}\n{}{{{{ end }}}}\n",
        secret("once", "")
    );
    let site = Site::new(&[once, tagged("c")]);
    for _ in 0..2 {
        site.run(&format!("apply p {PRUNE}")).exits(0);
        assert!(site.has("secrets/once"));
    }
}

#[test]
fn a_lookup_keeps_no_dropped_object_of_another_kind() {
    let unless_found = r#"{{ if not (lookup "v1" "ServiceAccount" .Release.Namespace "x") }}"#;
    let site = Site::new(&[format!("{unless_found}\n{}{{{{ end }}}}\n", service("x", "")), tagged("c")]);
    site.run(&format!("apply p {PRUNE}")).exits(0);
    site.create("serviceaccounts", json!({ "metadata": { "name": "x" } }));
    site.run(&format!("apply p {PRUNE}")).exits(0).says("service/x pruned");
}

#[test]
fn a_chart_whose_release_was_deleted_counts_as_installed_if_its_objects_are_ours() {
    let site = Site::new(&[&lifecycle()[..], &generated()[..3]].concat());
    let stand_in = site.stand_in();
    site.run("apply p").exits(0);
    let (first, _) = (site.data("secrets/tls"), stand_in.ran());
    site.delete(FIRST_REVISION);
    site.run("diff p").exits(0);
    site.run("apply p").exits(0);
    assert_eq!((site.data("secrets/tls"), stand_in.ran()), (first, vec![]));

    site.delete(FIRST_REVISION);
    site.tag(2).run("apply p").exits(0);
    assert_eq!(stand_in.ran(), ["migrate"]);
}

#[test]
fn an_account_that_cannot_read_or_store_the_release_writes_nothing_of_the_chart() {
    let site = Site::new(&lifecycle());
    site.grant(&["*"], &["configmaps", "jobs"]);
    site.run("apply p --as $NS").exits(1).says("cannot be read").says("bootapply rbac");
    let site = Site::new(&lifecycle());
    site.grant(&["get", "list"], &["configmaps", "jobs", "secrets"]);
    site.run("diff p --read-only --as $NS").exits(1).says("configmap/c");
    site.run("apply p --as $NS").exits(1).says("bootapply rbac");
    assert!(
        site.writes()
            .iter()
            .all(|write| !["configmaps", "jobs"].map(Value::from).contains(&write["objectRef"]["resource"]))
    );
}

#[test]
fn of_several_runs_at_once_one_installs_and_the_others_wait() {
    let site = Site::new(&[&lifecycle()[..], &generated()[..3]].concat());
    let first = Running::start(&mut site.command("apply p"));
    eventually("the hook", || site.find("jobs/seed"));
    let mut others = [(); 2].map(|()| Running::start(&mut site.command("apply p")));
    others.iter_mut().for_each(|other| _ = other.awaits("another run is using the release"));
    let stand_in = site.stand_in();
    first.finish().exits(0);
    let tls = site.data("secrets/tls");
    others.into_iter().for_each(|other| _ = other.finish().exits(0));
    assert_eq!(
        (site.data("secrets/tls"), stand_in.ran(), site.history()),
        (tls, vec!["seed".into()], vec!["1 deployed".into()])
    );
    assert!(!site.has("secrets/bootapply.lock.demo"));
}

#[test]
fn a_hook_and_the_objects_get_one_password_after_a_failed_upgrade() {
    let templates = [
        "{{ $p := randAlphaNum 16 }}\n".to_owned(),
        hook(secret("db", "p: '{{ $p }}'"), "pre-install,pre-upgrade", ""),
        weighted_hook(job("migrate", ""), "pre-upgrade", "", 1),
        config_map("c", "p: '{{ $p }}'"),
    ];
    let site = Site::new(&templates);
    let stand_in = site.stand_in();
    site.run("apply p").exits(0);
    stand_in.fail("migrate");
    site.tag(2).run("apply p").exits(1);
    let password = site.password("db");
    stand_in.fail("");
    site.tag(3).run("apply p").exits(0);
    assert_eq!([&site.data("configmaps/c")["p"], &site.password("db").into()], [&password; 2]);
}

#[test]
fn revisions_count_an_override_is_an_upgrade_and_ten_are_kept() {
    let site = Site::new(&[config_map("c", "revision: '{{ .Release.Revision }}'"), deployment("web", "")]);
    for tag in 1..=10 {
        site.tag(tag).run("apply p").exits(0);
    }
    let image = site.get("deployments/web")["spec"]["template"]["spec"]["containers"][0]["image"].clone();
    let name = image.as_str().unwrap().split(':').next().unwrap();
    site.run(&format!("apply p --image {name}=example.com/new:2")).exits(0);
    let history = site.history();
    assert_eq!((history.len(), &*history[0], &*history[9]), (10, "2 superseded", "11 deployed"));
    assert_eq!(site.data("configmaps/c")["revision"], "11");
    site.helm("get manifest demo -n $NS").exits(0).says("example.com/new:2");
}

#[test]
fn create_only_upgrades_nothing_and_a_later_run_does() {
    let site = Site::new(&lifecycle());
    let stand_in = site.stand_in();
    site.run("apply p").exits(0);
    site.delete("configmaps/c");
    site.tag(2).run("apply p --create-only").exits(0);
    assert_eq!((&site.data("configmaps/c")["tag"], stand_in.ran()), (&json!("1"), vec!["seed".to_owned()]));
    site.run("apply p").exits(0);
    assert_eq!(stand_in.ran(), ["migrate"]);
}

#[test]
fn a_chart_may_render_nothing_or_one_object_twice() {
    let site = Site::new(&[config_map("c", "copy: first"), config_map("c", "copy: last")]);
    site.run(&format!("apply p {PRUNE}")).exits(0).says("is left out for the one at");
    assert_eq!(site.data("configmaps/c")["copy"], "last");
    site.templates(&[]).run(&format!("apply p {PRUNE}")).exits(0);
    assert_eq!((site.has("configmaps/c"), site.history().len()), (false, 2));
}

#[test]
fn a_release_that_is_too_large_for_a_secret_fails_before_its_first_write() {
    let large = |name| config_map(name, "text: '{{ randBytes 600000 }}'");
    let site = Site::new(&[large("a"), large("b")]);
    site.run("apply p").exits(2).says("too large");
    assert!(site.names("configmaps").is_empty() && site.names("secrets").is_empty());
}

#[test]
fn a_frozen_copy_never_takes_the_namespace_of_the_machine_that_renders_it() {
    let site = Site::new(&[config_map("c", "namespace: '{{ .Release.Namespace }}'")]);
    run(site.command("render p --output-dir copy").env("HELM_NAMESPACE", "laptop")).exits(2).says("pass -n");
    site.templates(&[tagged("c")]);
    run(site.command("render p --output-dir copy").env("HELM_NAMESPACE", "laptop")).exits(0);
    site.run("apply copy").exits(0);
    assert!(site.has("configmaps/c") && site.has(FIRST_REVISION));
}

#[test]
fn the_account_that_rbac_makes_installs_upgrades_looks_up_and_prunes() {
    let copy = r#"count: '{{ len (lookup "v1" "Service" .Release.Namespace "") }}'"#;
    let site = Site::new(
        &[&lifecycle()[..], &[config_map("copy", copy), hook(config_map("h", ""), "pre-upgrade", "")]].concat(),
    );
    let stand_in = site.stand_in();
    site.shell(&format!("$0 rbac p --service-account $NS/installer {PRUNE} | $0 apply -"))
        .exits(0)
        .says("every Secret");
    for tag in 1..4 {
        let words = format!("apply p {PRUNE} --as system:serviceaccount:$NS:installer");
        site.tag(tag).run(&words).exits(0).never_says("warning");
    }
    assert_eq!(stand_in.ran(), ["seed", "migrate", "migrate"]);
}

#[test]
fn the_release_goes_when_its_chart_is_pruned_or_deleted_and_stays_when_it_is_released() {
    let site = Site::new(&[tagged("c")]);
    site.write("other.yaml", &config_map("other", ""));
    for (words, objects_stay) in [
        ("delete p --yes", false),
        ("delete --applyset set --yes", false),
        ("apply other.yaml --applyset set --prune", false),
        ("release p", true),
        ("release --applyset set", true),
    ] {
        site.run(&format!("apply p {PRUNE}")).exits(0);
        site.run(&format!("{words} --dry-run")).exits(0);
        assert!(site.has(FIRST_REVISION), "{words}");
        site.run(words).exits(0).never_says("sh.helm.release");
        assert_eq!([site.has(FIRST_REVISION), site.has("configmaps/c")], [objects_stay; 2], "{words}");
    }
}

#[test]
fn a_chart_is_installed_anew_after_a_deletion_that_kept_some_of_it() {
    let kept = [secret("kept", "").annotated("helm.sh/resource-policy", "keep")];
    let site = Site::new(&[&lifecycle()[..], &kept].concat());
    let stand_in = site.stand_in();
    for words in ["apply p", "delete p --yes", "apply p"] {
        site.run(words).exits(0);
    }
    assert_eq!(stand_in.ran(), ["seed", "seed"]);
}

#[test]
fn a_set_that_a_chart_has_left_does_not_prune_its_release_from_another() {
    let site = Site::new(&[tagged("c")]);
    site.input(&[config_map("other", "")]);
    for words in
        ["apply p --applyset set", "release p", "apply p --applyset next", "apply in.yaml --applyset set --prune"]
    {
        site.run(words).exits(0);
    }
    assert_eq!(site.chart_outcomes("--applyset next"), ["installed"]);
}

#[test]
fn the_release_waits_for_a_namespace_that_another_stage_creates() {
    let role = object(RBAC, "ClusterRole", "$NS", "");
    let site = Site::new(&[role, tagged("c")]);
    site.write("p/first.yaml", &config_map("first", ""));
    let stage = |name, source| {
        format!("{{name: {name}, needs: [], namespace: $NS-new, createNamespace: true, sources: [{source}]}}")
    };
    site.stages(&format!("{}, {}", stage("first", "{path: first.yaml}"), stage("demo", "{chart: chart}")));
    site.run("apply p").exits(0).never_says("warning");
    assert_eq!(site.chart_outcomes("p"), ["installed"]);
}

#[test]
fn the_release_has_the_owner_of_its_charts_objects() {
    let site = Site::new(&[tagged("c")]);
    site.apply(&[config_map("owner", "")], "").exits(0);
    site.run("apply p --owner configmap/owner").exits(0);
    for short in [FIRST_REVISION, "configmaps/c"] {
        assert_eq!(site.get(short)["metadata"]["ownerReferences"][0]["uid"], site.uid("configmaps/owner"));
    }
    site.run("release p").exits(0);
    assert_eq!(site.get(FIRST_REVISION)["metadata"]["ownerReferences"], Value::Null);
}

#[test]
fn the_status_of_a_set_gives_each_charts_version_time_and_outcome() {
    let site = Site::new(&[tagged("c"), hook(job("migrate", ""), "pre-upgrade", "hook-failed")]);
    let stand_in = site.stand_in();
    site.run("apply p --applyset set").exits(0);
    site.run("status --applyset set")
        .exits(0)
        .says(&site.expand("chart web 1.2.3, release demo ($NS): installed at 20"));
    stand_in.fail("migrate");
    site.tag(2).run("apply p --applyset set").exits(1);
    let events = site.run("status --applyset set -o json").exits(1).events();
    let chart = events.iter().find(|event| event["event"] == "chart").unwrap();
    assert_eq!((&chart["version"], &chart["outcome"]), (&json!("1.2.3"), &json!("upgrade_failed")));
    chart["time"].as_str().unwrap().parse::<k8s_openapi::jiff::Timestamp>().unwrap();
}

#[test]
fn a_frozen_copy_installs_upgrades_and_keeps_values_as_its_original_does() {
    let cleanup = hook(job("cleanup", ""), "pre-delete", "");
    let site = Site::new(&[&lifecycle()[..], &[looked_up_secret(), cleanup]].concat());
    let stand_in = site.stand_in();
    for (tag, name) in [(1, "one"), (1, "one-again"), (2, "two")] {
        site.tag(tag).run(&format!("render p --output-dir {name} -n $NS")).exits(0).says("Secret/db /data/p");
    }
    let without_helm = |words: &str| run(site.command(words).env("PATH", ""));
    without_helm("apply one").exits(0);
    let password = site.data("secrets/db");
    site.tag(1).run("diff p").exits(0);
    site.is_settled("one-again");
    without_helm("apply two").exits(0);
    assert_eq!(site.history(), ["1 superseded", "2 deployed"]);
    assert_eq!((site.data("secrets/db"), &site.data("configmaps/c")["upgrade"]), (password, &json!("true")));
    without_helm("delete two --yes").exits(0);
    assert_eq!(stand_in.ran(), ["seed", "migrate", "cleanup"]);
}

/// The library finds Helm on the process's own PATH, so this test runs itself again with the right one.
#[test]
fn the_library_renders_a_loaded_chart_for_each_cluster_and_run() {
    const IN_CHILD: &str = "TEST_SITE";
    let Some(directory) = std::env::var_os(IN_CHILD).map(std::path::PathBuf::from) else {
        let site = Site::new(&[looked_up_secret(), config_map("c", "v: '{{ .Capabilities.KubeVersion.Version }}'")]);
        let mut child = with_helm(site.program(std::env::current_exe().unwrap(), "--exact"));
        run(child.arg(std::thread::current().name().unwrap()).env(IN_CHILD, site.file(""))).exits(0).says("1 passed");
        return assert_eq!(site.data("configmaps/c")["v"], site.get("/version")["gitVersion"]);
    };
    let input = bootapply::load(&[directory.join("p")], &bootapply::LoadOptions::default()).unwrap();
    assert_eq!(input.manifests().len(), 2);
    let mut options = bootapply::ApplyOptions::default();
    options.applyset = Some(bootapply::ApplySetOptions::new("set"));
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let run = bootapply::Run::new(bootapply::Deadlines::default(), drop);
        let cluster = bootapply::Cluster::new(&bootapply::ConnectOptions::default(), &run).unwrap();
        for outcome in [bootapply::Outcome::Created, bootapply::Outcome::Unchanged] {
            assert_eq!(bootapply::apply(&cluster, &input, &options).await.unwrap().count(outcome), 2);
        }
        let charts = bootapply::applyset_status(&cluster, "set", &Default::default()).await.unwrap().charts;
        assert_eq!((&*charts[0].version, charts[0].outcome), ("1.2.3", bootapply::ChartOutcome::Installed));
    });
}

#[test]
fn an_interrupted_run_says_so_and_gives_its_locks_back() {
    let site = Site::new(&[hook(job("migrate", ""), "pre-install", ""), tagged("c")]);
    site.write("p/later.yaml", &config_map("later", ""));
    site.stages(
        "{name: demo, sources: [{chart: chart, values: [values.yaml]}]}, {name: later, sources: [{path: later.yaml}]}",
    );
    let mut running = Running::start(&mut site.command(&format!("apply p {PRUNE}")));
    running.awaits("waiting for job.batch/migrate");
    run(&mut site.program("kill", &format!("-INT {}", running.id()))).exits(0);
    running.finish().exits(130).says("demo   interrupted").says("(1 object): interrupted").never_says("failed after");
    assert!(!site.has("secrets/bootapply.lock.demo"));
    assert!(!site.get("configmaps/set")["metadata"]["annotations"].to_string().contains("bootapply/holder"));
    site.run("status").exits(0).says("unfinished");
}

#[test]
fn a_deleted_secret_comes_back_although_its_chart_refuses_to_render_without_it() {
    let refusal = r#"{{ if and .Release.IsUpgrade (not (lookup "v1" "Secret" .Release.Namespace "db")) }}{{ fail "no password" }}{{ end }}"#;
    let site = Site::new(&[looked_up_secret(), tagged("c"), refusal.to_owned()]);
    site.run("apply p").exits(0);
    site.tag(2).run("apply p").exits(0);
    let password = site.password("db");
    site.delete("secrets/db");
    run(site.command("apply p").env("PATH", "")).exits(0);
    assert_eq!((site.password("db"), site.history().len()), (password, 2));
    site.is_settled("p");
}
