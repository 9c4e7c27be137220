//! Each diagnosis, from the words of a real kubelet, runtime and scheduler.

use crate::support::*;

/// Applies the input, lets the node report `event`, and returns the output of a wait that fails.
fn diagnose(input: &[Value], event: &str) -> Ran {
    let case = Case::new();
    case.run("apply", input).exits(0);
    case.awaits_event(event);
    case.run("apply --wait --timeout 10s", input).exits(1)
}

fn server_with(settings: Value) -> [Value; 1] {
    [deployment("web", with(shell("exec httpd -f -p 8080"), settings))]
}

#[test]
#[ignore = "needs root"]
fn a_missing_program_is_named() {
    let input = server_with(json!({ "command": ["no-such-program"] }));
    diagnose(&input, "no-such-program").says("no-such-program").says("executable file not found");
}

#[test]
#[ignore = "needs root"]
fn an_env_value_in_the_runtimes_message_is_masked() {
    let env = json!([{ "name": "TOKEN", "value": "swordfish-1234" }]);
    let input = server_with(json!({ "command": ["run-$(TOKEN)"], "env": env }));
    diagnose(&input, "run-swordfish-1234").says("executable file not found").never_says("swordfish");
}

#[test]
#[ignore = "needs root"]
fn an_http_probe_shows_its_status() {
    let probe = json!({ "httpGet": { "port": 8080, "path": "/absent" }, "periodSeconds": 1 });
    diagnose(&server_with(json!({ "readinessProbe": probe })), "statuscode: 404").says("statuscode: 404");
}

#[test]
#[ignore = "needs root"]
fn a_tcp_probe_shows_its_error() {
    let probe = json!({ "tcpSocket": { "port": 9090 }, "periodSeconds": 1 });
    diagnose(&server_with(json!({ "readinessProbe": probe })), "connection refused")
        .says("9090: connect: connection refused");
}

#[test]
#[ignore = "needs root"]
fn the_output_of_an_exec_probe_is_not_printed() {
    let probe = json!({ "exec": { "command": ["sh", "-c", "echo private-$((6 * 7)); exit 1"] }, "periodSeconds": 1 });
    let input = server_with(json!({ "readinessProbe": probe }));
    diagnose(&input, "private-42").says("probe failed").never_says("private-42");
}

#[test]
#[ignore = "needs root"]
fn a_missing_image_is_named_once_in_the_progress_and_once_in_the_error() {
    // The registry is a closed port on the node's own loopback.
    for (image, policy, why) in [
        ("example.com/absent:1", "Never", "pull policy of Never"),
        ("127.0.0.1:1/absent:1", "Always", "connection refused"),
    ] {
        let input = server_with(json!({ "image": image, "imagePullPolicy": policy }));
        // The wait starts before the pod does, since the kubelet's events come before the status that repeats them.
        let mut case = None;
        let waited = at_deadline(why, |timeout| {
            case.insert(Case::new()).run(&format!("apply --wait --timeout {timeout}"), &input).exits(1)
        });
        // A new namespace may have passing causes of its own, such as a service account that is not there yet.
        let causes = |text: &str| -> Vec<String> {
            let lines = text.lines().filter(|line| line.starts_with("  ") && line.to_lowercase().contains("image"));
            lines.map(|line| line.split_once(": ").unwrap().1.to_owned()).collect()
        };
        let (progress, error) = waited.stderr.split_once("\nerror: ").unwrap();
        let [cause] = &causes(progress)[..] else { panic!("not one cause in:\n{progress}") };
        assert!(cause.starts_with(&format!("container main cannot pull the image {image}: ")), "{cause}");
        assert!(cause.contains(why), "{cause}");
        assert_eq!(causes(error), [cause.as_str()]);
        case.unwrap().run("status", &input).exits(1).says_once(cause).says_once(why);
    }
}

#[test]
#[ignore = "needs root"]
fn a_missing_secret_is_named() {
    let input = server_with(json!({ "envFrom": [{ "secretRef": { "name": "absent" } }] }));
    diagnose(&input, "not found").says(r#"secret "absent" not found"#);
}

#[test]
#[ignore = "needs root"]
fn a_volume_that_cannot_be_mounted_is_named() {
    let mut input = server_with(json!({ "volumeMounts": [{ "name": "settings", "mountPath": "/settings" }] }));
    input[0]["spec"]["template"]["spec"]["volumes"] =
        json!([{ "name": "settings", "configMap": { "name": "absent" } }]);
    diagnose(&input, "MountVolume").says(r#"configmap "absent" not found"#);
}

#[test]
#[ignore = "needs root"]
fn a_pod_that_fits_no_node_shows_the_schedulers_reason() {
    let input = server_with(json!({ "resources": { "requests": { "cpu": "4000" } } }));
    diagnose(&input, "Insufficient cpu").says("Insufficient cpu");
}

#[test]
#[ignore = "needs root"]
fn a_crash_loop_shows_the_exit_code_and_with_logs_the_last_lines() {
    let input = [deployment("web", shell("echo no-database-$((6 * 7)); exit 3"))];
    let case = Case::new();
    case.run("apply", &input).exits(0);
    case.awaits_event("Back-off restarting");
    case.run("apply --wait --timeout 10s", &input).exits(1).says("exit code 3").never_says("no-database-42");
    case.run("apply --wait --timeout 10s --logs", &input).exits(1).says("no-database-42");
}

#[test]
#[ignore = "needs root"]
fn what_a_failed_job_wrote_is_printed_only_with_logs_and_without_secret_values() {
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "database" },
        "stringData": { "PASSWORD": "swordfish-1234" },
    });
    let script =
        r#"printf 'login %s \033[2Jrefused-%s\n' "$PASSWORD" 42; echo table-$((6 * 7)) >/dev/termination-log; exit 1"#;
    let container = with(shell(script), json!({ "envFrom": [{ "secretRef": { "name": "database" } }] }));
    let input = [secret, job("migrate", container)];

    let case = Case::new();
    let plain = case.run("apply --wait", &input).fails_at_once().says("exit code 1");
    plain.says("--logs").says("kubectl").never_says("refused-42").never_says("table-42");
    let with_logs = case.run("apply --wait --logs", &input).fails_at_once().says("refused-42").says("table-42");
    with_logs.never_says("swordfish").never_says("\x1b[2J");
}
