//! The annotations by which a manifest tells bootapply how to treat it.

use serde_json::Value;

use super::readiness::Readiness;
use super::tree::Node;
use crate::error::{Problem, Source};
use crate::id::{ObjectId, is_valid_name};
use crate::json::Json;

const ABSENT: &str = "bootapply/absent";
pub(super) const PATCH: &str = "bootapply/patch";
const ADDON_MODE: &str = "addonmanager.kubernetes.io/mode";
const DEPENDS_ON: &str = "config.kubernetes.io/depends-on";
/// bootapply writes this on an object that is large or may be recreated, to tell later whether its manifest has changed.
pub(crate) const DIGEST: &str = "bootapply/digest";
/// bootapply writes this on an object that another tool made.
pub(crate) const MADE_BY: &str = "bootapply/made-by";
/// bootapply writes this on an object that stays when the release which it names is removed.
pub(crate) const OUTLASTS: &str = "bootapply/outlasts";

/// What to do about a field to which another field manager has given another value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnConflict {
    /// Fail the object, and change nothing in it.
    #[default]
    Fail,
    /// Take the field over.
    Force,
    /// Leave the other manager's value, and apply the rest.
    Yield,
}

/// What a manifest is to its object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    /// It is the whole object.
    #[default]
    Whole,
    /// It is the object as first created. An object that exists is left alone.
    CreateOnly,
    /// It has only a `generateName`, so each run creates another object.
    Generated,
    /// It is a Namespace that the input needs and does not hold.
    ImpliedNamespace,
    /// It is a part of an object that someone else creates.
    Patch,
    /// It is a patch under `--create-only`, so its object must exist, and is left alone.
    SkippedPatch,
    /// It names an object that must not exist.
    Absent,
}

impl Role {
    pub(crate) fn is_patch(self) -> bool {
        matches!(self, Self::Patch | Self::SkippedPatch)
    }

    /// It is about an object that comes from elsewhere.
    pub(crate) fn is_overlay(self) -> bool {
        self.is_patch() || self == Self::Absent
    }

    pub(crate) fn creates_only(self) -> bool {
        !matches!(self, Self::Whole | Self::Patch | Self::Absent)
    }

    /// Neither an overlay nor a namespace that is only needed joins a set.
    pub(crate) fn joins_a_set(self) -> bool {
        matches!(self, Self::Whole | Self::CreateOnly | Self::Generated)
    }

    pub(crate) fn creating_only(self) -> Self {
        match self {
            Self::Whole => Self::CreateOnly,
            Self::Patch => Self::SkippedPatch,
            other => other,
        }
    }
}

/// When the object that exists is deleted before the manifest is applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Replace {
    #[default]
    Never,
    IfFailed,
    Always,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Directives {
    pub role: Role,
    pub recreate: bool,
    pub replace: Replace,
    /// It is a Job or Pod that must have succeeded before its phase ends.
    pub must_complete: bool,
    /// Not every run writes it.
    pub is_occasional: bool,
    /// A field manager from which this object is taken over whole.
    pub adopt_from: Option<&'static str>,
    pub on_conflict: Option<OnConflict>,
    pub readiness: Readiness,
    pub depends_on: Vec<ObjectId>,
}

impl Directives {
    pub(super) fn read(metadata: Option<&Node>, generated: bool, file: &Source, problems: &mut Vec<Problem>) -> Self {
        let member = |key| metadata.and_then(|metadata| metadata.get(key));
        let role = match member("labels").and_then(|labels| labels.get(ADDON_MODE)?.text()) {
            _ if generated => Role::Generated,
            // The addon manager itself reads its mode from a label.
            Some("EnsureExists") => Role::CreateOnly,
            _ => Role::Whole,
        };
        let mut directives = Self { role, ..Self::default() };
        for (key, node) in member("annotations").map_or(&[][..], Node::entries) {
            if let Some(Err(remedy)) = node.text().map(|value| directives.set(key, value)) {
                let problem = Problem::new(format!("the annotation {key} is not understood")).remedy(remedy);
                problems.push(problem.at(&file.at_line(node.line)));
            }
        }
        directives
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let flag = || value.parse::<bool>().map_err(|_| "set it to \"true\" or \"false\"");
        match (key, value) {
            ("client.lifecycle.config.k8s.io/mutation", "ignore") | (ADDON_MODE, "EnsureExists") => {
                self.role = self.role.creating_only();
            }
            ("bootapply/recreate", _) => self.recreate = flag()?,
            (ABSENT | PATCH, _) => match (flag()?, self.role) {
                (false, _) => {}
                (_, Role::Generated) => return Err("it needs the name of its object, not a generateName".into()),
                (_, role) if role.is_overlay() => return Err(format!("keep only one of {ABSENT} and {PATCH}")),
                _ if key == ABSENT => self.role = Role::Absent,
                (_, role) => self.role = if role.creates_only() { Role::SkippedPatch } else { Role::Patch },
            },
            ("bootapply/on-conflict", "fail") => self.on_conflict = Some(OnConflict::Fail),
            ("bootapply/on-conflict", "force") => self.on_conflict = Some(OnConflict::Force),
            ("bootapply/on-conflict", "yield") => self.on_conflict = Some(OnConflict::Yield),
            ("bootapply/on-conflict", _) => return Err("set it to fail, force or yield".to_owned()),
            // An export carries these.
            (DIGEST | MADE_BY | OUTLASTS, _) => {}
            _ if Readiness::ANNOTATIONS.contains(&key) => self.readiness.set(key, value)?,
            (DEPENDS_ON, _) => {
                self.depends_on = dependencies(value).ok_or(
                    "list GROUP/namespaces/NAMESPACE/KIND/NAME or GROUP/KIND/NAME with commas; the core GROUP is empty",
                )?;
            }
            _ if key.starts_with("bootapply/") => {
                return Err(format!(
                    "the known ones are {ABSENT}, bootapply/on-conflict, {PATCH}, bootapply/recreate, {}",
                    Readiness::ANNOTATIONS.join(", ")
                ));
            }
            _ => {}
        }
        Ok(())
    }
}

/// Whether an annotation is addressed to bootapply.
pub(crate) fn is_directive(key: &str) -> bool {
    key.starts_with("bootapply/") || key == DEPENDS_ON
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
