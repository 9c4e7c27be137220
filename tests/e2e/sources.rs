//! The bootstrap file, kustomizations, charts, URLs, commands and frozen directories.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use base64::prelude::*;
use testbed::http::Server;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const HEADER: &str = "apiVersion: bootapply/v1\nkind: Bootstrap\n";

fn bootstrap(case: &Case, body: &str) {
    case.write("p/bootapply.yaml", &format!("{HEADER}{body}\n"));
}

/// Runs the command with only these programs on its PATH.
fn run_with(case: &Case, programs: &[&str], words: &str) -> Ran {
    let bin = tempfile::tempdir().unwrap();
    for program in programs {
        symlink(testbed::binaries::find(program), bin.path().join(program)).unwrap();
    }
    run(case.command(words).env("PATH", bin.path()))
}

fn names(ran: Ran) -> Vec<Value> {
    ran.items().iter().map(|item| item["metadata"]["name"].clone()).collect()
}

fn write_chart(case: &Case) {
    case.write("p/chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n");
    let settings = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\n\
        data:\n  colour: {{ .Values.colour }}\n  home: {{ .Release.Namespace }}\n";
    case.write("p/chart/templates/settings.yaml", settings);
    case.write("p/a,b.yaml", "colour: blue\n");
}

fn write_overlay(case: &Case, directory: &str) {
    case.write(&format!("{directory}/kustomization.yaml"), "namePrefix: prod-\nresources: [c.yaml]\n");
    case.write(&format!("{directory}/c.yaml"), &config_map("c", ""));
}

#[test]
fn each_mistake_in_a_bootstrap_file_is_named_with_its_line() {
    let case = Case::offline();
    for (stages, message) in [
        ("- name: a\n  sources: []\n  neds:\n  - a", "yaml:6: unknown key \"neds\""),
        ("- {name: a, sources: []}\n- {name: a, sources: []}", "yaml:5: the stage \"a\" is also declared at line 4"),
        ("- {name: a, sources: [], needs: [b]}", "yaml:4: 'needs' names no stage"),
        (
            "- {name: a, sources: [], needs: [b]}\n- {name: b, sources: []}",
            "yaml:4: the stages form a cycle: a needs b needs a",
        ),
        ("- {name: a, sources: [{path: x, url: y}]}", "yaml:4: a source needs exactly one"),
        ("- {name: a, sources: [{chart: x, version: 1.10}]}", "yaml:4: 'version' has a number"),
        ("- name: a\n  sources: []\n  sources: []", "yaml:6: the key \"sources\" appears twice"),
        ("- {name: a, sources: [{url: 'http://127.0.0.1:1/', sha256: abc}]}", "yaml:4: the checksum is malformed"),
    ] {
        bootstrap(&case, &format!("stages:\n{stages}"));
        case.run("render p").exits(2).says(message);
    }
    case.write("p/bootapply.yaml", "stages:\n- {name: a, sources: []}\n");
    case.run("render p").exits(2).says("p/bootapply.yaml").says("start it with the lines 'apiVersion: bootapply/v1'");
}

#[test]
fn stages_load_after_what_they_need_and_overrides_act_as_annotations_do() {
    let case = Case::offline();
    case.write("p/a.yaml", &(config_map("a", "") + &config_map("dropped", "")));
    case.write("p/b/b.yaml", &config_map("b", ""));
    bootstrap(
        &case,
        "stages:\n- {name: a, needs: [b], sources: [{path: a.yaml}]}\n- {name: b, needs: [], sources: [{path: b}]}\noverrides:\n\
        - {match: {kind: ConfigMap, name: dropped}, annotations: {config.kubernetes.io/local-config: 'true'}}\n\
        - {match: {group: apps}, annotations: {bootapply/wait: 'false'}}",
    );
    assert_eq!(names(case.run("render p -o json").says_once("yaml:8: this override matches no object")), ["b", "a"]);
    case.run("render p/bootapply.yaml p/b").exits(2).says("no other source can be given beside it");
}

