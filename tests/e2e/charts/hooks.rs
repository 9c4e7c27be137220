//! Hooks: what `against_helm` cannot show, because Helm has no such case or bootapply differs on purpose.

use super::*;

#[test]
fn a_hook_pod_has_finished_only_when_it_has_succeeded() {
    let site = Site::new(&[hook(pod("prepare", "restartPolicy: Never"), "pre-install", ""), tagged("c")]);
    site.create("serviceaccounts", json!({ "metadata": { "name": "default" } }));
    let mut running = Running::start(&mut site.command("apply p"));
    site.start_pod("pods/prepare");
    running.awaits("Running");
    assert!(!site.has("configmaps/c"));
    site.set_status("pods/prepare", json!({ "phase": "Succeeded" }));
    running.finish().exits(0);
}

#[test]
fn a_failed_hook_holds_the_upgrade_back_and_runs_again_whatever_its_policy() {
    let migrate = workload("Job", "migrate", "", "restartPolicy: Never", "envFrom: [{configMapRef: {name: c}}]");
    let site = Site::new(&[hook(migrate, "pre-upgrade", "hook-succeeded"), tagged("c")]);
    let stand_in = site.stand_in();
    site.run("apply p").exits(0);
    stand_in.fail("migrate");
    site.tag(2).run("apply p").fails_at_once();
    assert_eq!(site.data("configmaps/c")["tag"], "1");
    site.run("diff p").exits(1).says("job.batch/migrate");
    assert_eq!(site.history(), ["1 deployed", "2 failed"]);
    stand_in.fail("");
    site.run("apply p").exits(0);
    assert_eq!((stand_in.ran().len(), site.has("jobs/migrate")), (2, false));
    assert_eq!(site.history(), ["1 superseded", "2 deployed"]);
}

#[test]
fn a_failed_hook_in_plain_files_runs_again_and_one_that_succeeded_does_not() {
    for path in ["p", "p/plain.yaml"] {
        let site = Site::new(&[]);
        site.write("p/plain.yaml", &(hook(job("prepare", ""), "pre-install", "hook-succeeded") + &config_map("c", "")));
        site.source("{path: plain.yaml}");
        let stand_in = site.stand_in();
        stand_in.fail("prepare");
        site.run(&format!("apply {path} --wait")).exits(1);
        stand_in.fail("");
        site.run(&format!("apply {path} --wait")).exits(0);
        site.is_settled(path);
        assert_eq!(stand_in.ran(), ["prepare", "prepare"]);
    }
}

#[test]
fn the_last_hook_is_awaited_and_what_it_needs_stays_until_it_has_succeeded() {
    let rights = weighted_hook(role("rights", "get"), "post-install", "hook-succeeded", -1);
    let site =
        Site::new(&[deployment("never-ready", ""), rights, hook(job("check", ""), "post-install", "hook-succeeded")]);
    let run_with_a_hook_that_ends = |succeeds| {
        let before = site.find("jobs/check").map(|job| job["metadata"]["uid"].clone());
        let running = Running::start(&mut site.command("apply p"));
        eventually("a new Job", || {
            site.find("jobs/check").filter(|job| Some(&job["metadata"]["uid"]) != before.as_ref())
        });
        assert!(site.has("roles/rights"));
        assert_eq!(site.chart_outcomes("p"), ["installing"]);
        site.set_status("jobs/check", job_status(succeeds));
        running.finish()
    };
    run_with_a_hook_that_ends(false).exits(1);
    assert_eq!(site.chart_outcomes("p"), ["install_failed"]);
    run_with_a_hook_that_ends(true).exits(0);
    assert!(!site.has("jobs/check") && !site.has("roles/rights"));
    site.is_settled("p");
}

#[test]
fn under_wait_a_post_hook_starts_once_the_chart_is_ready_unless_its_stage_does_not_wait() {
    let templates = [deployment("db", ""), hook(job("seed", ""), "post-install", "")];
    let site = Site::new(&templates);
    let mut running = Running::start(&mut site.command("apply p --wait"));
    running.awaits("waiting for");
    assert!(site.has("deployments/db") && !site.has("jobs/seed"));
    let stand_in = site.stand_in();
    running.finish().exits(0);
    assert_eq!(stand_in.ran(), ["seed"]);

    let site = Site::new(&templates);
    site.stages("{name: demo, wait: false, sources: [{chart: chart}]}");
    let _running = Running::start(&mut site.command("apply p --wait"));
    eventually("the hook", || site.find("jobs/seed"));
}

#[test]
fn a_hook_may_be_a_test_or_a_list_or_have_a_keep_mark_and_a_chart_may_be_only_hooks() {
    let item = "{apiVersion: v1, kind: ConfigMap, metadata: {name: item}}";
    let kept = "annotations: {helm.sh/hook: 'pre-install,pre-upgrade', helm.sh/resource-policy: keep}";
    let site = Site::new(&[
        hook(config_map("smoke", ""), "post-install,test", ""),
        hook(config_map("only-a-test", ""), "test", ""),
        hook(object("v1", "List", "list", &format!("items: [{item}]")), "pre-upgrade", ""),
        job("migrate", "").with(kept),
    ]);
    let stand_in = site.stand_in();
    site.run("apply p").exits(0);
    site.is_settled("p");
    assert_eq!(site.names("configmaps"), ["smoke"]);
    site.tag(2).run("apply p").exits(0);
    assert_eq!((site.names("configmaps"), stand_in.ran().len()), (vec!["item".to_owned(), "smoke".to_owned()], 2));
}

