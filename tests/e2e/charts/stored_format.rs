//! A chart as 0.3 and 0.4 left it. `testdata/releases/charts/make` wrote the fixtures with those releases' binaries.
//!
//! These tests check objects, passwords and hooks, and not the record, so they hold however a release is stored.

use super::*;
use crate::stored_format::restore;

const SET: &str = "--applyset platform --prune";
const OBJECTS: [&str; 4] = ["secrets/db", "secrets/session", "deployments/web", "configmaps/legacy"];
const NO_HOOKS: [&str; 0] = [];

impl Site {
    /// An empty cluster, with the fixtures' input as `p` and its frozen copy as `frozen`.
    fn with_input_of_0_3() -> Self {
        let site = Self(Case::fresh());
        for (fixture, copy) in [("input", "p"), ("0.3-frozen", "frozen"), ("0.4-frozen", "frozen-0.4")] {
            run(site.program("cp", "-R").arg(project("testdata/releases/charts").join(fixture)).arg(copy)).exits(0);
        }
        site
    }

    fn left_by_0_3(state: &str) -> Self {
        let site = Self::with_input_of_0_3();
        restore(&site, &format!("charts/0.3-{state}"));
        site
    }

    fn applies(&self, path: &str) {
        self.run(&format!("apply {path} {SET} --wait")).exits(0);
    }

    #[track_caller]
    fn is_settled_in_its_set(&self) {
        self.run(&format!("diff p {SET}")).exits(0);
        self.run(&format!("apply p {SET} -o json")).exits(0).counts("0 created, 0 configured, 0 pruned");
    }

    /// The password, the key that the chart looks up, and the pod template with the password's checksum.
    fn generated_values(&self) -> [Value; 3] {
        [self.data("secrets/db"), self.data("secrets/session"), self.get("deployments/web")["spec"]["template"].clone()]
    }

    #[track_caller]
    fn runs_with_its_password(&self, image: &str) {
        let [db, _, pod] = self.generated_values();
        let checksum = testbed::binaries::sha256(db["password"].as_str().unwrap().as_bytes());
        assert_eq!(pod["metadata"]["annotations"]["checksum/password"], checksum);
        assert_eq!(pod["spec"]["containers"][0]["image"], image);
    }

    /// Everything in the namespace, so that a record or a release that is left behind shows too.
    fn remaining(&self) -> Vec<String> {
        ["configmaps", "secrets", "deployments", "jobs"].iter().flat_map(|plural| self.names(plural)).collect()
    }
}

#[test]
fn a_finished_install_is_reapplied_unchanged_upgraded_and_deleted() {
    let site = Site::left_by_0_3("finished");
    let (stand_in, values, uids) = (site.stand_in(), site.generated_values(), OBJECTS.map(|short| site.uid(short)));
    assert_eq!(site.chart_outcomes("--applyset platform"), ["installed"]);
    // Only the marks of a release are new.
    let diff = site.run(&format!("diff p {SET}")).exits(1).stdout;
    let mut changes = diff.lines().filter(|line| line.starts_with("+ ") || line.starts_with("- "));
    assert!(
        changes
            .all(|line| ["meta.helm.sh/", "managed-by: Helm", "annotations:"].iter().any(|mark| line.contains(mark))),
        "{diff}"
    );
    site.applies("p");
    assert_eq!(site.history(), ["1 deployed"]);
    site.is_settled_in_its_set();
    assert_eq!((site.generated_values(), OBJECTS.map(|short| site.uid(short))), (values.clone(), uids));
    assert_eq!(stand_in.ran(), NO_HOOKS);

    site.tag(2).applies("p");
    assert_eq!(stand_in.ran(), ["migrate"]);
    site.runs_with_its_password("app:2");
    assert_eq!((&site.data("secrets/session"), site.has("configmaps/legacy")), (&values[1], false));

    site.run("delete p --applyset platform --yes").exits(0);
    assert_eq!(stand_in.ran(), ["drain"]);
    assert!(OBJECTS.iter().all(|short| !site.has(short)));
}

#[test]
fn a_failed_install_is_resumed_as_an_install_with_its_password() {
    let site = Site::left_by_0_3("install-failed");
    let (stand_in, values) = (site.stand_in(), site.generated_values());
    assert_eq!(site.chart_outcomes("--applyset platform"), ["install_failed"]);
    site.applies("p");
    site.is_settled_in_its_set();
    assert_eq!(stand_in.ran(), ["seed", "check"]);
    assert_eq!((site.generated_values(), site.has("jobs/check")), (values, false));
    assert_eq!(site.chart_outcomes("--applyset platform"), ["installed"]);
}

#[test]
fn a_failed_upgrade_is_resumed_as_an_upgrade() {
    let site = Site::left_by_0_3("upgrade-failed");
    let (stand_in, secrets) = (site.stand_in(), ["secrets/db", "secrets/session"].map(|short| site.data(short)));
    assert_eq!(site.chart_outcomes("--applyset platform"), ["upgrade_failed"]);
    site.tag(2).applies("p");
    site.is_settled_in_its_set();
    assert_eq!(stand_in.ran(), ["migrate"]);
    site.runs_with_its_password("app:2");
    assert_eq!(["secrets/db", "secrets/session"].map(|short| site.data(short)), secrets);
    assert!(!site.has("configmaps/legacy") && !site.has("jobs/migrate"));
}