#[test]
fn kustomizations_are_built_by_kustomize_or_else_kubectl() {
    let case = Case::offline();
    write_overlay(&case, "d/10-overlay");
    case.write("d/20-plain.yaml", &config_map("plain", ""));
    assert_eq!(names(run_with(&case, &["kubectl"], "render -k d/10-overlay -o json")), ["prod-c"]);
    assert_eq!(names(run_with(&case, &["kustomize"], "render d -k d/10-overlay -o json")), ["plain", "prod-c"]);
    assert_eq!(names(run_with(&case, &["kustomize"], "render --stages d -o json")), ["prod-c", "plain"]);
    run_with(&case, &[], "render -k d/10-overlay").exits(2).says("kustomize is not installed");
    case.write("bad/kustomization.yaml", "resources: [absent.yaml]\n");
    run_with(&case, &["kustomize"], "render -k bad").exits(2).says("<kustomize bad>").says("absent.yaml");
}

#[test]
fn a_chart_gets_its_values_and_namespace_and_its_problems_name_the_template() {
    let case = Case::offline();
    write_chart(&case);
    bootstrap(&case, "stages:\n- {name: shop, namespace: own, sources: [{chart: chart, values: ['a,b.yaml']}]}");
    let items = run_with(&case, &["helm"], "render p -o json").items();
    assert_eq!(
        (&items[0]["metadata"]["name"], &items[0]["data"]),
        (&json!("shop"), &json!({"colour": "blue", "home": "own"}))
    );
    run_with(&case, &[], "render p").exits(2).says("helm is not installed");
    case.write("p/chart/templates/broken.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {}\n");
    run_with(&case, &["helm"], "render p").exits(2).says("web/templates/broken.yaml:3");
    bootstrap(&case, "stages:\n- {name: shop, sources: [{chart: chart, release: --help}]}");
    run_with(&case, &["helm"], "render p").exits(2).says("helm template failed").says("release name");
}

#[test]
fn a_frozen_directory_gives_the_same_objects_and_hook_order_without_other_programs() {
    let case = Case::offline();
    write_chart(&case);
    let hook = |name, event, weight| {
        config_map(name, "").with(&format!("annotations: {{helm.sh/hook: {event}, helm.sh/hook-weight: '{weight}'}}"))
    };
    let hooks =
        [hook("a-post", "post-install", "0"), hook("b-pre", "pre-install", "10"), hook("c-pre", "pre-install", "-1")];
    case.write("p/chart/templates/hooks.yaml", &(hooks.concat() + &secret("s", "key: value")));
    bootstrap(&case, "stages:\n- {name: shop, namespace: own, sources: [{chart: chart, values: ['a,b.yaml']}]}");
    run_with(&case, &["helm"], "render p --output-dir frozen").exits(0);
    assert_eq!(
        run_with(&case, &[], "render frozen -o json").items(),
        run_with(&case, &["helm"], "render p -o json").items()
    );

    let steps = run_with(&case, &[], "plan frozen -o json").exits(0).events();
    let position = |name: &str| steps.iter().position(|step| step["object"]["name"] == name).unwrap();
    assert!(["c-pre", "b-pre", "shop", "a-post"].map(position).is_sorted());
    assert_eq!(steps[position("shop")]["object"]["namespace"], "own");
    let files = std::fs::read_dir(case.file("frozen")).unwrap();
    let mut modes: Vec<_> = files.map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777).collect();
    modes.dedup();
    assert_eq!(modes, [0o600]);
    case.run("render frozen --output-dir p").exits(2).says("not empty");
}

#[test]
fn a_url_is_fetched_through_redirects_and_faults_and_checked() {
    let case = Case::offline();
    let (body, asked) = (config_map("fetched", ""), AtomicUsize::new(0));
    let digest = case.input(std::slice::from_ref(&body)).shell("sha256sum in.yaml").stdout[..64].to_owned();
    let served = std::fs::read(case.file("in.yaml")).unwrap();
    let server = Server::answering(0, None, move |path, _| match path {
        "/old/a.yaml" => (302, b"../a.yaml".to_vec()),
        "/a.yaml" if asked.fetch_add(1, Ordering::Relaxed) == 0 => (503, Vec::new()),
        "/a.yaml" => (200, served.clone()),
        "/loop" => (302, b"/loop".to_vec()),
        _ => (404, Vec::new()),
    });
    let base = format!("http://me:hunter2@127.0.0.1:{}", server.port);
    assert_eq!(names(case.run(&format!("render -o json {base}/old/a.yaml#sha256={digest}"))), ["fetched"]);
    case.run(&format!("render {base}/a.yaml#sha256={}", "0".repeat(64)))
        .exits(2)
        .says("checksum is wrong")
        .says(&digest);
    case.run(&format!("render in.yaml {base}/absent?token=hunter2 -v")).exits(2).says("404").never_says("hunter2");
    case.run(&format!("render {base}/loop")).exits(2).says("redirects more than");
}

