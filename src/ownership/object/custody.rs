//! The verdict on one object, from its metadata.

use std::fmt;

use super::footprint::Footprint;
use super::maker::{self, CONTROLLER_MANAGER, MakerMarks, Ours};
use super::taker;
use crate::kinds::{NAMESPACE, SERVICE_ACCOUNT, SYSTEM_NAMESPACES};
use crate::ownership::marks::{MADE_BY, PART_OF, TRACKING_MARKS, keep_mark};
use crate::ownership::predecessors::{patch_manager, predecessors};
use crate::ssa::adoption::BEFORE_FIRST_APPLY;
use crate::ssa::{FieldPath, Live, ManagedFields, Operation, PathElement};

/// The run that asks whether an object is its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OurManager<'a> {
    pub name: &'a str,
    /// The managers whose objects the run takes over whole.
    pub adopt_from: &'a [String],
    pub marks: MakerMarks,
}

impl<'a> OurManager<'a> {
    pub(crate) fn new(name: &'a str) -> Self {
        Self { name, adopt_from: &[], marks: MakerMarks::default() }
    }

    /// Whether the work of this field manager counts as ours.
    pub(crate) fn stands_for(&self, manager: &str) -> bool {
        manager == self.name || self.adopt_from.iter().any(|name| name == manager)
    }
}

/// Someone else whose object it is. It displays as a clause: "it was made by kubeadm".
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Other {
    /// Another tool created the object, and we only added to it.
    Maker(String),
    /// Another tool applies the object.
    Applier(String),
}

impl fmt::Display for Other {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Maker(name) if name == BEFORE_FIRST_APPLY => f.write_str("it was there before the first apply"),
            Self::Maker(name) => write!(f, "it was made by {name}"),
            Self::Applier(name) => write!(f, "it is managed by {name}"),
        }
    }
}

/// Why an object must not be deleted. It displays as a clause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Objection {
    SystemNamespace,
    /// With the keep mark.
    Marked(String),
    Foreign(Other),
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SystemNamespace => f.write_str("system namespaces are never deleted"),
            Self::Marked(mark) => write!(f, "it is marked {mark}"),
            Self::Foreign(other) => other.fmt(f),
        }
    }
}

/// None when the object is ours alone and nothing asks to keep it. `live` needs only its kind and metadata.
pub(crate) fn objection(live: &Live, us: &OurManager<'_>) -> Option<Objection> {
    if matches!(live.kind(), "Namespace" | "Project") && SYSTEM_NAMESPACES.contains(&live.name()) {
        return Some(Objection::SystemNamespace);
    }
    keep_mark(&live.body).map(Objection::Marked).or_else(|| other_owner(live, us).map(Objection::Foreign))
}

/// None when the object is ours alone, or would be after an apply has adopted it.
fn other_owner(live: &Live, us: &OurManager<'_>) -> Option<Other> {
    let sides = Sides::of(live, us);
    if let Some(tool) = sides.tracking_tool(live) {
        return Some(Other::Applier(tool));
    }
    if live.kind() == NAMESPACE.1 && sides.is_bare() {
        return None;
    }
    // The controller creates the default ServiceAccount without any field, so `managedFields` does not show it.
    if live.kind() == SERVICE_ACCOUNT.1 && live.name() == "default" {
        return Some(Other::Maker(CONTROLLER_MANAGER.to_owned()));
    }
    // A bootapply run under another field manager may have recorded us as the maker.
    if let Some(maker) = live.annotation(MADE_BY).filter(|maker| !us.stands_for(maker)) {
        return Some(Other::Maker(maker.to_owned()));
    }
    let applied = live.applied_by(us.name);
    let is_older = |entry: &&ManagedFields| {
        entry.manager == BEFORE_FIRST_APPLY && !Footprint::of([&entry.fields]).content.is_empty()
    };
    if sides.ours.iter().any(is_older) && applied.is_some_and(|entry| Footprint::of([&entry.fields]).content.is_empty())
    {
        return Some(Other::Maker(BEFORE_FIRST_APPLY.to_owned()));
    }
    if sides.others.is_empty() {
        return None;
    }
    let ours = sides.our_side(us);
    if let Some(entry) = sides.others.iter().find(|entry| taker::applied_whole(entry, &ours.footprint)) {
        return Some(Other::Applier(format!("the field manager {}", entry.manager)));
    }
    let maker = sides.others.iter().find(|entry| maker::made(entry, live, &ours))?;
    Some(Other::Maker(maker.manager.to_owned()))
}