#[test]
fn a_stages_plain_files_keep_their_upgrade_hooks() {
    let site = Site::new(&[]);
    site.write("p/plain.yaml", &(hook(job("migrate", ""), "pre-upgrade", "") + &config_map("c", "")));
    let stand_in = site.stand_in();
    site.source("{path: plain.yaml}").run("apply p").exits(0);
    assert_eq!(stand_in.ran(), ["migrate"]);
}

#[test]
fn one_object_may_be_a_hook_and_a_plain_object() {
    let site =
        Site::new(&[hook(config_map("c", "as: hook"), "pre-install,pre-upgrade", "hook-succeeded"), tagged("c")]);
    for tag in [1, 2] {
        site.tag(tag).run(&format!("apply p --wait {PRUNE}")).exits(0);
        assert_eq!(site.data("configmaps/c"), json!({ "tag": tag.to_string() }));
    }
    site.run("delete p --yes").exits(0);
    assert!(!site.has("configmaps/c"));
}

#[test]
fn what_an_install_hook_made_outlasts_upgrades_and_only_secrets_and_claims_outlast_the_chart() {
    let made = [secret("once", "p: '{{ randAlphaNum 16 }}'"), claim("data", ""), config_map("made", "")];
    let once = made.map(|object| hook(object, "pre-install", "")).concat();
    let site = Site::new(&[format!("{{{{ if .Release.IsInstall }}}}\n{once}{{{{ end }}}}\n"), tagged("c")]);
    site.run(&format!("apply p {PRUNE}")).exits(0);
    let first = site.data("secrets/once");
    for tag in [1, 2, 3] {
        site.tag(tag).run(&format!("apply p {PRUNE}")).exits(0);
        assert_eq!((site.data("secrets/once"), site.has("configmaps/made")), (first.clone(), true));
    }
    site.run("delete p --applyset set --yes").exits(0);
    assert_eq!(
        ["secrets/once", "persistentvolumeclaims/data", "configmaps/made"].map(|short| site.has(short)),
        [true, true, false]
    );
}

#[test]
fn a_hook_deletes_nothing_that_a_guard_keeps() {
    let hooks =
        [claim("data", ""), config_map("theirs", "ours: a")].map(|object| hook(object, "pre-install,pre-upgrade", ""));
    let site = Site::new(&[&hooks[..], &[tagged("c")]].concat());
    site.run("apply p").exits(0);
    let annotations = json!({ "bootapply/made-by": "kubeadm" });
    site.merge("configmaps/theirs", json!({ "metadata": { "annotations": annotations }, "data": { "theirs": "b" } }));
    site.tag(2).run("apply p").exits(0).says("is not deleted");
    assert!(
        site.writes()
            .iter()
            .all(|write| write["verb"] != "delete" || write["objectRef"]["name"] == "bootapply.lock.demo")
    );
    assert_eq!(site.data("configmaps/theirs"), json!({ "ours": "a", "theirs": "b" }));
}

#[test]
fn a_failed_delete_hook_stops_the_deletion_and_a_chart_that_is_gone_runs_none() {
    let site = Site::new(&[hook(job("drain", ""), "pre-delete", ""), tagged("c")]);
    let stand_in = site.stand_in();
    site.run("apply p").exits(0).never_says("drain");
    site.run("delete p --dry-run").exits(0).says("pre-delete hook");
    stand_in.fail("drain");
    site.run("delete p --yes").fails_at_once();
    assert!(site.has("configmaps/c") && site.has(FIRST_REVISION));
    stand_in.fail("");
    for _ in 0..2 {
        site.run("delete p --yes").exits(0);
    }
    assert_eq!((stand_in.ran().len(), site.has("configmaps/c")), (2, false));
}

#[test]
fn an_apply_waits_for_a_deletion_that_is_under_way() {
    let site = Site::new(&[hook(job("sweep", ""), "post-delete", ""), tagged("c")]);
    site.run("apply p").exits(0);
    let deleting = Running::start(&mut site.command("delete p --yes"));
    eventually("the hook", || site.find("jobs/sweep"));
    let mut applying = Running::start(&mut site.command("apply p"));
    applying.awaits("another run is using the release");
    let _stand_in = site.stand_in();
    deleting.finish().exits(0);
    applying.finish().exits(0);
    assert_eq!((site.has("configmaps/c"), site.history()), (true, vec!["1 deployed".to_owned()]));
}

#[test]
fn delete_hooks_run_for_a_prune_and_a_set_but_not_for_a_release_that_is_renamed_or_handed_over() {
    let hooks = [hook(job("drain", ""), "pre-delete", ""), hook(job("sweep", ""), "post-delete", "")];
    let site = Site::new(&[&hooks[..], &[tagged("c")]].concat());
    let stand_in = site.stand_in();
    site.input(&[config_map("other", "")]);
    for words in [&format!("apply in.yaml {PRUNE}"), "delete --applyset set --yes"] {
        site.run(&format!("apply p {PRUNE}")).exits(0);
        site.run(&format!("{words} --dry-run")).exits(0).says("pre-delete hook");
        site.run(words).exits(0);
        assert_eq!(stand_in.ran(), ["drain", "sweep"], "{words}");
        assert!(!site.has("configmaps/c") && !site.has(FIRST_REVISION), "{words}");
    }

    site.run(&format!("apply p {PRUNE}")).exits(0);
    let uid = site.uid("configmaps/c");
    site.source("{chart: chart, release: renamed, values: [values.yaml]}").run(&format!("apply p {PRUNE}")).exits(0);
    assert!(!site.has(FIRST_REVISION));
    site.tag(2).helm("upgrade renamed p/chart -n $NS -f p/values.yaml").exits(0);
    site.run(&format!("apply in.yaml {PRUNE}")).exits(0);
    assert_eq!((site.uid("configmaps/c"), stand_in.ran()), (uid, vec![]));
    site.helm("status renamed -n $NS").exits(0);
}