#[test]
fn a_hook_that_was_left_running_is_awaited_and_not_started_again() {
    let site = Site::left_by_0_3("hook-running");
    let (hook, values) = (site.uid("jobs/check"), site.generated_values());
    assert_eq!(site.chart_outcomes("--applyset platform"), ["installing"]);
    let mut running = Running::start(&mut site.command(&format!("apply p {SET}")));
    running.awaits("job.batch/check");
    assert_eq!(site.uid("jobs/check"), hook);

    let stand_in = site.stand_in();
    running.finish().exits(0);
    site.is_settled_in_its_set();
    assert_eq!(stand_in.ran(), ["check"]);
    assert_eq!((site.generated_values(), site.has("jobs/check")), (values, false));
}

#[test]
fn a_hook_that_was_left_running_and_then_failed_resumes_the_install() {
    let site = Site::left_by_0_3("hook-running");
    site.set_status("jobs/check", job_status(false));
    let (stand_in, values) = (site.stand_in(), site.generated_values());
    site.applies("p");
    assert_eq!(stand_in.ran(), ["seed", "check"]);
    assert_eq!(site.generated_values(), values);
}

#[test]
fn a_chart_in_any_state_is_pruned_or_deleted_without_an_apply_before() {
    let site = Site::with_input_of_0_3();
    site.input(&[config_map("other", "")]);
    for state in ["finished", "install-failed", "upgrade-failed", "hook-running"] {
        restore(&site, &format!("charts/0.3-{state}"));
        site.run("delete --applyset platform --yes").exits(0);
        assert_eq!(site.remaining(), [""; 0], "{state}");

        restore(&site, &format!("charts/0.3-{state}"));
        site.run(&format!("apply in.yaml {SET}")).exits(0);
        assert_eq!(site.remaining(), ["other", "platform"], "{state}");
        site.run("delete --applyset platform --yes").exits(0);
    }
}

#[test]
fn a_chart_is_deleted_with_its_delete_hook_without_an_apply_before() {
    let site = Site::left_by_0_3("finished");
    let stand_in = site.stand_in();
    site.run("delete p --applyset platform --yes").exits(0);
    assert_eq!(stand_in.ran(), ["drain"]);
    assert!(OBJECTS.iter().all(|short| !site.has(short)));
}

#[test]
fn a_frozen_copy_is_installed_and_deleted_without_helm() {
    let site = Site::with_input_of_0_3();
    let stand_in = site.stand_in();
    let without_helm = |words: &str| run(site.command(words).env("PATH", ""));
    without_helm(&format!("apply frozen {SET} --wait")).exits(0);
    assert_eq!(stand_in.ran(), ["seed", "check"]);
    assert!(OBJECTS.iter().all(|short| site.has(short)));
    site.runs_with_its_password("app:1");

    without_helm("delete frozen --applyset platform --yes").exits(0);
    assert_eq!(stand_in.ran(), ["drain"]);
    assert!(OBJECTS.iter().all(|short| !site.has(short)));
}

#[test]
fn a_frozen_copy_and_its_original_change_nothing_that_either_installed() {
    for state in ["finished", "finished-from-frozen"] {
        let site = Site::left_by_0_3(state);
        let (stand_in, values) = (site.stand_in(), site.generated_values());
        for path in ["frozen", "p"] {
            site.applies(path);
            assert_eq!((site.generated_values(), stand_in.ran()), (values.clone(), vec![]), "{state}, {path}");
        }
    }
}

#[test]
fn a_release_of_0_4_in_any_state_is_finished_with_its_password_and_deleted() {
    let site = Site::with_input_of_0_3();
    for (state, path, tag, hooks) in [
        ("finished", "p", 1, &NO_HOOKS[..]),
        ("finished-from-frozen", "frozen-0.4", 1, &NO_HOOKS),
        ("install-failed", "p", 1, &["seed", "check"]),
        ("upgrade-failed", "p", 2, &["migrate"]),
    ] {
        restore(&site, &format!("charts/0.4-{state}"));
        let (stand_in, session) = (site.stand_in(), site.data("secrets/session"));
        site.tag(tag).applies(path);
        assert_eq!(
            (stand_in.ran(), site.data("secrets/session")),
            (hooks.iter().map(ToString::to_string).collect(), session),
            "{state}"
        );
        site.runs_with_its_password(&format!("app:{tag}"));
        site.run("delete --applyset platform --yes").exits(0);
        assert_eq!(stand_in.ran(), ["drain"], "{state}");
        site.kubectl("delete configmaps,secrets,jobs --all").exits(0);
    }
}

#[test]
fn a_release_that_a_killed_0_4_left_pending_and_locked_is_resumed() {
    let site = Site::with_input_of_0_3();
    restore(&site, "charts/0.4-hook-running");
    let (_stand_in, values) = (site.stand_in(), site.generated_values());
    site.applies("p");
    assert_eq!((site.generated_values(), site.history()), (values, vec!["1 deployed".to_owned()]));
}