#[test]
fn https_needs_a_trusted_certificate_for_the_host_and_the_remedy_names_no_kubeconfig() {
    let (case, authority) = (Case::offline(), testbed::Authority::generate());
    case.write("ours.pem", &authority.identity().certificate);
    case.write("other.pem", &testbed::Authority::generate().identity().certificate);
    let fetch = |certified_host, roots| {
        let manifest =
            |_: &str, _: &[u8]| (200, b"{apiVersion: v1, kind: ConfigMap, metadata: {name: fetched}}".to_vec());
        let server = Server::answering(0, Some(&authority.issue(&[certified_host])), manifest);
        run(case
            .command(&format!("render -o json https://127.0.0.1:{}/a.yaml", server.port))
            .env("SSL_CERT_FILE", roots))
    };
    assert_eq!(names(fetch("127.0.0.1", "ours.pem")), ["fetched"]);
    fetch("127.0.0.1", "other.pem").exits(2).says("unknown authority").says("SSL_CERT_FILE").never_says("kubeconfig");
    fetch("example.test", "ours.pem").exits(2).says("for another name").never_says("--tls-server-name");
}

#[test]
fn a_command_runs_only_when_allowed_and_is_killed_at_the_deadline() {
    let case = Case::offline();
    case.write("p/made.txt", &config_map("made", ""));
    let command = |script: &str| {
        bootstrap(&case, &format!("stages:\n- {{name: s, sources: [{{command: [sh, -c, '{script}']}}]}}"))
    };
    command("touch ran; cat made.txt");
    case.run("render p").exits(2).says("--allow-commands");
    assert!(!case.file("p/ran").exists());
    assert_eq!(names(case.run("render p --allow-commands -o json")), ["made"]);
    command("cat made.txt; echo no key >&2; exit 3");
    case.run("render p --allow-commands").exits(2).says("sh failed").says("no key");

    command("echo $$ > pid; exec sleep 1000");
    at_deadline("waiting for <command sh at", |timeout| {
        case.run(&format!("render p --allow-commands --timeout {timeout}"))
    })
    .exits(2)
    .says("<command sh at")
    .says("timed out");
    let status = format!("/proc/{}/status", std::fs::read_to_string(case.file("p/pid")).unwrap().trim());
    eventually("the program's end", || {
        std::fs::read_to_string(&status).map_or(true, |text| text.contains("zombie")).then_some(())
    });
}

#[test]
fn a_blank_file_stops_pruning_and_deleting_by_stages_spares_the_rest_of_the_set() {
    let case = Case::shared();
    case.write("d/a.yaml", &config_map("a", ""));
    case.write("d/rendered.yaml", &config_map("b", ""));
    case.run("apply d --applyset set --prune").exits(0);
    case.write("d/rendered.yaml", "");
    case.run("apply d --applyset set --prune").exits(1).says("nothing is pruned").says("d/rendered.yaml");
    case.run("render d --output-dir frozen").exits(0);
    case.run("apply frozen --applyset set --prune").exits(1).says("nothing is pruned");
    case.run("delete --stages d --applyset set --yes").exits(0);
    assert!(!case.has("configmaps/a") && case.has("configmaps/b"));
}

#[test]
fn a_frozen_copy_keeps_an_upgrade_hook_that_was_applied_as_a_plain_object() {
    let case = Case::offline();
    case.input(&[config_map("hook", "").annotated("helm.sh/hook", "pre-upgrade")])
        .run("render in.yaml --output-dir frozen")
        .exits(0);
    assert_eq!(case.run("render frozen -o json").items()[0]["metadata"]["name"], "hook");
}

