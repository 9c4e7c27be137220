//! Helm's hook annotations, and which documents are meant for the cluster.
//!
//! A [`Hook`] is what the annotations say. A [`HookRun`] is the decision to run a hook in this run, before or after the
//! other objects of its stage. For a plain file it is made here. For a chart it is made in `chart/`, once
//! it is known whether the run is an install or an upgrade.

use super::tree::{Data, Node};
use crate::error::Problem;

/// The events at which bootapply runs hooks. Tests and rollbacks are not among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HookEvent {
    Install,
    Upgrade,
    Delete,
}

/// Whether a hook runs before or after the chart's other objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum HookTiming {
    Pre,
    Post,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Hook {
    events: Vec<(HookTiming, HookEvent)>,
    /// Hooks with a lower weight run first.
    pub weight: i64,
    pub is_deleted_before_creation: bool,
    pub is_deleted_on_success: bool,
    pub is_deleted_on_failure: bool,
}

impl Hook {
    pub(crate) fn runs_at(&self, timing: HookTiming, event: HookEvent) -> bool {
        self.events.contains(&(timing, event))
    }

    pub(crate) fn has_event(&self, event: HookEvent) -> bool {
        self.events.iter().any(|&(_, own)| own == event)
    }

    fn read(annotations: &Node, events: &[String]) -> Self {
        let text = |key| annotations.get(key).and_then(Node::text);
        let policies = words(text("helm.sh/hook-delete-policy").unwrap_or("before-hook-creation"));
        let has_policy = |name: &str| policies.iter().any(|policy| policy == name);
        Self {
            events: events.iter().filter_map(|name| event_named(name)).collect(),
            // Helm also reads a weight that is no number as 0.
            weight: text("helm.sh/hook-weight").and_then(|weight| weight.parse().ok()).unwrap_or(0),
            is_deleted_before_creation: has_policy("before-hook-creation"),
            is_deleted_on_success: has_policy("hook-succeeded"),
            is_deleted_on_failure: has_policy("hook-failed"),
        }
    }
}

/// A hook's place in this run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HookRun {
    pub timing: HookTiming,
    pub cause: HookRunCause,
}

/// Why a hook is in this run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HookRunCause {
    /// Its chart is installed or upgraded, so it runs afresh, and its delete policies apply.
    Event(HookEvent),
    /// No record says whether it has run, so its object does. That stays, and is replaced only if it has failed.
    Unrecorded,
}

/// How the hooks of a source are treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HookHandling {
    /// Without stages, hooks are plain objects.
    Unordered,
    /// In a stage's plain files, the install hooks are applied in order in every run.
    InstallOnly,
    /// A chart keeps the hooks of all events.
    ByRelease,
}

/// Whether an object is meant for the cluster.
pub(super) enum HookVerdict {
    Apply,
    ApplyAsHook(Hook, Option<HookRun>),
    ApplyWithNotice(Hook, Problem),
    LeaveOut(Option<Problem>),
}

pub(super) fn verdict(annotations: Option<&Node>, handling: HookHandling) -> HookVerdict {
    let Some(annotations) = annotations else { return HookVerdict::Apply };
    let is_false = |node: &Node| node.text() == Some("false") || matches!(node.data, Data::Bool { value: false, .. });
    if annotations.get("config.kubernetes.io/local-config").is_some_and(|node| !is_false(node)) {
        return HookVerdict::LeaveOut(None);
    }
    let Some(listed) = annotations.get("helm.sh/hook").and_then(Node::text) else { return HookVerdict::Apply };
    let events = words(listed);
    let hook = Hook::read(annotations, &events);
    let left_out = || {
        let notice = Problem::new(format!("this Helm hook ({listed}) is no part of an install, and is left out"));
        HookVerdict::LeaveOut(Some(notice))
    };
    // A delete hook would start taking the chart apart just as it is installed.
    let is_never_applied =
        |event: &String| event.starts_with("test") || event.ends_with("-delete") || event.ends_with("-rollback");
    let install_timing =
        [HookTiming::Pre, HookTiming::Post].into_iter().find(|&timing| hook.runs_at(timing, HookEvent::Install));
    match (handling, install_timing) {
        (HookHandling::ByRelease, _) if !hook.events.is_empty() => HookVerdict::ApplyAsHook(hook, None),
        _ if events.iter().all(is_never_applied) => left_out(),
        (HookHandling::Unordered, _) => {
            let cause =
                format!("this Helm hook ({listed}) is applied as a plain object, without Helm's timing or clean-up");
            let remedy = "name the chart as a 'chart:' source in a bootstrap file, which orders its hooks";
            HookVerdict::ApplyWithNotice(hook, Problem::new(cause).remedy(remedy))
        }
        (_, Some(timing)) => HookVerdict::ApplyAsHook(hook, Some(HookRun { timing, cause: HookRunCause::Unrecorded })),
        _ if events.iter().any(|event| event == "crd-install") => HookVerdict::Apply,
        _ => left_out(),
    }
}

fn words(list: &str) -> Vec<String> {
    list.split(',').map(|word| word.trim().to_lowercase()).collect()
}

fn event_named(name: &str) -> Option<(HookTiming, HookEvent)> {
    let (timing, event) = name.split_once('-')?;
    let timing = match timing {
        "pre" => HookTiming::Pre,
        "post" => HookTiming::Post,
        _ => return None,
    };
    match event {
        "install" => Some((timing, HookEvent::Install)),
        "upgrade" => Some((timing, HookEvent::Upgrade)),
        "delete" => Some((timing, HookEvent::Delete)),
        _ => None,
    }
}
