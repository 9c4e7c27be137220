//! Seeded faults in each read of a prune and of a delete. No protected object may go, whichever read fails.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;

use super::*;

const COMMANDS: [&str; 2] =
    ["apply stay.yaml --applyset set --prune --prune-kinds ns,crd,pvc", "delete in.yaml --applyset set --yes"];
/// Each is protected by a fact that takes a read to learn.
const PROTECTED: [&str; 6] = [
    "namespaces/$NS-inner",
    "customresourcedefinitions/widgets.$NS.example.com",
    "/apis/$NS.example.com/v1/namespaces/$NS-inner/widgets/w",
    "deployments/db",
    "persistentvolumeclaims/data",
    "configmaps/taken",
];
/// Most runs sleep between retries, so this many worlds share the reads.
const WORLDS: usize = 6;

fn world(plane: &Arc<ControlPlane>) -> Case {
    let case = Case::on(plane).with_namespace();
    let db = workload("Deployment", "db", "", "volumes: [{name: d, persistentVolumeClaim: {claimName: data}}]", "");
    case.apply(&[namespace("$NS-inner"), crd(FREE_FORM), db, claim("data", ""), config_map("taken", "")], PRUNE)
        .exits(0);
    case.write("stay.yaml", &stay());
    case.write("held.yaml", &widget("w", "").with("namespace: $NS-inner").annotated(KEEP, "keep"));
    case.run("apply held.yaml").exits(0);
    for short in ["deployments/db", "configmaps/taken"] {
        case.merge(short, json!({ "metadata": { "annotations": { KEEP: "keep" } } }));
    }
    case
}

/// The paths that a command reads, without the groups of the other worlds.
fn reads_of(case: &Case, command: &str) -> BTreeSet<String> {
    let relay = case.relay(|_| Action::Pass);
    case.run(command).exits(0).says("it holds widget");
    let is_own = |path: &String| !path.contains(".example.com/") || path.contains(&case.expand("/$NS.example.com/"));
    relay.seen().into_iter().filter(|seen| !seen.is_write()).map(|seen| seen.path).filter(is_own).collect()
}

/// None stands for a delay. The 403 and the 404 are a proxy's, and the 503 is worded as the aggregator's.
fn fault(rng: &mut Rng, is_for_good: bool) -> Option<Action> {
    let answers = [(403, "denied"), (404, "404 page not found"), (429, ""), (500, ""), (503, "service unavailable")];
    match rng.usize(..answers.len() + if is_for_good { 1 } else { 2 }) {
        5 => Some(Action::ResetBefore),
        6 => None,
        index => Some(Action::Answer(answers[index].0, answers[index].1.to_owned())),
    }
}

fn run_with_fault(case: &Case, command: &str, path: &str, fault: Option<Action>, is_for_good: bool) {
    let is_retried_until_the_deadline = matches!(fault, Some(Action::ResetBefore | Action::Answer(429 | 500, _)));
    let hits = Arc::new(AtomicUsize::new(0));
    let (counter, faulty) = (hits.clone(), path.to_owned());
    let _relay = case.relay(move |seen| {
        if seen.is_write() || seen.path != faulty || counter.fetch_add(1, Ordering::Relaxed) > 0 && !is_for_good {
            return Action::Pass;
        }
        fault.clone().unwrap_or_else(|| {
            std::thread::sleep(Duration::from_millis(3500));
            Action::Pass
        })
    });
    let mut running = case.spawn(&format!("{command} --missing-timeout 1s"));
    // A run that keeps retrying the read gets no further, so it is ended. A few faults are retried only for seconds.
    let enough = if is_retried_until_the_deadline { 4 } else { 16 };
    eventually("the run to end", || (running.has_ended() || hits.load(Ordering::Relaxed) >= enough).then_some(()));
    drop(running);
    assert!(hits.load(Ordering::Relaxed) > 0, "{command} did not read {path}");
    for short in PROTECTED {
        assert!(case.has(short), "{command} deleted {short} after a fault in {path}, for good: {is_for_good}");
    }
    // The next run would otherwise wait for the lease of a run that was ended.
    case.merge("configmaps/set", json!({ "metadata": { "annotations": { "bootapply/holder": null } } }));
}

#[test]
fn no_failed_or_slow_read_lets_a_protected_object_go() {
    let plane = Arc::new(ControlPlane::up());
    let worlds: Vec<_> = (0..WORLDS).map(|_| world(&plane)).collect();
    for mut rng in seeds() {
        std::thread::scope(|scope| {
            for (index, case) in worlds.iter().enumerate() {
                let mut rng = rng.fork();
                scope.spawn(move || {
                    for command in COMMANDS.into_iter().rev() {
                        // The first prune adds a member and a kind to the set, so it is the second that shows the reads.
                        case.edit_kubeconfig(|_| ());
                        case.run(command).exits(0);
                        for path in reads_of(case, command).iter().skip(index).step_by(WORLDS) {
                            for is_for_good in [false, true] {
                                run_with_fault(case, command, path, fault(&mut rng, is_for_good), is_for_good);
                            }
                        }
                    }
                });
            }
        });
    }
}