#[test]
fn variables_reach_a_generated_secret_and_are_not_expanded_twice() {
    let case = Case::offline();
    case.write("k/kustomization.yaml", "secretGenerator: [{name: db, literals: ['url=u:${PW}@db']}]\n");
    let items = run_with(&case, &["kustomize"], "render -k k -o json --var PW=real --strict-vars").items();
    assert_eq!(items[0]["data"]["url"], BASE64_STANDARD.encode("u:real@db"));
    run_with(&case, &["kustomize"], "render -k k --strict-vars").exits(2).says("${PW}");

    let encoded = BASE64_STANDARD.encode("${PW}");
    case.input(&[object("v1", "Secret", "s", "data: {a: '${ENCODED}'}")]);
    let items = case.run(&format!("render in.yaml -o json --var PW=real --var ENCODED={encoded}")).items();
    assert_eq!(items[0]["data"]["a"], encoded);
}

#[test]
fn in_a_renderers_output_a_value_is_typed_only_if_it_prints_back_the_same() {
    let case = Case::offline();
    case.write("k/kustomization.yaml", "resources: [w.yaml]\n");
    case.write("k/w.yaml", &widget("w", "value: '${V}'"));
    let typed = [("3", json!(3)), ("1.5", json!(1.5)), ("true", json!(true))];
    let kept = ["1.30", "1.0", "0123", "1e3", "no", ""].map(|text| (text, json!(text)));
    for (value, expected) in typed.into_iter().chain(kept) {
        let items = run_with(&case, &["kustomize"], &format!("render -k k -o json --var V={value}")).items();
        assert_eq!(items[0]["spec"]["value"], expected);
    }
}

/// A bootstrap file with the Secret in `secret.yaml`, and a source that runs `script`.
fn run_script(case: &Case, script: &str, words: &str) -> Ran {
    case.write("p/script", script);
    case.write("p/secret.yaml", &secret("s", "key: from-a-secret"));
    bootstrap(case, "stages:\n- {name: s, sources: [{command: [sh, script]}, {path: secret.yaml}]}");
    case.run(&format!("{words} p --allow-commands"))
}

#[test]
fn a_command_that_has_exited_is_not_awaited_for_its_children() {
    let case = Case::shared();
    case.write("p/made.txt", &config_map("made", ""));
    case.apply(&[config_map("old", "")], "--applyset set").exits(0);
    // The child lives for as long as the test's directory does.
    let child = "while [ -e made.txt ]; do sleep 0.2; done";
    for words in ["apply", "apply --applyset set --prune"] {
        run_script(&case, &format!("{child} & cat made.txt"), words)
            .exits(2)
            .says("<command sh")
            .says("may be incomplete");
        assert!(!case.has("configmaps/made") && case.has("configmaps/old"));
    }
    run_script(&case, &format!("{child} >/dev/null & cat made.txt"), "apply --applyset set --prune").exits(0);
    assert!(!case.has("configmaps/old"));
    run_script(&case, &format!("{child} & echo no key >&2; exit 1"), "plan").exits(2).says("no key");
}

#[test]
fn a_programs_last_words_are_shown_and_masked() {
    let case = Case::offline();
    let words = "echo touch your key from-a-secret CANARY >&2";
    let script = format!("{words}; exec sleep 1000");
    at_deadline("touch your key", |timeout| {
        run_script(&case, &script, &format!("plan --var TOKEN=CANARY --timeout {timeout}"))
    })
    .exits(2)
    .says("waiting for <command sh at p/bootapply.yaml:4>")
    .says("timed out")
    .says("touch your key *** ***");
    run_script(&case, &format!("printf %0100000d 0 >&2; printf ' ' >&2; {words}; exit 1"), "plan --var TOKEN=CANARY")
        .exits(2)
        .says("touch your key *** ***");
}

#[test]
fn reading_stops_once_the_input_passes_its_limit() {
    let case = Case::offline();
    let large = "{command: [head, -c, '100000000', /dev/zero]}, ".repeat(3);
    let endless = "{command: [sleep, '1000']}, ".repeat(12);
    bootstrap(&case, &format!("stages:\n- {{name: s, sources: [{large}{endless}{{command: [touch, ran]}}]}}"));
    case.run("plan p --allow-commands").exits(2).says_once("256 MiB in all").never_says("timed out");
    assert!(!case.file("p/ran").exists());
}

