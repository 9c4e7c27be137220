//! Every kubeconfig that kubectl takes, and servers that are not there yet.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::*;
use testbed::http::Server;
use testbed::{Authority, Lag, free_port};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::*;

fn apply(case: &Case, flags: &str) -> Ran {
    case.apply(&[config_map("c", "")], flags)
}

fn set_user(case: &Case, user: Value) {
    case.edit_kubeconfig(|config| config["users"][0]["user"] = user);
}

#[test]
fn a_server_that_starts_after_the_command_is_waited_for() {
    let case = Case::on(&ControlPlane::prepare().into());
    case.input(&[namespace("$NS"), crd(FREE_FORM), widget("w", "")]);
    let (mut admin, mut tenant) = (
        case.spawn("apply in.yaml -o json"),
        case.spawn(&format!("wait --token {}", case.plane().token(User::Tenant))),
    );
    admin.awaits("waiting for the API server").awaits("connection refused");
    tenant.awaits("waiting for the API server");
    case.plane().start_etcd();
    case.plane().start_api();
    tenant.finish().exits(0);
    assert_eq!(case.api().status_of("/readyz"), 200);
    admin.finish().exits(0).counts("3 created");
}

#[test]
fn a_server_that_never_comes_or_refuses_the_credentials_exits_three() {
    let case = Case::shared();
    for mode in ["", "--best-effort"] {
        let flags = format!("--server https://127.0.0.1:{} {mode}", free_port());
        at_deadline("connection refused", |timeout| apply(&case, &format!("{flags} --timeout {timeout}"))).exits(3);
    }
    apply(&case, "--token wrong").exits(3).says("refused the credentials").never_says("timed out");
    let impostor = Server::answering(0, None, |_, _| (200, "<html>Welcome</html>".into()));
    let flags = format!("--server http://127.0.0.1:{}", impostor.port);
    at_deadline("not what an API server sends", |timeout| apply(&case, &format!("{flags} --timeout {timeout}")))
        .exits(3);
}

#[test]
fn the_kubeconfig_comes_from_the_flag_the_variable_or_the_home() {
    let case = Case::shared();
    case.shell("mkdir .kube && cp kubeconfig .kube/config && env -u KUBECONFIG $0 wait").exits(0);
    case.write("first", "apiVersion: v1\nkind: Config\ncurrent-context: ''\n");
    run(case.command("wait").env("KUBECONFIG", "absent::first:kubeconfig")).exits(0);
    case.write("broken", "users: [");
    run(case.command("wait --kubeconfig kubeconfig").env("KUBECONFIG", "broken")).exits(0);
    // A usable one in the home is no fall-back.
    for list in ["broken", "absent", "broken:kubeconfig"] {
        run(case.command("wait").env("KUBECONFIG", list)).exits(2);
    }
    case.run("wait --context typo").exits(2).says("one of: testbed");
    Case::offline().run("wait").exits(2).says("there is no kubeconfig");
}

#[test]
fn a_token_file_may_end_in_a_newline_and_wins_over_a_token() {
    let case = Case::shared();
    case.write("token", &format!("{}\n", case.plane().token(User::Admin)));
    set_user(&case, json!({ "tokenFile": "token", "token": "stale" }));
    apply(&case, "").exits(0);
    set_user(&case, json!({ "token": "two\nlines" }));
    apply(&case, "").exits(2).says("line break");
}

#[test]
fn client_certificates_of_versions_three_and_one_are_accepted() {
    let case = Case::shared();
    let (identity, authority) = (case.plane().authority.issue(&[]), case.plane().authority.identity());
    set_user(
        &case,
        json!({ "client-certificate-data": BASE64_STANDARD.encode(identity.certificate), "client-key-data": BASE64_STANDARD.encode(identity.key) }),
    );
    apply(&case, "").exits(0);

    case.write("ca.crt", &authority.certificate);
    case.write("ca.key", &authority.key);
    // From version 3.2, OpenSSL makes version 1 only when told to.
    let script = "openssl req -newkey rsa:2048 -nodes -subj /CN=old/O=system:masters -keyout v1.key -out v1.csr \
        && { openssl req -x509v1 -in v1.csr -CA ca.crt -CAkey ca.key -out v1.crt || openssl x509 -req -in v1.csr -CA ca.crt -CAkey ca.key -out v1.crt; } \
        && openssl x509 -in v1.crt -noout -text";
    case.shell(script).exits(0).says("Version: 1");
    set_user(&case, json!({ "client-certificate": "v1.crt", "client-key": "v1.key" }));
    apply(&case, "").exits(0);
}