/// The field manager to record as the maker of an object that we are about to apply for the first time. Having no
/// entry does not prove that another manager came first: a bare ServiceAccount leaves none, and an edit can take all
/// of our fields.
pub(crate) fn creator_to_record(live: &Live, us: &OurManager<'_>) -> Option<String> {
    let sides = Sides::of(live, us);
    if live.kind() == NAMESPACE.1 && sides.is_bare() {
        return None;
    }
    let ours = sides.our_side(us);
    let has_claim = |entry: &&&ManagedFields| {
        taker::is_known_applier(entry)
            || taker::applied_whole(entry, &ours.footprint)
            || maker::made(entry, live, &ours)
    };
    sides.others.iter().filter(has_claim).min_by_key(|entry| &entry.time).map(|entry| entry.manager.to_owned())
}

/// The well-known tool, if any, that applies an object. Unlike `other_owner`, this passes over objects that a
/// controller or a person merely created.
pub(crate) fn other_applier(live: &Live, us: &OurManager<'_>) -> Option<Other> {
    Sides::of(live, us).tracking_tool(live).map(Other::Applier)
}

/// Whether an entry is a controller's: not a person's, nor that of a tool which applies manifests or patches.
pub(crate) fn is_controller(entry: &ManagedFields, live: &Live, us: &OurManager<'_>) -> bool {
    let manager = entry.manager.as_str();
    let is_tool = taker::is_applier(manager)
        || manager.ends_with(&patch_manager(""))
        || TRACKING_MARKS.iter().any(|mark| entry.fields.has(&["metadata", mark.map, mark.key]))
        || taker::applied_whole(entry, &Sides::of(live, us).our_side(us).footprint);
    !is_tool && !taker::is_person(manager)
}

/// The entries on the object itself, without those of subresources and of our own patches.
struct Sides<'a> {
    /// Includes the entries that an apply would adopt.
    ours: Vec<&'a ManagedFields>,
    others: Vec<&'a ManagedFields>,
}

impl<'a> Sides<'a> {
    fn of(live: &'a Live, us: &OurManager<'_>) -> Self {
        let adopted = predecessors(live, us);
        // Argo CD runs `kubectl apply`, which must not make its objects pass for kubectl's.
        let is_ours = |entry: &&ManagedFields| {
            us.stands_for(&entry.manager)
                || adopted.iter().any(|adopted| adopted.entry == *entry) && !taker::is_applier(&entry.manager)
        };
        let patches = patch_manager(us.name);
        let on_object = live.main_entries().filter(|entry| entry.manager != patches);
        let (ours, others) = on_object.partition(is_ours);
        Self { ours, others }
    }

    fn our_side(&self, us: &OurManager<'_>) -> Ours<'a> {
        Ours {
            footprint: Footprint::of(self.ours.iter().map(|entry| &entry.fields)),
            time: self.ours.iter().filter_map(|entry| entry.time.as_ref()).min(),
            marks: us.marks,
        }
    }

    /// Whether nobody has set more than a Namespace's name. Scripts create a Namespace ahead of the manifest that
    /// declares it, and such a manifest is the whole object, not an addition to it.
    fn is_bare(&self) -> bool {
        let says_nothing = |path: &FieldPath| {
            let key = path.elements().last().and_then(PathElement::as_field).unwrap_or_default();
            [PART_OF, MADE_BY, "kubernetes.io/metadata.name"].contains(&key)
        };
        let all = Footprint::of(self.ours.iter().chain(&self.others).map(|entry| &entry.fields));
        let is_plain_creation =
            |entry: &&ManagedFields| entry.operation == Operation::Update && !maker::is_creator(&entry.manager);
        all.metadata.iter().all(says_nothing) && self.others.iter().all(is_plain_creation)
    }

    /// A tool that is known by its mark or by its field manager. A mark that only our manifest sets is a leftover.
    fn tracking_tool(&self, live: &Live) -> Option<String> {
        let by_mark = TRACKING_MARKS.iter().find_map(|mark| {
            let owner = mark.owner_of(&live.body)?;
            let owns = |entry: &&ManagedFields| entry.fields.has(&["metadata", mark.map, mark.key]);
            self.others.iter().any(owns).then_some(owner)
        });
        let known = self.others.iter().find(|entry| taker::is_known_applier(entry));
        match (by_mark, known) {
            (Some(owner), Some(entry)) => Some(format!("{owner} (field manager {})", entry.manager)),
            (Some(owner), None) => Some(owner),
            (None, known) => known.map(|entry| format!("the field manager {}", entry.manager)),
        }
    }
}
