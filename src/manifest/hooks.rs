//! Helm's hook annotations, and which documents are meant for the cluster.
//!
//! A [`Hook`] is what the annotations say. It is *due* once it has a place in this run, before or after the other
//! objects of its stage. For a plain file that is decided here. For a chart it is decided in `chart/`, which knows
//! whether the run is an install, an upgrade or a deletion.

use super::directives::{Replace, Role};
use super::model::Manifest;
use super::tree::{Data, Node};
use crate::error::Problem;
use crate::kinds::{holds_data, runs_to_completion};

pub(crate) const HOOK: &str = "helm.sh/hook";
pub(crate) const HOOK_DELETE_POLICY: &str = "helm.sh/hook-delete-policy";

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
    is_deleted_before_creation: bool,
    pub is_deleted_on_success: bool,
    pub is_deleted_on_failure: bool,
    pub due: Option<(HookTiming, HookEvent)>,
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
        let policies = words(text(HOOK_DELETE_POLICY).unwrap_or("before-hook-creation"));
        let has_policy = |name: &str| policies.iter().any(|policy| policy == name);
        Self {
            events: events.iter().filter_map(|name| event_named(name)).collect(),
            // Helm also reads a weight that is no number as 0.
            weight: text("helm.sh/hook-weight").and_then(|weight| weight.parse().ok()).unwrap_or(0),
            is_deleted_before_creation: has_policy("before-hook-creation"),
            is_deleted_on_success: has_policy("hook-succeeded"),
            is_deleted_on_failure: has_policy("hook-failed"),
            due: None,
        }
    }
}

impl Manifest {
    /// None for an object that is applied with the plain ones.
    pub(crate) fn timing(&self) -> Option<HookTiming> {
        Some(self.hook.as_ref()?.due?.0)
    }

    /// This hook of a chart as it runs at one event, if it does.
    pub(crate) fn due_at(&self, timing: HookTiming, event: HookEvent) -> Option<Self> {
        let hook = self.hook.as_ref().filter(|hook| hook.runs_at(timing, event))?;
        let mut due = self.clone().with_hook(Hook { due: Some((timing, event)), ..hook.clone() }, true);
        // A Job or Pod cannot run twice, so it is replaced whatever its policy.
        let is_replaced = runs_to_completion(&self.id) || hook.is_deleted_before_creation && !holds_data(&self.id.kind);
        if is_replaced && self.role() == Role::Whole {
            due.directives.replace = Replace::Always;
        }
        due.directives.is_occasional = true;
        Some(due)
    }

    /// A hook's Job or Pod runs again if it has failed, and with `may_recreate` also if it has changed.
    pub(super) fn with_hook(mut self, hook: Hook, may_recreate: bool) -> Self {
        if runs_to_completion(&self.id) && matches!(self.role(), Role::Whole | Role::CreateOnly) {
            self.directives.replace = Replace::IfFailed;
            self.directives.recreate |= may_recreate;
        }
        self.directives.must_complete = runs_to_completion(&self.id) && hook.due.is_some();
        Self { hook: Some(hook), ..self }
    }
}

/// How the hooks of a source are treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HookHandling {
    /// Without stages, hooks are plain objects.
    Unordered,
    /// In a stage's plain files, the install and upgrade hooks are applied in order in every run.
    EveryRun,
    /// A chart keeps the hooks of all events.
    ByRelease,
}

/// Whether an object is meant for the cluster. Either way it may come with a notice.
pub(super) enum HookVerdict {
    Apply(Option<Hook>),
    LeaveOut,
}

pub(super) fn verdict(annotations: Option<&Node>, handling: HookHandling) -> (HookVerdict, Option<Problem>) {
    let Some(annotations) = annotations else { return (HookVerdict::Apply(None), None) };
    let is_false = |node: &Node| node.text() == Some("false") || matches!(node.data, Data::Bool { value: false, .. });
    if annotations.get("config.kubernetes.io/local-config").is_some_and(|node| !is_false(node)) {
        return (HookVerdict::LeaveOut, None);
    }
    let Some(listed) = annotations.get(HOOK).and_then(Node::text) else { return (HookVerdict::Apply(None), None) };
    let events = words(listed);
    let hook = Hook::read(annotations, &events);
    let left_out = || {
        let notice = Problem::new(format!("this Helm hook ({listed}) is no part of an install, and is left out"));
        (HookVerdict::LeaveOut, Some(notice))
    };
    // A delete hook would start taking the chart apart just as it is installed.
    let is_never_applied =
        |event: &String| event.starts_with("test") || event.ends_with("-delete") || event.ends_with("-rollback");
    let timing_at = |event| [HookTiming::Pre, HookTiming::Post].into_iter().find(|&at| hook.runs_at(at, event));
    match (handling, timing_at(HookEvent::Install).or(timing_at(HookEvent::Upgrade))) {
        (HookHandling::ByRelease, _) if hook.events.is_empty() => (HookVerdict::LeaveOut, None),
        (HookHandling::ByRelease, _) => (HookVerdict::Apply(Some(hook)), None),
        _ if events.iter().all(is_never_applied) => left_out(),
        (HookHandling::Unordered, _) => {
            let cause =
                format!("this Helm hook ({listed}) is applied as a plain object, without Helm's timing or clean-up");
            let remedy = "name the chart as a 'chart:' source in a bootstrap file, which orders its hooks";
            (HookVerdict::Apply(Some(hook)), Some(Problem::new(cause).remedy(remedy)))
        }
        // Only its object shows that such a hook has run, so that stays.
        (_, Some(timing)) => {
            let due = Some((timing, HookEvent::Install));
            let kept = Hook { due, is_deleted_on_success: false, is_deleted_on_failure: false, ..hook };
            (HookVerdict::Apply(Some(kept)), None)
        }
        _ if events.iter().any(|event| event == "crd-install") => (HookVerdict::Apply(None), None),
        _ => left_out(),
    }
}

pub(crate) fn words(list: &str) -> Vec<String> {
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
