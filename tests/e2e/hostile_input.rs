//! Input past the limits, large input within them, and control characters.

use crate::support::*;

/// Under a 2 GB cap on memory.
fn plan(case: &Case, path: &str) -> Ran {
    case.shell(&format!("ulimit -v 2000000; $0 plan {path} | tail -n 1"))
}

fn sample(rest: &str) -> String {
    object("example.com/v1", "Sample", "s", rest)
}

fn many(count: usize) -> String {
    (0..count)
        .map(|index| {
            format!("---\n{{\"apiVersion\":\"v1\",\"kind\":\"Secret\",\"metadata\":{{\"name\":\"s{index}\"}}}}\n")
        })
        .collect()
}

#[test]
fn each_limit_gives_a_clear_error() {
    let case = Case::offline();
    let laughs: String =
        (1..40).map(|level| format!("l{level}: &l{level} [*l{0}, *l{0}, *l{0}]\n", level - 1)).collect();
    let wide = format!("big: &big {}\nall: [{}]", "x".repeat(1 << 20), "*big, ".repeat(5000));
    for (name, text, limit) in [
        ("flow.yaml", sample(&format!("a: {}", "[".repeat(1_000_000))), "100 levels"),
        ("block.yaml", sample(&format!("a:\n{}x", "- ".repeat(100_000))), "100 levels"),
        ("deep.json", "{\"a\":".repeat(1_000_000), "100 levels"),
        ("laughs.yaml", sample(&format!("l0: &l0 ha\n{laughs}")), "limit of"),
        ("wide.yaml", sample(&wide), "64 MiB"),
        ("many.yaml", many(250_001), "250000 objects"),
    ] {
        case.write(name, &text);
        plan(&case, name).exits(2).says(name).says(limit);
    }
    case.shell("truncate -s 5G huge.yaml").exits(0);
    plan(&case, "huge.yaml").exits(2).says("128 MiB");
    plan(&case, "- < /dev/zero").exits(2).says("128 MiB");
    case.shell("mkdir all && truncate -s 100M all/{a,b,c}.yaml").exits(0);
    plan(&case, "all").exits(2).says("256 MiB in all");
}

#[test]
fn large_input_within_the_limits_is_read() {
    let case = Case::offline();
    case.write("many.yaml", &many(200_000));
    plan(&case, "many.yaml").exits(0).says("200000 objects");
    let keys: String = (0..100_000).map(|key| format!("\n  key{key}: value")).collect();
    let items = case.input(&[sample(&format!("data:{keys}"))]).run("render in.yaml -o json").items();
    assert_eq!(items[0]["data"].as_object().unwrap().len(), 100_000);
}

#[test]
fn control_characters_from_manifests_or_the_server_never_come_out_raw() {
    const HAZARDS: &str = r"\e[2J\a\r\x9b\u202e";
    let case = Case::shared();
    let webhook = Webhook::installed(&case, "secrets");
    let _server = webhook.serve(|_| json!({ "allowed": false, "status": { "message": "\u{1b}]0;title\u{7}\u{9b}" } }));
    let input = [
        role(&format!("\"a{HAZARDS}\""), "get"),
        config_map("c", &format!("key: \"{HAZARDS}\"")),
        secret("s", ""),
        deployment("web", &format!("\"{HAZARDS}\": 1")),
    ];
    case.write("d/\u{1b}[2J.yaml", &input.concat());
    case.write("d/\u{1b}[2J.txt", "");
    for words in [
        "render",
        "render -o json",
        "plan",
        "plan -o dot",
        "diff",
        "diff -o json",
        "apply -v",
        "apply -o json",
        "status",
        "rbac --service-account a/b",
        "delete --yes",
    ] {
        let output = case.run(&format!("{words} d")).all();
        assert!(output.contains("[2J"), "{words}: {output}");
        assert_eq!(output.chars().find(|&c| c.is_control() && c != '\n' || c == '\u{202e}'), None, "{words}");
    }
}
