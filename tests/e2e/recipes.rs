//! The commands of the recipes, as the docs give them.

use crate::support::*;

fn page(name: &str) -> String {
    std::fs::read_to_string(project("docs").join(name)).unwrap()
}

fn write_platform(case: &Case, directory: &str, documents: &[String]) {
    let stages = "stages: [{name: apps, sources: [{path: apps.yaml}]}]";
    case.write(
        &format!("{directory}/bootapply.yaml"),
        &format!("apiVersion: bootapply/v1\nkind: Bootstrap\n{stages}\n"),
    );
    case.write(&format!("{directory}/apps.yaml"), &documents.concat());
}

#[test]
fn a_pull_request_is_rendered_without_credentials_and_its_frozen_copy_is_diffed() {
    let case = Case::shared();
    let page = page("applying.md").replace("ci/reviewer", "$NS/reviewer").replace("$JOB_TEMP", "temp");
    let (_, section) = page.split_once("\n### Check a pull request\n").unwrap();
    let steps: Vec<_> = section.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let run_step = |prelude: &str, step: &str| case.shell(&format!("set -e\n{prelude}\n{step}")).exits(0);

    write_platform(&case, "platform", &[config_map("settings", "size: '${SIZE}'"), config_map("old", "")]);
    case.run("apply platform --var SIZE=small --applyset platform").exits(0);
    run_step(r#"bootapply() { "$0" "$@"; }"#, steps[0]);

    write_platform(&case, "platform", &[config_map("settings", "size: '${SIZE}'")]);
    case.write("prod.env", "SIZE=large\n");
    run_step(r#"unset KUBECONFIG; bootapply() { "$0" "$@"; }"#, steps[1]);
    std::fs::remove_dir_all(case.file("platform")).unwrap();
    run_step(r#"bootapply() { "$0" "$@" --as system:serviceaccount:$NS:reviewer; }"#, steps[2])
        .says("+1 -1  configmap/settings would be configured")
        .says("configmap/old would be pruned");
}

#[test]
fn the_systemd_units_command_applies_a_platform_with_its_credential() {
    let case = Case::shared();
    let page = page("installing.md").replace("\\\n", "");
    let words = page.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/bootapply ")).unwrap();
    let words =
        words.replace("/etc/kubernetes/admin.conf", "kubeconfig").replace("/etc/", "").replace("%d", "credentials");
    write_platform(&case, "platform", &[secret("db", "password: '${DB_PASSWORD}', zone: '${ZONE}'")]);
    case.write("platform/node.env", "ZONE=a\n");
    case.write("credentials/db-password", "abc\n");
    case.run(&words).exits(0);
    assert_eq!(case.get("secrets/db")["data"], json!({ "password": "YWJj", "zone": "YQ==" }));
}
