//! The stored format of a set: what its parent records. Every later release must read it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::error::Problem;
use crate::id::{GroupKind, ObjectId};
use crate::ownership::marks::SET_ID;
use crate::ownership::object::{MakerMarks, OurManager};
use crate::ssa::Live;

const TOOLING: &str = "applyset.kubernetes.io/tooling";
const KINDS: &str = "applyset.kubernetes.io/contains-group-kinds";
const NAMESPACES: &str = "applyset.kubernetes.io/additional-namespaces";
const HOLDER: &str = "bootapply/holder";
/// The label on the parent of a set that was created by a bootapply which annotates other tools' objects.
const MARKS_MAKERS: &str = "bootapply/marks-makers";
const TOOL: &str = concat!("bootapply/v", env!("CARGO_PKG_VERSION"));
const MANAGER_SUFFIX: &str = "-applyset";
/// This leaves room for the suffix in the 128 bytes that the server takes.
const LONGEST_MANAGER: usize = 100;

/// The kinds and namespaces in which members may be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extent {
    pub kinds: BTreeSet<GroupKind>,
    pub namespaces: BTreeSet<String>,
}

impl Extent {
    pub(super) fn union(&self, other: &Self) -> Self {
        Self { kinds: &self.kinds | &other.kinds, namespaces: &self.namespaces | &other.namespaces }
    }
}

impl<'a> Extend<&'a ObjectId> for Extent {
    fn extend<I: IntoIterator<Item = &'a ObjectId>>(&mut self, ids: I) {
        for id in ids {
            self.kinds.insert(id.kind.clone());
            self.namespaces.extend(id.namespace.clone());
        }
    }
}

/// A parent as it was read.
#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub extent: Extent,
    pub(super) uid: String,
    pub(super) version: String,
    /// The name of the run that is using the set, and a number that the run keeps changing.
    pub(super) holder: Option<String>,
    /// The field managers of the runs that have written the parent.
    pub(super) managers: Vec<String>,
    marks: MakerMarks,
}

impl Record {
    pub(super) fn of(parent: &Live) -> Self {
        let list =
            |key| parent.annotation(key).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty());
        let namespaces = list(NAMESPACES).chain(parent.meta.namespace.as_deref()).map(str::to_owned).collect();
        let managers = parent.managers.iter().filter_map(|entry| entry.manager.strip_suffix(MANAGER_SUFFIX));
        Self {
            extent: Extent { kinds: list(KINDS).map(GroupKind::parse).collect(), namespaces },
            uid: parent.uid().to_owned(),
            version: parent.resource_version().to_owned(),
            holder: parent.annotation(HOLDER).map(str::to_owned),
            managers: managers.map(str::to_owned).collect(),
            marks: if parent.label(MARKS_MAKERS).is_some() { MakerMarks::Written } else { MakerMarks::MayBeMissing },
        }
    }

    /// A run on this set under the field manager `manager`.
    pub(super) fn claimant<'a>(&self, manager: &'a str) -> OurManager<'a> {
        OurManager { marks: self.marks, ..OurManager::new(manager) }
    }
}

/// The field manager of the parent.
pub(super) fn parent_manager(manager: &str) -> String {
    manager.chars().take(LONGEST_MANAGER).chain(MANAGER_SUFFIX.chars()).collect()
}

/// Refuses an object that is not the parent of bootapply's set with this id.
pub(super) fn check(parent: &Live, id: &str) -> Result<(), Problem> {
    let tool = parent.annotation(TOOLING).map(|tooling| tooling.rsplit_once('/').map_or(tooling, |(tool, _)| tool));
    let cause = match tool {
        None => "it exists, and is not the parent of a set".to_owned(),
        Some(tool) if tool != "bootapply" => format!("it is the parent of a set that {tool} manages"),
        _ if parent.label(SET_ID) != Some(id) => format!("its label {SET_ID} is not {id}, so it may be a copy"),
        _ => return Ok(()),
    };
    Err(Problem::new(cause).remedy("give --applyset another name"))
}

/// The manifest of a new parent. It holds only what never changes, so two runs may both apply it.
pub(super) fn new_parent(parent: &ObjectId, id: &str) -> Value {
    let labels = json!({ SET_ID: id, MARKS_MAKERS: "true" });
    let metadata = json!({ "name": parent.name, "labels": labels, "annotations": { TOOLING: TOOL } });
    json!({ "apiVersion": "v1", "kind": parent.kind.kind, "metadata": metadata })
}

/// A merge patch that succeeds only while the parent is at `version`.
pub(super) fn update(parent: &ObjectId, version: &str, extent: &Extent, holder: Option<&str>) -> Value {
    let kinds: BTreeSet<_> = extent.kinds.iter().map(GroupKind::to_string).collect();
    let namespaces = extent.namespaces.iter().filter(|&name| Some(name) != parent.namespace.as_ref()).cloned();
    let annotations = json!({
        TOOLING: TOOL, KINDS: Vec::from_iter(kinds).join(","), NAMESPACES: Vec::from_iter(namespaces).join(","), HOLDER: holder,
    });
    json!({ "metadata": { "resourceVersion": version, "annotations": annotations } })
}
