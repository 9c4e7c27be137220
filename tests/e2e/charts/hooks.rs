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
    site.run("diff p").exits(1).says("runs again");
    stand_in.fail("");
    site.run("apply p").exits(0);
    assert_eq!((stand_in.ran().len(), site.has("jobs/migrate")), (2, false));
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
fn the_last_hook_is_awaited_only_on_request_and_a_later_run_sees_to_its_end() {
    let rights = weighted_hook(role("rights", "get"), "post-install", "hook-succeeded", -1);
    let site =
        Site::new(&[deployment("never-ready", ""), rights, hook(job("check", ""), "post-install", "hook-succeeded")]);
    site.run("apply p").exits(0);
    let first = site.uid("jobs/check");
    site.is_settled("p");
    assert_eq!(site.chart_outcomes("p"), ["installing"]);

    site.set_status("jobs/check", job_status(false));
    assert_eq!(site.chart_outcomes("p"), ["install_failed"]);
    site.run("apply p").exits(0);
    assert_ne!(site.uid("jobs/check"), first);

    let mut running = Running::start(&mut site.command("apply p --wait"));
    running.awaits("job.batch/check");
    assert!(site.has("roles/rights"));
    let stand_in = site.stand_in();
    running.finish().exits(0);
    assert_eq!((stand_in.ran().len(), site.has("jobs/check"), site.has("roles/rights")), (1, false, false));
    site.is_settled("p");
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
fn what_an_install_hook_made_outlasts_upgrades_and_goes_with_the_chart() {
    let once = hook(secret("once", "p: '{{ randAlphaNum 16 }}'"), "pre-install", "");
    let site = Site::new(&[format!("{{{{ if .Release.IsInstall }}}}\n{once}{{{{ end }}}}\n"), tagged("c")]);
    site.run(&format!("apply p {PRUNE}")).exits(0);
    let first = site.data("secrets/once");
    for tag in [1, 2, 3] {
        site.tag(tag).run(&format!("apply p {PRUNE}")).exits(0);
        assert_eq!(site.data("secrets/once"), first);
    }
    site.run("delete p --yes").exits(0);
    assert!(!site.has("secrets/once"));
}

#[test]
fn a_hook_deletes_nothing_that_a_guard_keeps() {
    let hooks =
        [claim("data", ""), config_map("theirs", "ours: a")].map(|object| hook(object, "pre-install,pre-upgrade", ""));
    let site = Site::new(&[&hooks[..], &[tagged("c")]].concat());
    site.create("configmaps", json!({ "metadata": { "name": "theirs" }, "data": { "theirs": "b" } }));
    site.run("apply p").exits(0);
    site.tag(2).run("apply p").exits(0).says("is not deleted");
    assert!(site.writes().iter().all(|write| write["verb"] != "delete"));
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
    assert!(site.has("configmaps/c") && site.has(RECORD));
    stand_in.fail("");
    for _ in 0..2 {
        site.run("delete p --yes").exits(0);
    }
    assert_eq!((stand_in.ran().len(), site.has("configmaps/c")), (2, false));
}

#[test]
fn prune_warns_that_a_leaving_charts_delete_hooks_do_not_run() {
    let site = Site::new(&[hook(job("drain", ""), "pre-delete", ""), tagged("c")]);
    site.run(&format!("apply p {PRUNE}")).exits(0);
    site.input(&[config_map("other", "")]);
    site.run(&format!("diff in.yaml {PRUNE}")).exits(1).says("has delete hooks");
    site.run(&format!("apply in.yaml {PRUNE}")).exits(0).says("has delete hooks");
    assert!(!site.has("configmaps/c") && !site.has("jobs/drain"));
    site.run(&format!("apply in.yaml {PRUNE}")).exits(0).never_says("has delete hooks");
}

#[test]
fn a_hook_that_helm_left_runs_again_once_the_release_has_been_taken_over() {
    let migrate = workload("Job", "migrate", "", "restartPolicy: Never", "args: ['{{ .Values.tag }}']");
    let site = Site::new(&[hook(migrate, "pre-install,pre-upgrade", ""), tagged("c")]);
    let stand_in = site.stand_in();
    site.helm("install demo p/chart -n $NS -f p/values.yaml").exits(0);
    let helms = site.uid("jobs/migrate");
    site.run("apply p --adopt-from helm").exits(0).never_says("removes");
    site.tag(2);
    for preview in ["diff", "diff --read-only"] {
        site.run(&format!("{preview} p -o json")).exits(1).counts("1 created, 1 configured, 0 failed");
    }
    assert_eq!(site.uid("jobs/migrate"), helms);
    site.run("apply p").exits(0);
    assert_eq!(stand_in.ran(), ["migrate", "migrate"]);
    assert_eq!(site.data("configmaps/c")["tag"], "2");
}

#[test]
fn a_hook_of_a_release_that_is_still_helms_is_not_replaced() {
    let site = Site::new(&[hook(job("migrate", ""), "pre-install,pre-upgrade", ""), tagged("c")]);
    let _stand_in = site.stand_in();
    site.helm("install demo p/chart -n $NS -f p/values.yaml").exits(0);
    let helms = site.uid("jobs/migrate");
    for _ in 0..2 {
        site.tag(2).run("apply p").exits(1).says("--adopt-from");
    }
    assert_eq!(site.uid("jobs/migrate"), helms);
}
