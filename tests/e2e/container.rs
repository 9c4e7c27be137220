//! The binary as in the image, without a node: alone in an empty, read-only root, as PID 1 and not as root.
//!
//! `TEST_STATIC_BINARY` names the output of `scripts/build-static`. Without it, the binary under test
//! is used, with its shared libraries beside it.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::*;

const ACCOUNT: &str = "root/var/run/secrets/kubernetes.io/serviceaccount";
const ENTER: &str = "mount --bind root root && mount -o remount,ro,bind root && mount --bind termination-log root/dev/termination-log \
    && exec unshare --map-user=65532 --map-group=65532 --pid --fork --kill-child --root=root /bootapply \"$@\"";

/// Applies an example, and lays out the root that its bootapply container would have. Returns that container's arguments.
fn install(case: &Case, example: &str, workload: &str) -> Vec<String> {
    run(case.command("apply").arg(project(example))).exits(0);
    let pod = &case.get(workload)["spec"]["template"]["spec"];
    let container = pod["initContainers"].get(0).unwrap_or(&pod["containers"][0]);

    let mount = format!("root{}", container["volumeMounts"][0]["mountPath"].as_str().unwrap());
    let files = &case.get(&format!("configmaps/{}", pod["volumes"][0]["configMap"]["name"].as_str().unwrap()))["data"];
    for (name, text) in files.as_object().unwrap() {
        case.write(&format!("{mount}/..2026_01_01/{name}"), text.as_str().unwrap());
        symlink(format!("..data/{name}"), case.file(&format!("{mount}/{name}"))).unwrap();
    }
    symlink("..2026_01_01", case.file(&format!("{mount}/..data"))).unwrap();
    issue_token(case, pod["serviceAccountName"].as_str().unwrap());
    case.write(&format!("{ACCOUNT}/ca.crt"), &case.plane().authority.identity().certificate);
    case.write(&format!("{ACCOUNT}/namespace"), "$NS");
    case.write("root/dev/termination-log", "");
    case.write("termination-log", "");

    let static_binary = std::env::var("TEST_STATIC_BINARY").ok();
    fs::copy(static_binary.as_deref().unwrap_or(BINARY), case.file("root/bootapply")).unwrap();
    if static_binary.is_none() {
        case.shell("ldd $0 | grep -o '/[^ ]*' | xargs cp --parents --dereference -t root").exits(0);
    }
    container["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap().to_owned()).collect()
}

fn issue_token(case: &Case, account: &str) {
    let token = case.create(&format!("serviceaccounts/{account}/token"), json!({ "spec": {} }));
    case.write("token", token["status"]["token"].as_str().unwrap());
    fs::create_dir_all(case.file(ACCOUNT)).unwrap();
    fs::rename(case.file("token"), case.file(&format!("{ACCOUNT}/token"))).unwrap();
}

fn container(case: &Case, args: &[String]) -> Command {
    let mut command = case.program("unshare", "--map-root-user --mount sh -c");
    command.args([ENTER, "sh"]).args(args).env_remove("HOME").env_remove("KUBECONFIG");
    command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("KUBERNETES_SERVICE_PORT", case.plane().port.to_string());
    command
}

#[test]
fn the_examples_run_as_their_own_accounts() {
    for (example, workload, made) in [
        ("init-container", "deployments/web", "configmaps/web-settings"),
        ("job", "jobs/setup", "limitranges/defaults"),
    ] {
        let case = Case::shared();
        let args = install(&case, &format!("examples/{example}.yaml"), workload);
        run(&mut container(&case, &args))
            .exits(0)
            .says("(in-cluster)")
            .total("1 created, 0 configured, 0 unchanged, 0 failed");
        assert!(case.has(made));
        run(&mut container(&case, &args)).exits(0).total("0 created, 0 configured, 1 unchanged, 0 failed");
        assert_eq!(fs::read_to_string(case.file("termination-log")).unwrap(), "");
    }
}

#[test]
fn a_failure_leaves_its_cause_in_the_termination_log_and_a_broken_kubeconfig_is_no_way_into_the_pods_cluster() {
    let case = Case::shared();
    let args = install(&case, "examples/init-container.yaml", "deployments/web");
    case.write("root/kubeconfig", "clusters: [");
    for kubeconfig in ["/kubeconfig", "/absent"] {
        run(container(&case, &args).env("KUBECONFIG", kubeconfig)).exits(2);
    }
    assert!(!case.has("configmaps/web-settings"));
    case.write("root/manifests/more.yaml", &secret("not-granted", ""));
    run(&mut container(&case, &args)).exits(1);
    let message = fs::read_to_string(case.file("termination-log")).unwrap();
    assert!(
        message.starts_with("/manifests/more.yaml:2: secret/not-granted")
            && message.contains("forbidden")
            && message.len() < 1000,
        "{message}"
    );
}

#[test]
fn a_rotated_token_is_picked_up_and_sigterm_is_handled_as_pid_1() {
    let case = Case::shared();
    let args = install(&case, "examples/init-container.yaml", "deployments/web");
    case.create("serviceaccounts", json!({ "metadata": { "name": "successor" } }));
    case.write("root/manifests/more.yaml", &[widget("w", ""), object("never.test/v1", "Never", "never", "")].concat());
    let mut running = Running::start(container(&case, &args).env("BOOTAPPLY_MISSING_TIMEOUT", "90s"));
    running.awaits("no kind Widget");

    // Only the new token may write the widget.
    let anything = role("successor", "'*'").replace("['']", "['*']").replace("configmaps", "widgets");
    case.apply(&[anything, role_binding("successor", "successor")], "").exits(0);
    issue_token(&case, "successor");
    case.apply(&[crd(FREE_FORM)], "").exits(0);
    running.awaits("/w created");

    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", running.id())).unwrap();
    let id: u32 = children.trim().parse().unwrap();
    let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
    assert!(status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1")), "{status}");
    testbed::signal(id, "TERM");
    running.finish().exits(143).says("\n2 created, 0 configured, 0 unchanged, ");
}
