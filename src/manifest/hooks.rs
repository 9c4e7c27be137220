//! Which documents are meant for the cluster: not local configuration, nor every Helm hook.

use super::tree::{Data, Node};
use crate::error::Problem;

/// When Helm would run a hook during an install.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hook {
    pub timing: HookTiming,
    /// Hooks with a lower weight run first.
    pub weight: i64,
}

/// Whether a hook runs before or after the chart's other objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HookTiming {
    Pre,
    Post,
}

/// Whether an object is meant for the cluster.
pub(super) enum Verdict {
    Apply,
    /// The object is an install hook, which the plan runs in its turn.
    ApplyAsHook(Hook),
    ApplyWithNotice(Problem),
    LeaveOut(Option<Problem>),
}

/// Hooks are ordered within a stage. An input without stages applies them as plain objects.
pub(super) fn verdict(annotations: Option<&Node>, is_staged: bool) -> Verdict {
    let annotation = |key| annotations.and_then(|annotations| annotations.get(key));
    let is_false = |node: &Node| node.text() == Some("false") || matches!(node.data, Data::Bool { value: false, .. });
    if annotation("config.kubernetes.io/local-config").is_some_and(|node| !is_false(node)) {
        return Verdict::LeaveOut(None);
    }
    let Some(hooks) = annotation("helm.sh/hook").and_then(Node::text) else { return Verdict::Apply };
    let events: Vec<String> = hooks.split(',').map(|event| event.trim().to_lowercase()).collect();
    let left_out = || {
        let notice = Problem::new(format!("this Helm hook ({hooks}) is no part of an install, and is left out"));
        Verdict::LeaveOut(Some(notice))
    };
    // A delete hook would start taking the chart apart just as it is installed.
    if events
        .iter()
        .all(|event| event.starts_with("test") || event.ends_with("-delete") || event.ends_with("-rollback"))
    {
        return left_out();
    }
    if !is_staged {
        let cause = format!("this Helm hook ({hooks}) is applied as a plain object, without Helm's timing or clean-up");
        let remedy = "name the chart as a 'chart:' source in a bootstrap file, which orders its hooks";
        return Verdict::ApplyWithNotice(Problem::new(cause).remedy(remedy));
    }
    let runs_on = |wanted: &str| events.iter().any(|event| event == wanted);
    let timing = if runs_on("pre-install") {
        HookTiming::Pre
    } else if runs_on("post-install") {
        HookTiming::Post
    } else if runs_on("crd-install") {
        return Verdict::Apply;
    } else {
        return left_out();
    };
    // Helm also reads a weight that is no number as 0.
    let weight = annotation("helm.sh/hook-weight").and_then(Node::text).and_then(|text| text.parse().ok());
    Verdict::ApplyAsHook(Hook { timing, weight: weight.unwrap_or(0) })
}
