use std::collections::VecDeque;

use index_vec::index_vec;

use super::{Blocker, Hold, PhaseEnd, Schedule, ScheduleAction};
use crate::manifest::Input;
use crate::plan::tests::{config_map, depending_on, plan, staged, webhook, workload};
use crate::plan::{Order, Plan, PlanOptions, StepId};

/// A schedule whose steps go by name, and whose prefetches end at once.
struct Bench<'a> {
    plan: &'a Plan,
    schedule: Schedule<'a>,
}

impl<'a> Bench<'a> {
    fn new(plan: &'a Plan, concurrency: usize) -> Self {
        Self { plan, schedule: Schedule::new(plan, concurrency) }
    }

    fn step(&self, name: &str) -> StepId {
        self.plan.steps.position(|step| step.id.name == name).unwrap()
    }

    fn succeed(&mut self, name: &str) -> String {
        self.schedule.succeeded(self.step(name));
        self.due()
    }

    fn fail(&mut self, name: &str) -> String {
        self.schedule.failed(self.step(name));
        self.due()
    }

    fn hold(&mut self, name: &str, hold: Hold) -> String {
        self.schedule.holds(self.step(name), hold);
        self.due()
    }

    fn pass(&mut self, phase: usize) -> String {
        self.schedule.gate_passed(phase.into());
        self.due()
    }

    /// The writes, gates and skips that are due.
    fn due(&mut self) -> String {
        let name = |step: StepId| &self.plan.steps[step].id.name;
        let mut words = Vec::new();
        while let Some(action) = self.schedule.next_action() {
            match action {
                ScheduleAction::Prefetch { phase, .. } => self.schedule.prefetched(phase),
                ScheduleAction::Write { step } => words.push(name(step).clone()),
                ScheduleAction::AwaitGate { phase } => words.push(format!("gate {phase:?}")),
                ScheduleAction::Skip { step, blocker: Blocker::Step(need) } => {
                    words.push(format!("skip {} for {}", name(step), name(need)));
                }
                ScheduleAction::Skip { step, blocker } => words.push(format!("skip {} for {blocker:?}", name(step))),
                ScheduleAction::Begin { .. } | ScheduleAction::End { .. } => {}
            }
        }
        words.join(", ")
    }
}

#[test]
fn a_tier_opens_when_the_one_before_is_written_and_concurrency_bounds_it() {
    let plan = plan(&Input::of(vec![workload("web"), config_map("a"), config_map("b"), config_map("c")]));
    let mut bench = Bench::new(&plan, 2);
    assert_eq!(bench.due(), "a, b");
    assert_eq!(bench.succeed("b"), "c");
    assert_eq!(bench.succeed("c"), "");
    assert_eq!(bench.succeed("a"), "web");
    assert_eq!(bench.succeed("web"), "gate 0");
}

#[test]
fn each_weaker_hold_lets_more_pass() {
    let plan = plan(&Input::of(vec![config_map("slow"), config_map("next"), workload("web"), webhook("guard")]));
    let mut bench = Bench::new(&plan, 1);
    assert_eq!(bench.due(), "slow");
    assert_eq!(bench.hold("slow", Hold::LaterTiers), "next");
    assert_eq!(bench.succeed("next"), "");
    assert_eq!(bench.hold("slow", Hold::Interceptors), "web");
    assert_eq!(bench.succeed("web"), "");
    assert_eq!(bench.hold("slow", Hold::Nothing), "guard");
}

#[test]
fn file_order_writes_one_object_at_a_time() {
    let options = PlanOptions { order: Order::Files, ..PlanOptions::default() };
    let plan = Plan::new(&Input::of(vec![workload("web"), config_map("a")]), "default", &options).unwrap();
    let mut bench = Bench::new(&plan, 8);
    assert_eq!(bench.due(), "web");
    assert_eq!(bench.succeed("web"), "a");
}

#[test]
fn a_failure_skips_all_that_needs_it_and_names_the_first_cause() {
    let settings = depending_on(config_map("web-settings"), "root");
    let plan = plan(&Input::of(vec![config_map("root"), settings, workload("web"), workload("free")]));
    let mut bench = Bench::new(&plan, 8);
    assert_eq!(bench.due(), "root");
    assert_eq!(bench.fail("root"), "skip web-settings for root, skip web for root, free");
    assert_eq!(bench.succeed("free"), "");
}

#[test]
fn a_webhook_that_blocks_a_write_is_applied_out_of_turn_and_once() {
    let plan = plan(&staged(vec![(vec![], vec![config_map("a")]), (vec![0], vec![webhook("guard")])]));
    let mut bench = Bench::new(&plan, 8);
    assert_eq!(bench.due(), "a");
    for webhook in ["guard", "guard", "foreign"] {
        bench.schedule.blocked_by(webhook);
    }
    assert_eq!(bench.due(), "guard");
    assert_eq!(bench.succeed("guard"), "");
    assert_eq!(bench.succeed("a"), "gate 0");
    assert_eq!(bench.pass(0), "gate 1");
}