#[test]
fn a_kustomization_inflates_charts_only_when_commands_are_allowed() {
    let case = Case::offline();
    write_chart(&case);
    std::fs::rename(case.file("p/chart"), case.file("p/web")).unwrap();
    case.write("p/web/values.yaml", "colour: red\n");
    case.write("p/kustomization.yaml", "helmGlobals: {chartHome: .}\nhelmCharts: [{name: web, releaseName: shop}]\n");
    run_with(&case, &["kustomize", "helm"], "render -k p").exits(2).says("pass --allow-commands");
    assert_eq!(names(run_with(&case, &["kustomize", "helm"], "render -k p --allow-commands -o json")), ["shop"]);
}

/// Answers each request with the head and the body that `answer` gives.
fn serve_raw(answer: impl Fn() -> (&'static str, Vec<u8>) + Send + 'static) -> Server {
    Server::tcp(("127.0.0.1", 0), move |mut stream| {
        let (head, body) = answer();
        async move {
            let _ = stream.read(&mut [0; 4096]).await;
            let head = format!("HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n", body.len());
            let _ = stream.write_all(&[head.as_bytes(), &body].concat()).await;
        }
    })
}

#[test]
fn a_gzip_encoded_download_is_read_and_checked() {
    let case = Case::offline();
    let sums =
        case.input(&[config_map("packed", "")]).shell("gzip -k in.yaml && sha256sum in.yaml in.yaml.gz").exits(0);
    let packed = std::fs::read(case.file("in.yaml.gz")).unwrap();
    let serve = |body: Vec<u8>| serve_raw(move || ("200 OK\r\ncontent-encoding: gzip", body.clone()));
    let (whole, cut) = (serve(packed.clone()), serve(packed[..packed.len() - 4].to_vec()));
    let render =
        |server: &Server, sum: &str| case.run(&format!("render -o json http://127.0.0.1:{}/{sum}", server.port));
    for line in sums.stdout.lines() {
        assert_eq!(names(render(&whole, &format!("#sha256={}", &line[..64]))), ["packed"]);
    }
    render(&whole, &format!("#sha256={}", "0".repeat(64))).exits(2).says("checksum is wrong");
    render(&cut, "").exits(2).says("gzip encoding is damaged");
}

#[test]
fn a_download_is_not_repeated_before_its_retry_after() {
    let case = Case::offline();
    // As a rate limiter does, it turns away for good a client that comes back too soon.
    let first = std::sync::OnceLock::new();
    let limiter = serve_raw(move || match first.set(Instant::now()) {
        Ok(()) => ("503 Busy\r\nretry-after: 1", Vec::new()),
        Err(_) if first.get().unwrap().elapsed().as_secs() < 1 => ("403 Banned", Vec::new()),
        Err(_) => ("200 OK", config_map("fetched", "").into_bytes()),
    });
    assert_eq!(names(case.run(&format!("render -o json http://127.0.0.1:{}/", limiter.port))), ["fetched"]);
    let closed = serve_raw(|| ("429 Slow Down\r\nretry-after: 3600", Vec::new()));
    case.run(&format!("render http://127.0.0.1:{}/", closed.port)).exits(2).says("asks for a pause of 3600s");
}

#[test]
fn a_frozen_copy_appears_whole_or_not_at_all() {
    let case = Case::offline();
    case.input(&config_maps(500)).shell("mkdir existing").exits(0);
    for directory in ["new/frozen", "existing"] {
        // The kernel kills the command when a file passes 4 KiB.
        assert_ne!(case.shell(&format!("ulimit -c 0 -f 4; $0 render in.yaml --output-dir {directory}")).code, Some(0));
        assert!(!case.file(directory).join("bootapply.yaml").exists());
        case.run(&format!("plan {directory}")).exits(2);
        case.run(&format!("render in.yaml --output-dir {directory}")).exits(0);
        assert_eq!(case.run(&format!("render {directory} -o json")).items().len(), 500);
    }
    let mode = |directory| case.file(directory).metadata().unwrap().permissions().mode();
    assert_eq!(mode("new/frozen"), mode("existing"));
}
