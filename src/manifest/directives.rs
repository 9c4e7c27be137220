//! The annotations by which a manifest tells bootapply how to treat it.

use std::fmt;

use serde_json::Value;

use super::tree::{Data, Node};
use crate::error::{Problem, Source};
use crate::id::{ObjectId, is_valid_name};
use crate::json::Json;

const ADDON_MODE: &str = "addonmanager.kubernetes.io/mode";
const DEPENDS_ON: &str = "config.kubernetes.io/depends-on";

#[derive(Clone, Debug, Default)]
pub(crate) struct Directives {
    /// It has only a `generateName`.
    pub generated: bool,
    pub create_only: bool,
    pub recreate: bool,
    pub skip_wait: bool,
    pub ready_when: Option<Condition>,
    pub depends_on: Vec<ObjectId>,
}

/// A status condition and the value that it must have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Condition {
    pub name: String,
    pub status: String,
}

impl Condition {
    pub(crate) fn is_true(name: &str) -> Self {
        Self { name: name.to_owned(), status: "True".to_owned() }
    }

    /// `NAME` or `NAME=VALUE`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (name, status) = text.split_once('=').unwrap_or((text, "True"));
        let (name, status) = (name.trim().to_owned(), status.trim().to_owned());
        (!name.is_empty() && !status.is_empty()).then_some(Self { name, status })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.status)
    }
}

impl Directives {
    pub(super) fn read(metadata: Option<&Node>, generated: bool, file: &Source, problems: &mut Vec<Problem>) -> Self {
        let member = |key| metadata.and_then(|metadata| metadata.get(key));
        // The addon manager itself reads its mode from a label.
        let create_only = member("labels").and_then(|labels| labels.get(ADDON_MODE)?.text()) == Some("EnsureExists");
        let mut directives = Self { generated, create_only, ..Self::default() };
        for (key, node) in member("annotations").map_or(&[][..], Node::entries) {
            if let Some(Err(remedy)) = node.text().map(|value| directives.set(key, value)) {
                let problem = Problem::new(format!("the annotation {key} is not understood")).remedy(remedy);
                problems.push(problem.at(&file.at_line(node.line)));
            }
        }
        directives
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), &'static str> {
        let flag = || value.parse::<bool>().map_err(|_| "set it to \"true\" or \"false\"");
        match (key, value) {
            ("client.lifecycle.config.k8s.io/mutation", "ignore") | (ADDON_MODE, "EnsureExists") => {
                self.create_only = true;
            }
            ("bootapply/recreate", _) => self.recreate = flag()?,
            ("bootapply/wait", _) => self.skip_wait = !flag()?,
            ("bootapply/ready-when", _) => {
                let condition = Condition::parse(value.strip_prefix("condition=").unwrap_or(value));
                self.ready_when = Some(condition.ok_or("name a condition, as NAME or NAME=VALUE")?);
            }
            (DEPENDS_ON, _) => {
                self.depends_on = dependencies(value).ok_or(
                    "list GROUP/namespaces/NAMESPACE/KIND/NAME or GROUP/KIND/NAME with commas; the core GROUP is empty",
                )?;
            }
            _ if key.starts_with("bootapply/") => {
                return Err("the known ones are bootapply/ready-when, bootapply/recreate and bootapply/wait");
            }
            _ => {}
        }
        Ok(())
    }
}

fn dependencies(list: &str) -> Option<Vec<ObjectId>> {
    list.split(',').map(str::trim).filter(|reference| !reference.is_empty()).map(dependency).collect()
}

/// What an object in the cluster says that it depends on.
pub(crate) fn dependencies_of(object: &Value) -> Vec<ObjectId> {
    object.annotation(DEPENDS_ON).and_then(dependencies).unwrap_or_default()
}

fn dependency(reference: &str) -> Option<ObjectId> {
    let (group, namespace, kind, name) = match reference.split('/').collect::<Vec<_>>()[..] {
        [group, "namespaces", namespace, kind, name] => (group, Some(namespace), kind, name),
        [group, kind, name] => (group, None, kind, name),
        _ => return None,
    };
    let valid = [kind, name].into_iter().chain(namespace).all(is_valid_name);
    valid.then(|| ObjectId::new((group, kind), namespace, name))
}

/// The annotation, if any, that asks for an object never to be deleted.
pub(crate) fn keep_annotation(object: &Value) -> Option<String> {
    [("client.lifecycle.config.k8s.io/deletion", "detach"), ("helm.sh/resource-policy", "keep")]
        .into_iter()
        .find(|(key, value)| object.annotation(key).is_some_and(|found| found.trim().eq_ignore_ascii_case(value)))
        .map(|(key, value)| format!("{key}: {value}"))
}

/// Whether an object is meant for the cluster at all.
pub(super) enum Verdict {
    Apply,
    Local,
    Hook { applied: bool, notice: Problem },
}

pub(super) fn verdict(annotations: Option<&Node>) -> Verdict {
    let annotation = |key| annotations.and_then(|annotations| annotations.get(key));
    let is_false = |node: &Node| node.text() == Some("false") || matches!(node.data, Data::Bool(false));
    if annotation("config.kubernetes.io/local-config").is_some_and(|node| !is_false(node)) {
        return Verdict::Local;
    }
    let Some(hooks) = annotation("helm.sh/hook").and_then(Node::text) else { return Verdict::Apply };
    // A delete hook would start taking the chart apart just as it is installed.
    let not_for_install =
        |hook: &str| hook.starts_with("test") || hook.ends_with("-delete") || hook.ends_with("-rollback");
    let applied = !hooks.split(',').map(str::trim).all(not_for_install);
    let notice = if applied {
        Problem::new(format!(
            "this Helm hook ({hooks}) is applied as a plain object, without Helm's timing or clean-up"
        ))
        .remedy("order it with config.kubernetes.io/depends-on, or render with --no-hooks")
    } else {
        Problem::new(format!("this Helm hook ({hooks}) is no part of an install, and is left out"))
    };
    Verdict::Hook { applied, notice }
}
