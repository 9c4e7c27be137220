//! Marker values in Secrets and credentials never come out, but from `render`.

use base64::prelude::*;

use crate::support::*;

const MARKER: &str = "s3cr3tMarker";
const NUMBER: &str = "918273645";

/// Base64 spells a text in one of three ways, by where it starts.
fn spellings(text: &str) -> impl Iterator<Item = String> {
    let encoded = (0..3).map(move |skip| BASE64_STANDARD.encode(&text[skip..skip + (text.len() - skip) / 3 * 3]));
    encoded.chain([text.to_owned()])
}

#[test]
fn no_command_lets_a_marker_out_through_any_failure() {
    let case = Case::shared();
    let token = case.plane().token(User::Admin);
    let forbidden: Vec<_> = [MARKER, NUMBER, token].into_iter().flat_map(spellings).collect();
    let check = |words: &str| {
        let mut command = case.command(&format!("{words} -vv --timeout 20s --missing-timeout 0"));
        let ran = run(command.env("RUST_LOG", "trace").env("RUST_BACKTRACE", "1"));
        assert_eq!(forbidden.iter().find(|form| ran.all().contains(*form)), None, "{words}:\n{}", ran.all());
        ran
    };
    let every_command = |code| {
        for words in [
            "plan",
            "plan -o json",
            "diff",
            "diff -o json",
            "apply --dry-run",
            "status",
            "rbac --service-account a/b",
            "delete --dry-run",
            "apply -o json",
        ] {
            check(&format!("{words} in.yaml"));
        }
        check("apply in.yaml --wait --applyset secrets/set --prune").exits(code);
    };
    let raw = |rest: &str| object("v1", "Secret", "raw", rest);
    let encoded = BASE64_STANDARD.encode(MARKER);

    for broken in [
        secret("s", &format!("a: {NUMBER}")),
        secret("s", &format!("a: [{MARKER}]")),
        secret("s", &format!("a: \"{MARKER}")),
        secret("s", &format!("a: *{MARKER}")),
        secret("s", &format!("a: !{MARKER} x, b: !!int {MARKER}")),
        raw(&format!("stringData: {MARKER}")),
        raw(&format!("data: {{a: {MARKER}!}}")),
        raw(&format!("stringData:\n  a: x\n{MARKER}")),
        secret("s", &format!("a: {MARKER}")) + &secret("s", &format!("a: {MARKER}2")),
        format!("{{\"kind\": \"Secret\", \"data\": {{\"a\": {MARKER}}}"),
    ] {
        case.input(&[broken]);
        every_command(2);
    }

    case.input(&[secret("old", &format!("a: {MARKER}")), raw(&format!("immutable: true\ndata: {{a: {encoded}}}"))])
        .kubectl("apply -f in.yaml")
        .exits(0);
    every_command(0);
    case.run("render in.yaml").says(MARKER);
    case.input(&[config_map("only", "")]);
    check("diff in.yaml --applyset secrets/set --prune").exits(1).says("secret/old would be pruned");
    check("wait secret/old --for deleted --timeout 1s");

    let webhook = Webhook::installed(&case, "secrets");
    let _server = webhook.serve(|object| {
        let echo = format!("{object} {MARKER}");
        json!({ "allowed": object["metadata"]["name"] == "set", "warnings": [if object["metadata"]["name"] == "set" { "" } else { &echo }], "status": { "message": echo } })
    });
    case.input(&[
        secret("old", &format!("a: {MARKER}-new")),
        raw(&format!("immutable: true\nstringData: {{a: other-{MARKER}}}")),
        secret("docker", &format!(".dockerconfigjson: {MARKER}")) + "type: kubernetes.io/dockerconfigjson\n",
        object("v1", "Secret", "typo", &format!("stringdata: {{a: {MARKER}}}")),
    ]);
    every_command(1);
    case.input(&[secret("old", "")]);
    check("delete in.yaml --yes --applyset secrets/set").exits(1).says("denied the request");

    case.input(&[secret("s", "a: '${VALUE}'")]).write("vars", &format!("{MARKER}\n"));
    check("apply in.yaml --var-file vars").exits(2);
    check(&format!("apply in.yaml --var VALUE={MARKER} --var UNUSED={MARKER}")).exits(1);

    let exec = |script: String| json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script] } });
    for user in [
        json!({ "token": MARKER }),
        json!({ "token": format!("{MARKER}\n{MARKER}") }),
        json!({ "token": [MARKER] }),
        json!({ "username": "u", "password": MARKER }),
        json!({ "client-certificate-data": encoded, "client-key-data": encoded }),
        json!({ "client-certificate-data": BASE64_STANDARD.encode(case.plane().authority.identity().certificate), "client-key-data": MARKER }),
        exec(format!("echo {MARKER}; echo {MARKER} >&2; exit 1")),
        exec(format!("echo {MARKER}")),
    ] {
        case.edit_kubeconfig(|config| config["users"][0]["user"] = user);
        assert_ne!(check("apply in.yaml").code, Some(0));
    }
    case.write("kubeconfig", &format!("users:\n- user:\n    token: {MARKER}\n  bad: [\n"));
    check("apply in.yaml").exits(2);
    case.edit_kubeconfig(|config| {
        config["clusters"][0]["cluster"]["proxy-url"] =
            format!("http://user:{MARKER}@127.0.0.1:{}", testbed::free_port()).into()
    });
    check("wait --timeout 1s").exits(3);
    let echoed = token.to_owned();
    let _relay = case.relay(move |_| Action::Answer(502, format!("bad gateway for Bearer {echoed}")));
    at_deadline("bad gateway", |timeout| check(&format!("wait --timeout {timeout}"))).exits(3);
    check(&format!("wait --endpoint http://user:{MARKER}@127.0.0.1/")).exits(2);
    run(case.command("apply --help").env("BOOTAPPLY_TOKEN", MARKER)).never_says(MARKER);
}

