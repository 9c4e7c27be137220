//! Which files are read, in which order, and what is said about the rest.

use std::os::unix::fs::symlink;

use crate::support::*;

fn names(ran: Ran) -> Vec<Value> {
    ran.items().iter().map(|item| item["metadata"]["name"].clone()).collect()
}

#[test]
fn directories_are_walked_in_path_order_and_other_files_are_counted() {
    let case = Case::offline();
    for (path, name) in [
        ("d/b.YML", "3"),
        ("d/a/z.yaml", "2"),
        ("d/a-b.yaml", "1"),
        ("d/.hidden/x.yaml", "no"),
        ("d/.x.yaml", "no"),
        ("d/notes.txt", "no"),
        ("out/l.yaml", "5"),
    ] {
        case.write(path, &config_map(&format!("'{name}'"), ""));
    }
    case.write("d/c.Json", r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "4"}}"#);
    symlink("../out", case.file("d/link")).unwrap();
    assert_eq!(names(case.run("render d -o json").says("or .json: 1; -v lists them")), ["1", "2", "3", "4", "5"]);
    case.run("render d -v").says("skipped d/notes.txt");
    assert_eq!(names(case.shell("$0 render -o json d/notes.txt - <(cat d/b.YML) < out/l.yaml")), ["no", "5", "3"]);
}

#[test]
fn identical_duplicates_merge_and_differing_ones_name_both_places() {
    let case = Case::offline();
    case.write("a.yaml", &config_map("c", "a: b"));
    case.write("b.yaml", &config_map("c", "a: 'b'"));
    assert_eq!(names(case.run("render . -o json")), ["c"]);
    case.write("b.yaml", &format!("\n\n{}", config_map("c", "a: c")));
    case.run("render .").exits(2).says("b.yaml:4").says("a.yaml:2");
    case.write("b.yaml", &config_map("c", "a: c").with("namespace: default"));
    case.run("plan .").exits(2).says("b.yaml:2").says("a.yaml:2");
}

#[test]
fn local_config_and_helm_tests_are_left_out() {
    let case = Case::offline();
    let marked = |name, key, value| config_map(name, "").annotated(key, value);
    let (local, hook) = ("config.kubernetes.io/local-config", "helm.sh/hook");
    case.input(&[
        marked("a", local, "true"),
        marked("b", local, "false"),
        marked("c", hook, "test"),
        marked("d", hook, "pre-install"),
    ]);
    let ran = case
        .shell("$0 render - -o json < in.yaml")
        .says("Helm hook (test) is no part of an install")
        .says("warning: <stdin>:23: this Helm hook (pre-install)");
    assert_eq!(names(ran), ["b", "d"]);
}

#[test]
fn no_objects_is_an_error_unless_allowed() {
    let case = Case::offline();
    case.write("d/empty.yaml", "# nothing\n---\n");
    case.run("render d").exits(2).says("no objects in d").says("--allow-empty");
    assert!(case.run("render d --allow-empty -o json").items().is_empty());
}

#[test]
fn kustomizations_and_charts_must_be_rendered_first() {
    let case = Case::offline();
    case.write("overlay/kustomization.yaml", "resources: []");
    case.write("chart/Chart.yaml", "name: chart");
    case.run("render .").exits(2).says("-k ./overlay").says("chart: ./chart");
}

#[test]
fn what_cannot_be_read_is_named_with_its_cause() {
    let case = Case::offline();
    let script = r"mkdir d && cd d && mkfifo pipe.yaml && ln -s /dev/zero device.yaml && ln -s absent dangling.yaml && ln -s . loop \
        && ln -s self.yaml self.yaml && printf '\x7fELF\0\0\xff' > binary.yaml && : > locked.yaml && chmod 0 locked.yaml \
        && exec unshare --map-user=1 $0 render .";
    let ran = case
        .shell(script)
        .exits(2)
        .says("pipe.yaml: this is a pipe")
        .says("device.yaml: this is a pipe, socket or device");
    ran.says("dangling.yaml: the link to absent")
        .says("loop: the link loops back")
        .says("self.yaml: the link")
        .says("binary.yaml:1")
        .says("locked.yaml: cannot be read");

    case.input(&[config_map("c", "")])
        .shell(r"mkdir odd && cp in.yaml odd/$'\xff.yaml' && $0 render odd")
        .exits(0)
        .says("name is not UTF-8")
        .says("name: c");
}

