//! What commands print: how much, how often and in which order.

use crate::support::*;

fn broken(name: &str) -> String {
    object("v1", "ConfigMap", name, &format!("typo-{name}: 1"))
}

#[test]
fn quiet_prints_only_what_changed_or_failed_and_the_total() {
    let case = Case::shared();
    case.apply(&[config_map("same", "")], "").exits(0);
    let ran = case.apply(&[config_map("same", ""), config_map("new", ""), broken("bad")], "--quiet").exits(1);
    let ran = ran.says("configmap/new created").says("typo-bad").never_says("configmap/same").never_says("using ");
    ran.total("1 created, 0 configured, 1 unchanged, 1 failed");

    assert_eq!(case.apply(&[config_map("same", "")], "-q").exits(0).all().trim().lines().count(), 1);
    assert_eq!(case.run("apply in.yaml -q -o json").exits(0).events().len(), 1);
    case.input(&[config_map("same", ""), config_map("absent", "")]);
    case.run("status in.yaml -q")
        .says("configmap/absent")
        .never_says("configmap/same")
        .total("partial: 1 of 2 ready, 1 missing");
}

#[test]
fn a_failure_is_told_in_full_once() {
    let case = Case::shared();
    case.input(&[broken("bad")]);
    case.run("apply in.yaml").exits(1).says_once("typo-bad").says(&case.expand("configmap/bad failed ($NS)\n"));
    case.run("diff in.yaml").exits(4).says_once("typo-bad");
    let orphan = config_map("orphan", "").depending_on("apps/namespaces/$NS/Nonesuch/x");
    case.apply(&[orphan], "").exits(1).says_once("the server has no kind");
}

#[test]
fn diffs_and_closing_lists_follow_the_input_whichever_reply_comes_first() {
    let case = Case::shared();
    let positions = |text: &str, words: [&str; 3]| words.map(|word| text.find(word).unwrap());
    // Secrets and ConfigMaps are in an earlier tier than Services, so they are always answered first.
    case.input(&[service("z-first", ""), config_map("second", ""), secret("a-third", "")]);
    for format in ["text", "json"] {
        let diff = case.run(&format!("diff in.yaml -o {format}")).exits(1).stdout;
        assert!(positions(&diff, ["z-first", "second", "a-third"]).is_sorted(), "{diff}");
    }
    let errors = case.apply(&[service("z", "typo-z: 1"), broken("m"), broken("a")], "").exits(1).stderr;
    assert!(positions(&errors, ["typo-z", "typo-m", "typo-a"]).is_sorted(), "{errors}");
}

#[test]
fn a_log_gets_no_line_for_a_count_that_changes() {
    let case = Case::shared();
    let set_ready = |ready: u32| {
        let counts = json!({ "observedGeneration": 1, "replicas": 5, "updatedReplicas": 5, "readyReplicas": ready });
        case.set_status("deployments/web", counts);
    };
    case.apply(&[deployment("web", "replicas: 5")], "").exits(0);
    set_ready(0);
    let mut running = case.spawn("apply in.yaml --wait -o json");
    for ready in 0..4 {
        set_ready(ready);
        running.awaits(&format!("5 updated, {ready} ready"));
    }
    testbed::signal(running.id(), "INT");
    running.finish().says_once("deployment.apps/web progressing");
}

#[test]
fn status_in_a_narrow_terminal_gives_each_object_two_lines() {
    let case = Case::shared();
    case.apply(&[config_map("settings", "")], "").exits(0);
    let at = |columns: u32| {
        let mut terminal = case.program("script", "--quiet --return /dev/null --command");
        run(terminal.arg(format!("stty cols {columns} rows 24; '{BINARY}' status in.yaml")).env("NO_COLOR", "1"))
            .exits(0)
    };
    at(160).says("STATUS");
    at(40).never_says("STATUS").says("\n  ready: ");
}