#[test]
fn sops_ciphertext_is_refused_in_a_list_and_in_a_secrets_value() {
    let case = Case::offline();
    let cipher = "ENC[AES256_GCM,data:bm90aGluZw==,iv:AAAA,tag:AAAA,type:str]";
    let item = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c}}, data: {{a: '{cipher}'}}}}");
    for encrypted in [
        format!("apiVersion: v1\nkind: List\nitems: [{item}]\nsops: {{mac: '{cipher}'}}\n"),
        secret("s", &format!("a: '{cipher}'")),
        object("v1", "Secret", "s", &format!("data: {{a: '{cipher}'}}")),
        object("v1", "Secret", "s", &format!("data: {{a: {}}}", BASE64_STANDARD.encode(format!("key: {cipher}")))),
    ] {
        case.input(&[encrypted]).run("plan in.yaml").exits(2).says("in.yaml:").says("encrypted with sops");
    }
}

#[test]
fn a_canary_in_a_secret_or_a_variable_comes_out_of_no_other_object_and_no_program() {
    const OLD: &str = "0ldCanary0ld";
    const IN_VARIABLE: &str = "t0k3nCanary";
    let case = Case::shared();
    let forbidden: Vec<_> = [MARKER, OLD, IN_VARIABLE].into_iter().flat_map(spellings).collect();
    let check = |words: &str, password: &str| {
        let flags = format!("--allow-commands --var PW={password} --var TOKEN={IN_VARIABLE} --missing-timeout 0 -v");
        let ran = case.run(&format!("{words} p {flags}"));
        assert_eq!(forbidden.iter().find(|form| ran.all().contains(*form)), None, "{words}:\n{}", ran.all());
        ran
    };
    // Returns what the apply said, which comes last.
    let every_command = |password: &str| {
        for words in ["plan", "diff", "diff --stat", "diff --read-only", "status", "apply --dry-run"] {
            check(words, password);
            check(&format!("{words} -o json"), password);
        }
        for words in ["rbac --service-account a/b", "delete --dry-run --applyset set", "release --dry-run"] {
            check(words, password);
        }
        check("apply --applyset set --prune", password)
    };
    let stages = "stages: [{name: s, sources: [{path: in.yaml}, {command: [sh, script, '${TOKEN}']}]}]";
    case.write("p/bootapply.yaml", &format!("apiVersion: bootapply/v1\nkind: Bootstrap\n{stages}\n"));
    case.write("p/script", &format!("echo '{}'", config_map("made", "")));
    let with = |more: &str| {
        let web = workload("Deployment", "web", "", "", "env: [{name: URL, value: 'db://u:${PW}@db'}]");
        let file = config_map("settings", r#"file: "user: u \npassword: ${PW}\n""#);
        case.write("p/in.yaml", &[&secret("s", "password: '${PW}'"), &web, &file, more].concat());
    };

    with("");
    every_command(OLD).exits(0);
    check("diff", MARKER).exits(1).says("db://u:***@db").says("password: ***");
    every_command(MARKER).exits(0);

    with(&config_map("refused", "").with("labels: {a: 'not valid ${PW}'}"));
    every_command(MARKER).exits(1).says("not valid ***");

    case.write("p/script", &format!("echo \"$1 is refused for {MARKER}\" >&2; exit 1"));
    every_command(MARKER).exits(2).says("*** is refused for ***");
    check("render", MARKER).exits(2);
}

#[test]
fn a_canary_in_a_charts_values_comes_out_of_no_command() {
    const CANARIES: [&str; 3] = ["f1leCanaryValue", "m4pCanaryValue", "c0mmandCanaryValue"];
    let [in_file, in_map, in_command] = CANARIES;
    let case = Case::shared();
    let forbidden: Vec<_> = CANARIES.into_iter().flat_map(spellings).collect();
    let check = |words: &str| {
        let command = case.command(&format!("{words} --missing-timeout 0 -vv"));
        let ran = run(&mut crate::charts::with_helm(command));
        assert_eq!(forbidden.iter().find(|form| ran.all().contains(*form)), None, "{words}:\n{}", ran.all());
        ran
    };
    // Returns what the apply said.
    let every_command = || {
        for words in [
            "plan",
            "diff",
            "diff -o json",
            "status",
            "rbac --service-account a/b",
            "delete --dry-run",
            "release --dry-run",
        ] {
            check(&format!("{words} p --allow-commands"));
        }
        let applied = check("apply p --allow-commands --applyset set --prune");
        check("status --applyset set");
        applied
    };
    let values = format!("[values.yaml, {{map: {in_map}}}, {{command: [cat, printed]}}]");
    let stages = format!("stages: [{{name: s, sources: [{{chart: chart, values: {values}}}]}}]");
    case.write("p/bootapply.yaml", &format!("apiVersion: bootapply/v1\nkind: Bootstrap\n{stages}\n"));
    case.write("p/values.yaml", &format!("file: {in_file}"));
    case.write("p/printed", &format!("printed: {in_command}"));
    case.write("p/chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n");
    let with = |more: &str| {
        let stored = secret("s", "file: '{{ .Values.file }}', map: '{{ .Values.map }}'");
        // What a command prints is hidden even if no Secret holds it.
        let copies = config_map("c", "all: '{{ .Values.file }} {{ .Values.map }} {{ .Values.printed }}'");
        case.write("p/chart/templates/all.yaml", &[&stored, &copies, more].concat());
    };

    with("");
    check("diff p --allow-commands").exits(1).says("*** *** ***");
    every_command().exits(0);
    with(&config_map("refused", "").with("labels: {a: 'not valid {{ .Values.file }} {{ .Values.printed }}'}"));
    every_command().exits(1).says("not valid *** ***");
    with("{{ fail (toJson .Values) }}");
    every_command().exits(2).says("\"map\":\"***\"");
    check("render p --allow-commands").exits(2);
    case.write("p/values.yaml", &format!("file: \"{in_file}"));
    check("apply p --allow-commands").exits(2).says("values.yaml:");
}

#[test]
fn a_variable_from_the_environment_or_a_file_is_masked_without_any_secret() {
    let case = Case::shared();
    case.write("password", MARKER);
    for flag in ["--var PW", "--var-from-file PW=password"] {
        let check = |words: &str| {
            run(case.command(&format!("{words} in.yaml --var SIZE=not-a-secret {flag}")).env("PW", MARKER))
                .never_says(MARKER)
        };
        case.input(&[config_map("c", "url: 'db://u:${PW}@db', size: '${SIZE}'")]);
        check("diff").exits(1).says("db://u:***@db").says("not-a-secret");
        case.input(&[config_map("c", "").with("labels: {a: 'not valid ${PW}'}")]);
        check("apply").exits(1).says("not valid ***");
    }
}

#[test]
fn no_program_inherits_the_token() {
    let case = Case::offline();
    case.write("bin/kustomize", "#!/bin/sh\necho \"${0##*/} saw [$BOOTAPPLY_TOKEN] [$OTHER]\" >&2; exit 1\n");
    case.shell("chmod +x bin/kustomize; cp bin/kustomize bin/helm; cp bin/kustomize bin/own").exits(0);
    case.write("chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n");
    case.write("k/kustomization.yaml", "resources: []\n");
    for (name, source) in [("kustomize", "kustomize: k"), ("helm", "chart: chart"), ("own", "command: [own]")] {
        let stages = format!("stages: [{{name: s, sources: [{{{source}}}]}}]");
        case.write("bootapply.yaml", &format!("apiVersion: bootapply/v1\nkind: Bootstrap\n{stages}\n"));
        let mut command = case.command("render bootapply.yaml --allow-commands");
        command.env("PATH", case.file("bin")).env("BOOTAPPLY_TOKEN", MARKER).env("OTHER", "kept");
        run(&mut command).exits(2).says(&format!("{name} saw [] [kept]"));
    }
}

#[test]
fn a_value_in_the_wrong_format_is_not_repeated() {
    let schema = "properties: {spec: {type: object, properties: {key: {type: string, format: byte}}}}";
    let ran = Case::shared().apply(&[crd(schema), widget("w", &format!("key: {MARKER}!"))], "");
    ran.exits(1).says("spec.key in body must be of type byte").never_says(MARKER);
}