/// The stages `a` and `b` need nothing, `c` needs both, and `d` needs `c`.
fn joined_stages() -> Plan {
    let stage = |needs: &[usize], name| (needs.to_vec(), vec![config_map(name)]);
    plan(&staged(vec![stage(&[], "a"), stage(&[], "b"), stage(&[0, 1], "c"), stage(&[2], "d")]))
}

#[test]
fn stages_go_side_by_side_and_a_stage_starts_after_every_gate_before_it() {
    let plan = joined_stages();
    let mut bench = Bench::new(&plan, 8);
    assert_eq!(bench.due(), "a, b");
    assert_eq!(bench.succeed("b"), "gate 1");
    assert_eq!(bench.succeed("a"), "gate 0");
    assert_eq!(bench.pass(0), "");
    assert_eq!(bench.pass(1), "c");
}

#[test]
fn a_failed_gate_skips_the_stages_that_need_it_and_no_other() {
    let plan = joined_stages();
    let mut bench = Bench::new(&plan, 1);
    assert_eq!(bench.due(), "a");
    assert_eq!(bench.succeed("a"), "gate 0, b");
    bench.schedule.gate_failed(0.into());
    assert_eq!(bench.due(), "skip c for Phase(0), skip d for Phase(0)");
    assert_eq!(bench.succeed("b"), "gate 1");
    assert_eq!(bench.pass(1), "");
}

#[test]
fn a_stage_does_not_end_without_an_object_that_another_stage_writes_for_it() {
    let shared = || (vec![], vec![config_map("shared")]);
    let plan = plan(&staged(vec![shared(), shared(), (vec![1], vec![config_map("app")])]));
    let mut bench = Bench::new(&plan, 8);
    assert_eq!(bench.due(), "shared");
    assert_eq!(bench.succeed("shared"), "gate 0, gate 1");

    let mut bench = Bench::new(&plan, 8);
    assert_eq!(bench.due(), "shared");
    assert_eq!(bench.fail("shared"), "skip app for Phase(1)");
}

#[test]
fn after_a_stop_nothing_starts() {
    let plan = joined_stages();
    let mut bench = Bench::new(&plan, 1);
    assert_eq!(bench.due(), "a");
    bench.schedule.stop();
    assert_eq!(bench.fail("a"), "skip c for Phase(0), skip d for Phase(0)");
    bench.schedule.abandon();
    assert_eq!(bench.due(), "skip b for Stopped");
}

fn random_plan(rng: &mut fastrand::Rng) -> Plan {
    let mut stages = Vec::new();
    let mut maps = 0;
    for stage in 0..rng.usize(1..6) {
        let mut objects = vec![workload(&format!("web-{stage}")), webhook(&format!("guard-{stage}"))];
        objects.truncate(rng.usize(..3));
        for _ in 0..rng.usize(..5) {
            let map = config_map(&format!("map-{maps}"));
            objects.push(if maps > 0 && rng.bool() {
                depending_on(map, &format!("map-{}", rng.usize(..maps)))
            } else {
                map
            });
            maps += 1;
        }
        stages.push(((0..stage).filter(|_| rng.bool()).collect(), objects));
    }
    plan(&staged(stages))
}

#[test]
fn in_any_order_of_answers_each_step_and_phase_ends_once_and_none_starts_early() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let plan = random_plan(&mut rng);
        let mut schedule = Schedule::new(&plan, rng.usize(1..4));
        let (mut step_ends, mut phase_ends) =
            (index_vec![Vec::new(); plan.steps.len()], index_vec![Vec::new(); plan.phases.len()]);
        let mut outstanding = VecDeque::new();
        loop {
            while let Some(action) = schedule.next_action() {
                match action {
                    ScheduleAction::Skip { step, .. } => step_ends[step].push(false),
                    ScheduleAction::End { phase, end } => phase_ends[phase].push(end),
                    ScheduleAction::Begin { .. } => {}
                    ScheduleAction::Write { step } => {
                        let mut earlier = plan.phases[plan.steps[step].phase].after.iter();
                        assert!(earlier.all(|&phase| phase_ends[phase] == [PhaseEnd::Passed]), "seed {seed}");
                        assert!(plan.steps[step].needs().all(|need| step_ends[need] == [true]), "seed {seed}");
                        outstanding.push_back(action);
                    }
                    _ => outstanding.push_back(action),
                }
            }
            let succeeds = rng.usize(..8) > 0;
            match outstanding.remove(rng.usize(..outstanding.len().max(1))) {
                Some(ScheduleAction::Prefetch { phase, .. }) => schedule.prefetched(phase),
                Some(ScheduleAction::AwaitGate { phase }) if succeeds => schedule.gate_passed(phase),
                Some(ScheduleAction::AwaitGate { phase }) => schedule.gate_failed(phase),
                Some(ScheduleAction::Write { step }) => {
                    step_ends[step].push(succeeds);
                    if succeeds { schedule.succeeded(step) } else { schedule.failed(step) }
                }
                _ => break,
            }
        }
        assert!(step_ends.iter().all(|ends| ends.len() == 1), "seed {seed}: {step_ends:?}");
        assert!(phase_ends.iter().all(|ends| ends.len() == 1), "seed {seed}: {phase_ends:?}");
    }
}