#[test]
fn an_exec_plugin_runs_once() {
    let case = Case::shared();
    let identity = case.plane().authority.issue(&[]);
    for status in [
        json!({ "token": case.plane().token(User::Admin) }),
        json!({ "clientCertificateData": identity.certificate, "clientKeyData": identity.key }),
    ] {
        case.write("credential", &json!({ "kind": "ExecCredential", "status": status }).to_string());
        case.write("runs", "");
        let exec = json!({ "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "sh", "args": ["-c", "echo $WORD >> runs; cat credential"], "env": [{ "name": "WORD", "value": "ran" }] });
        set_user(&case, json!({ "exec": exec }));
        case.apply(&config_maps(30), "").exits(0);
        assert_eq!(std::fs::read_to_string(case.file("runs")).unwrap(), "ran\n");
    }
}

#[test]
fn certificates_are_checked_by_authority_and_name() {
    let case = Case::shared();
    let elsewhere = Lag::start("127.0.0.2", case.plane().port, Duration::ZERO);
    let server = format!("https://127.0.0.2:{}", elsewhere.port);
    apply(&case, &format!("--server {server}")).exits(3).says("certificate is not trusted").says("tls-server-name");
    case.write("other.crt", &Authority::generate().identity().certificate);
    apply(&case, "--certificate-authority other.crt")
        .exits(3)
        .says("certificate is not trusted")
        .never_says("timed out");
    assert!(!case.has("configmaps/c"));

    apply(&case, "--certificate-authority other.crt --insecure-skip-tls-verify")
        .exits(0)
        .says("warning: the server's certificate is not checked");
    case.edit_kubeconfig(|config| config["clusters"][0]["cluster"]["tls-server-name"] = "api.testbed.test".into());
    apply(&case, &format!("--server {server}")).exits(3).says("for another name").says("--tls-server-name");
    apply(&case, &format!("--server {server} --tls-server-name api.testbed.test")).exits(0);
}

#[test]
fn addresses_may_be_ipv6_or_lack_a_scheme() {
    let case = Case::shared();
    let ipv6 = Lag::start("::1", case.plane().port, Duration::ZERO);
    apply(&case, &format!("--server https://[::1]:{}", ipv6.port)).exits(0);
    apply(&case, &format!("--server 127.0.0.1:{}", case.plane().port)).exits(0);
}

#[test]
fn impersonation_reaches_the_server() {
    let case = Case::shared();
    apply(&case, "--as $NS").fails_at_once().says(&case.expand("User \"$NS\" cannot"));
    case.run(&format!("wait --as admin --token {}", case.plane().token(User::Tenant)))
        .exits(3)
        .says("cannot impersonate");
    apply(&case, "--as $NS --as-group system:masters").exits(0);
}

#[test]
fn proxies_are_used_as_kubectl_uses_them() {
    let case = Case::shared();
    let (asked, port) = (Arc::new(Mutex::new(Vec::new())), case.plane().port);
    let log = asked.clone();
    // Whatever it is asked for, it leads to the test's own server.
    let proxy = Server::tcp(("127.0.0.1", 0), move |client| {
        let log = log.clone();
        async move {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while client.read_line(&mut head).await.unwrap() > 2 {}
            log.lock().unwrap().push(head);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let _ = tokio::io::copy_bidirectional(
                &mut client,
                &mut tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap(),
            )
            .await;
        }
    });
    let url = format!("http://user:word@127.0.0.1:{}", proxy.port);
    let through = |flags: &str| {
        run(case.command(&format!("wait {flags}")).env("HTTPS_PROXY", &url).env("NO_PROXY", "other.test,")).exits(0);
        std::mem::take(&mut *asked.lock().unwrap()).concat()
    };
    assert_eq!(through(""), "");
    let head = through("--server https://api.testbed.test:6443");
    assert!(
        head.starts_with("CONNECT api.testbed.test:6443") && head.contains(&BASE64_STANDARD.encode("user:word")),
        "{head}"
    );
    case.edit_kubeconfig(|config| config["clusters"][0]["cluster"]["proxy-url"] = url.as_str().into());
    assert!(through("").starts_with("CONNECT 127.0.0.1"));
}

fn shell_plugin(script: &str) -> Value {
    json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "sh", "args": ["-c", script] } })
}

