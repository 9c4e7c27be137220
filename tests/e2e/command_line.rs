//! Help, variables, terminals, and the ways in which the command is installed.

use crate::support::*;

const COMMANDS: [&str; 10] =
    ["apply", "render", "plan", "diff", "status", "wait", "delete", "rbac", "completions", "man"];

#[test]
fn every_command_has_help_with_an_example_a_man_page_and_completions() {
    let case = Case::offline();
    case.run("--version").exits(0).says(concat!("bootapply ", env!("CARGO_PKG_VERSION")));
    case.run("man").exits(0).says(".TH bootapply 1");
    for command in COMMANDS {
        case.run(&format!("{command} --help")).exits(0).says("Example").says(&format!("  bootapply {command} "));
        case.run(&format!("man {command}")).exits(0).says(&format!(".TH bootapply-{command} 1"));
    }
    case.shell("source <($0 completions bash) && COMP_WORDS=(bootapply apply --str) COMP_CWORD=2 && _bootapply bootapply --str apply && echo $COMPREPLY").exits(0).says("--strict");
    case.run("completions zsh").exits(0).says("#compdef bootapply");
}

#[test]
fn bad_usage_exits_two() {
    let case = Case::shared();
    case.input(&[config_map("c", "")]);
    for words in [
        "",
        "apply",
        "apply in.yaml --timeout 5",
        "apply in.yaml --timeout 0",
        "apply in.yaml --strict --best-effort",
        "apply in.yaml --concurrency 0",
    ] {
        case.run(words).exits(2);
    }
    assert!(!case.has("configmaps/c"));
}

#[test]
fn variables_tune_a_run_and_flags_win() {
    let case = Case::shared();
    case.input(&[config_map("Bad", "")]);
    run(case.command("apply -R -f in.yaml").env("BOOTAPPLY_BEST_EFFORT", "1").env("BOOTAPPLY_STRICT", "")).exits(0);
    run(case.command("apply in.yaml").env("BOOTAPPLY_BEST_EFFORT", "false")).exits(1);
    run(case.command("apply in.yaml --strict").env("BOOTAPPLY_BEST_EFFORT", "true")).exits(1);
    run(case.command("apply in.yaml --on-conflict=fail").env("BOOTAPPLY_FORCE_CONFLICTS", "1")).exits(1);
    run(case.command("apply in.yaml --force-conflicts").env("BOOTAPPLY_ON_CONFLICT", "fail")).exits(1);
    run(case.command("plan in.yaml -n flag").env("BOOTAPPLY_NAMESPACE", "variable")).exits(0).says("(flag)");
}

#[test]
fn a_terminal_gets_colour_and_a_live_line_unless_no_color_is_set() {
    let case = Case::shared();
    let on_terminal = |no_color| {
        let ran = at_deadline("0 of 1 ready", |timeout| {
            // Each run has something to create.
            case.input(&[config_map(&format!("c{timeout}"), ""), deployment("web", "")]);
            let mut terminal = case.program("script", "--quiet --return /dev/null --command");
            terminal.arg(format!("'{BINARY}' apply in.yaml --wait --timeout {timeout}"));
            run(terminal.env("TERM", "xterm").env("NO_COLOR", no_color))
        });
        ran.exits(1)
    };
    on_terminal("").says("\u{1b}[32mcreated");
    on_terminal("1").never_says("\u{1b}");
}

#[test]
fn it_works_as_a_kubectl_plugin() {
    let case = Case::shared();
    std::os::unix::fs::symlink(BINARY, case.input(&[config_map("c", "")]).file("kubectl-bootapply")).unwrap();
    let plugin =
        |words| run(case.program(testbed::binaries::find("kubectl"), words).env("PATH", case.file(""))).exits(0);
    plugin("bootapply apply --help").says("Usage: kubectl bootapply apply");
    plugin("bootapply apply in.yaml").says("configmap/c created");
}

#[test]
fn the_list_of_a_sources_keys_repeats_none() {
    let case = Case::offline();
    case.write(
        "p/bootapply.yaml",
        "{apiVersion: bootapply/v1, kind: Bootstrap, stages: [{name: a, sources: [{zzz: x}]}]}",
    );
    case.run("plan p").exits(2).says_once("variables").says_once("sha256");
}

#[test]
fn the_short_help_fits_a_screen_and_a_man_page_is_readable_on_a_terminal() {
    let case = Case::offline();
    let help = case.run("apply -h").exits(0).says("--prune").says("--help").never_says("--adopt-from").stdout;
    assert!(help.lines().count() <= 50 && help.find("Examples:") < help.find("Options:"), "{help}");
    case.run("apply --help").exits(0).says("--adopt-from").says("BOOTAPPLY_WAIT").says("kind: Bootstrap");
    let mut terminal = case.program("script", "--quiet --return /dev/null --command");
    run(terminal.arg(format!("'{BINARY}' man apply"))).exits(0).says("--adopt-from").never_says(".TH");
}