#[test]
fn input_that_never_ends_is_given_up_at_the_deadline() {
    let case = Case::offline();
    let running = Running::start(case.command("render - --timeout 3s").stdin(std::process::Stdio::piped()));
    running.finish().exits(2).says("waiting for the end of standard input").says("timed out");
}

#[test]
fn what_pasting_leaves_in_a_file_is_named() {
    let case = Case::offline();
    for (text, message) in [
        ("```yaml\nkind: Secret\n```\n", "in.yaml:1: a Markdown code fence"),
        ("// exported\n{\n  \"kind\": \"Secret\"\n}\n", "in.yaml:1: '//' does not start a comment"),
        ("apiVersion:\u{a0}v1\nkind: Secret\n", "in.yaml:1: a no-break or other special space follows"),
        ("kind: Secret\napiVersion:\u{a0}v1\nmetadata: {}\n", "in.yaml:2: a no-break or other special space follows"),
    ] {
        case.input(&[text.to_owned()]).run("render in.yaml").exits(2).says(message);
    }
}

#[test]
fn a_pipe_without_bytes_is_an_error_even_beside_other_input() {
    let case = Case::offline();
    case.input(&[config_map("c", "")]);
    case.shell("$0 render in.yaml <(false)").exits(2).says("gave no bytes");
    case.shell("true | $0 render in.yaml -").exits(2).says("<stdin>: the pipe gave no bytes");
    case.shell("$0 render in.yaml <(false) --allow-empty").exits(0);
}

#[test]
fn excluded_files_and_directories_are_not_read() {
    let case = Case::offline();
    for (path, name) in [("d/a.yaml", "a"), ("d/sub/b.yaml", "b"), ("d/sub/c.yaml", "c"), ("d/old/e.yaml", "e")] {
        case.write(path, &config_map(name, ""));
    }
    case.write("d/sub/values.yaml", "colour: red");
    assert_eq!(names(case.run("render d -o json --exclude old/ --exclude sub/*.yaml --exclude !c.yaml")), ["a", "c"]);
    assert_eq!(names(case.run("render d -o json --exclude values.yaml --exclude d/old")), ["a", "b", "c"]);
}

#[test]
fn a_mistyped_or_encrypted_secret_is_refused_without_its_value() {
    let case = Case::offline();
    for (rest, message) in [
        ("stringData: {password:hunter2}", "has no value"),
        ("stringData: {password: é,hunter2}", "has no value"),
        ("stringData:\n  password=hunter2: x", "not valid"),
        ("data: {k: 'ENC[hunter2]'}\nsops: {mac: x}", "sops decrypt"),
    ] {
        case.input(&[object("v1", "Secret", "s", rest)])
            .run("render in.yaml")
            .exits(2)
            .says(message)
            .never_says("hunter2");
    }
    case.input(&[object("v1", "Secret", "s", "stringData:\n  a: é\n  blank:\n  c: d")]).run("render in.yaml").exits(0);
}

#[test]
fn generated_flow_syntax_never_panics_the_parser() {
    let directory = tempfile::tempdir().unwrap();
    let load = |text: &str| {
        std::fs::write(directory.path().join("t"), text).unwrap();
        bootapply::load(&[directory.path().join("t")], &bootapply::LoadOptions::default())
    };
    assert!(load("é: {a: !x, b: 1}").unwrap_err().to_string().contains("t:1: invalid YAML: a leading '!'"));
    assert!(load(&config_map("c", "a: 'wow !x, ok'")).is_ok());
    let pieces = [
        "!", "!x", "!<a,b>", "!!", ",", ",", "{", "[", "]", "}", ": ", ":", " ", "\n", "'", "\"", "\\", "é", "&a", "#",
        "%", "|", "? ",
    ];
    for mut rng in seeds() {
        let mut document = || (0..rng.usize(1..9)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>();
        let text: String = (0..5000).map(|_| format!("---\nk: [{}\n", document())).collect();
        assert!(matches!(load(&text), Err(bootapply::Error::Input(problems)) if problems.len() >= 4000));
    }
}