#[test]
fn a_plugin_that_hangs_is_named_instead_of_the_server() {
    let case = Case::shared();
    set_user(&case, shell_plugin("exec sleep 60"));
    at_deadline("the exec plugin sh", |timeout| case.run(&format!("wait --timeout {timeout}")))
        .exits(3)
        .says("while waiting for the exec plugin sh")
        .never_says("server answered");
}

#[test]
fn a_plugins_renewed_certificate_replaces_the_one_on_open_connections() {
    let case = Case::shared();
    let issue = |name: &str, authority: &Authority, expiry: &str| {
        let identity = authority.issue(&[]);
        let status = json!({ "clientCertificateData": identity.certificate, "clientKeyData": identity.key, "expirationTimestamp": expiry });
        case.write(name, &json!({ "kind": "ExecCredential", "status": status }).to_string());
    };
    issue("first", &case.plane().authority, "2020-01-01T00:00:00Z");
    issue("second", &Authority::generate(), "2999-01-01T00:00:00Z");
    set_user(&case, shell_plugin("if [ -e first ]; then cat first; rm first; else cat second; fi"));
    // The missing kind keeps requests going. Only a new connection can show the server the foreign certificate.
    case.apply(&[widget("w", "")], "").exits(3).says("refused the credentials");
}

#[test]
fn empty_paths_in_a_kubeconfig_are_unset_and_server_drops_the_tls_name() {
    let case = Case::shared();
    let token = case.plane().token(User::Admin);
    set_user(&case, json!({ "token": token, "client-certificate": "", "client-key": "", "tokenFile": "" }));
    case.edit_kubeconfig(|config| config["clusters"][0]["cluster"]["tls-server-name"] = "other.test".into());
    case.run(&format!("wait --server {}", case.api().url)).exits(0);
}

#[test]
fn a_kubeconfig_or_token_from_a_stalled_pipe_obeys_the_deadline_and_signals() {
    let case = Case::shared();
    case.shell("mkfifo pipe").exits(0);
    case.run("wait --kubeconfig pipe --timeout 1s").exits(2).says("still being read");
    set_user(&case, json!({ "tokenFile": "pipe" }));
    let mut running = case.spawn("wait");
    running.awaits("still being read");
    testbed::signal(running.id(), "TERM");
    running.finish().exits(143);
}

#[test]
fn a_kubeconfig_and_its_files_are_waited_for_on_request() {
    let case = Case::shared();
    set_user(&case, json!({ "tokenFile": "token" }));
    let mut config: Value = serde_json::from_slice(&std::fs::read(case.file("kubeconfig")).unwrap()).unwrap();
    let whole = config.to_string();
    let mut running =
        case.input(&[config_map("c", "")]).spawn("apply in.yaml --kubeconfig late --wait-for-kubeconfig -o json");
    running.awaits("cannot be read");
    case.write("late", &whole[..40]);
    running.awaits("not a valid kubeconfig");
    config["users"] = json!([]);
    case.write("late", &config.to_string());
    running.awaits("has no credentials");
    case.write("late", &whole);
    running.awaits("the token file");
    case.write("token", case.plane().token(User::Admin));
    running.finish().exits(0).counts("1 created");

    case.run("wait --kubeconfig never --wait-for-kubeconfig --timeout 1s").exits(2).says("timed out");
    case.run("apply absent.yaml --kubeconfig never --wait-for-kubeconfig").exits(2).never_says("timed out");
}

#[test]
fn a_plugin_may_answer_in_yaml() {
    let case = Case::shared();
    case.write(
        "credential",
        &format!("kind: ExecCredential\nstatus:\n  token: '{}'\n", case.plane().token(User::Admin)),
    );
    set_user(&case, shell_plugin("cat credential"));
    apply(&case, "").exits(0);
}