#[test]
fn plan_warns_offline_of_a_misspelt_kind_and_of_a_removed_version() {
    let case = Case::offline();
    case.input(&[object("apps/v1", "Deploymnet", "web", ""), object("batch/v1beta1", "CronJob", "tidy", "")]);
    let ran = case.run("plan in.yaml").exits(0).says("warning: in.yaml:2").says("did you mean Deployment in apps/v1?");
    ran.says("CronJob was removed from batch/v1beta1 in Kubernetes 1.25").says("change the apiVersion to batch/v1,");
    case.input(&[deployment("web", ""), widget("w", "")]).run("plan in.yaml").exits(0).never_says("warning");
}

#[test]
fn a_timeout_says_once_how_to_exempt_an_object() {
    let case = Case::shared();
    let ran = at_deadline("deployment.apps/b progressing", |timeout| {
        case.apply(&[deployment("a", ""), deployment("b", "")], &format!("--wait --timeout {timeout}"))
    })
    .exits(1);
    ran.says_once("exempt an object with the annotation bootapply/wait");
}

#[test]
fn the_kind_of_a_failure_is_its_cause_whether_or_not_it_is_retried() {
    let case = Case::shared();
    let failure = |ran: Ran| ran.exits(1).events().iter().find_map(|event| event.get("failure").cloned()).unwrap();
    case.apply(&[config_map("a", "")], "--applyset one").exits(0);
    assert_eq!(failure(case.run("apply in.yaml --applyset two -o json")), "conflict");
    assert_eq!(failure(case.run("delete in.yaml --applyset two --yes -o json")), "conflict");
    assert_eq!(failure(case.run("apply in.yaml -n absent-$NS --dry-run -o json")), "missing");
    assert_eq!(failure(case.apply(&[widget("w", "")], "--dry-run -o json")), "missing");
    Webhook::installed(&case, "secrets");
    assert_eq!(failure(case.apply(&[secret("s", "")], "--dry-run -o json")), "unavailable");
}

#[test]
fn a_skipped_stage_and_a_shared_warning_are_each_said_once() {
    let case = Case::shared();
    case.write("d/1-bad.yaml", &config_map("Bad", ""));
    case.write("d/2-many.yaml", &config_maps(30).concat());
    for flags in ["", "--quiet"] {
        let ran = case.run(&format!("apply --stages d {flags}")).exits(1).never_says("map-");
        ran.says_once("2-many").says("skipped (30 objects): it needs stage 1-bad");
    }
    let events = case.run("apply --stages d -o json").events();
    assert_eq!(events.iter().filter(|event| event["event"] == "object" && event["outcome"] == "skipped").count(), 30);

    let old =
        |index| object("batch/v1beta1", "CronJob", &format!("c{index}"), "").annotated("helm.sh/hook", "pre-install");
    let ran = case.input(&Vec::from_iter((0..30).map(old))).run("plan in.yaml").exits(0);
    ran.says_once("was removed from").says_once("is applied as a plain object").says("and in 29 more places");
    assert_eq!(case.run("plan in.yaml -v").stderr.matches("was removed from").count(), 30);
    let generated = |index| config_map(&format!("c{index}-"), "").replace("name:", "generateName:");
    case.apply(&Vec::from_iter((0..3).map(generated)), "").exits(0).says_once("only a generateName");
}

#[test]
fn a_warning_that_many_writes_share_is_said_once() {
    let case = Case::shared();
    let maps =
        |value: &str| Vec::from_iter((0..3).map(|index| config_map(&format!("c{index}"), &format!("a: {value}"))));
    case.input(&maps("theirs")).kubectl("apply --server-side --field-manager other -f in.yaml").exits(0);
    case.apply(&maps("ours"), "--on-conflict yield").exits(0).says_once("it yields").says("in 2 more places");
    assert_eq!(case.run("apply in.yaml --on-conflict yield -v").stderr.matches("it yields").count(), 3);
    let events = case.run("apply in.yaml --on-conflict yield -o json").events();
    assert_eq!(events.iter().filter(|event| event["event"] == "warning").count(), 3);
}
