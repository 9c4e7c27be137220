//! Who owns an object, and so whether bootapply may adopt, release or delete it. No I/O.
//!
//! An object is someone else's if they created it, or if they have taken it over since. Its creator is decided at our
//! first write, and recorded in the annotation `bootapply/made-by`. A tool takes an object over by applying it or by
//! marking it. Any other write is an edit, whoever makes it, and leaves the object ours.

mod creator;
mod managers;
pub(crate) mod marks;
mod significant_fields;
#[cfg(test)]
mod tests;

use std::fmt;

pub(crate) use self::creator::{creator_to_record, recorded_creator};
use self::managers::foreign_mark;
pub(crate) use self::managers::{
    CONTROLLER_MANAGER, OurManager, is_applied_by_kubectl, is_person, is_tool, own_updates, patch_manager, predecessors,
};
use self::marks::{PART_OF, TRACKING_MARKS};
use self::significant_fields::SignificantFields;
use crate::kinds::{LAST_APPLIED, SERVICE_ACCOUNT};
use crate::ssa::adoption::BEFORE_FIRST_APPLY;
use crate::ssa::{ApplyConfig, Live, ManagedFields, Operation};

/// Someone else who owns an object. It displays as a clause: "it was made by kubeadm".
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OtherOwner {
    /// Another tool created the object, and we only added to it.
    Creator(String),
    /// Another tool applies the object.
    Applier(String),
    /// The object has only a name, and no field manager has written to it.
    Unknown,
}

impl fmt::Display for OtherOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Creator(name) if name == BEFORE_FIRST_APPLY => f.write_str("it was there before the first apply"),
            Self::Creator(name) => write!(f, "it was made by {name}"),
            Self::Applier(name) => write!(f, "it is managed by {name}"),
            Self::Unknown => f.write_str("it has only a name, and nothing shows that bootapply created it"),
        }
    }
}

/// None when the object is ours alone, or would be after `config` has been applied to it.
pub(crate) fn other_owner(live: &Live, config: ApplyConfig<'_>, us: &OurManager<'_>) -> Option<OtherOwner> {
    if let Some(tool) = other_applier(live, us) {
        return Some(tool);
    }
    // The controller creates the default ServiceAccount without any field, so `managedFields` does not show it.
    if live.kind() == SERVICE_ACCOUNT.1 && live.name() == "default" {
        return Some(OtherOwner::Creator(CONTROLLER_MANAGER.to_owned()));
    }
    let recorded = recorded_creator(live, us);
    if let Some(creator) = recorded.filter(|creator| !us.stands_for(creator)) {
        return Some(OtherOwner::Creator(creator.to_owned()));
    }
    let entries = EntriesByOwner::of(live, us);
    if !entries.others.is_empty() {
        let ours = entries.our_fields();
        if let Some(entry) = entries.others.iter().find(|entry| has_applied_whole(entry, &ours)) {
            return Some(OtherOwner::Applier(format!("the field manager {}", entry.manager)));
        }
    }
    match recorded {
        Some(_) => None,
        None if live.main_entries().next().is_none() && creator::has_only_a_name(live) => Some(OtherOwner::Unknown),
        None => creator::infer(live, config, us).map(OtherOwner::Creator),
    }
}

/// The well-known tool, if any, that manages an object. Unlike `other_owner`, this passes over objects that a
/// controller or a person merely created.
pub(crate) fn other_applier(live: &Live, us: &OurManager<'_>) -> Option<OtherOwner> {
    let entries = EntriesByOwner::of(live, us);
    let is_managing = |entry: &&&ManagedFields| {
        let is_its_object = entries.ours.is_empty() || recorded_creator(live, us) == Some(&entry.manager);
        is_tool(&entry.manager)
            && (has_taken_over(entry) || is_its_object && !SignificantFields::of([**entry]).is_empty())
    };
    let name = match (foreign_mark(live, us), entries.others.iter().find(is_managing)) {
        (Some(owner), Some(entry)) => format!("{owner} (field manager {})", entry.manager),
        (Some(owner), None) => owner,
        (None, entry) => format!("the field manager {}", entry?.manager),
    };
    Some(OtherOwner::Applier(name))
}

/// Whether a well-known tool has applied or marked an object. `flux reconcile` only edits one, and so does Argo CD
/// when it syncs an Application. Both are also controllers of their own kinds, where they write only routine fields.
fn has_taken_over(entry: &ManagedFields) -> bool {
    entry.operation == Operation::Apply && !SignificantFields::of([entry]).is_empty()
        || owns_a_tracking_mark(entry)
        || entry.fields.has(&["metadata", "labels", "app.kubernetes.io/managed-by"])
}

fn owns_a_tracking_mark(entry: &ManagedFields) -> bool {
    TRACKING_MARKS.iter().any(|mark| entry.fields.has(&mark.path()))
}

/// Whether a manager of any name has applied a manifest of the whole object.
fn has_applied_whole(entry: &ManagedFields, ours: &SignificantFields) -> bool {
    let owns = |map, key| entry.fields.has(&["metadata", map, key]);
    if entry.operation == Operation::Update {
        return owns("annotations", LAST_APPLIED);
    }
    if owns("labels", PART_OF) {
        return true;
    }
    let theirs = SignificantFields::of([entry]);
    if !ours.content.is_empty() {
        // A controller adds fields or changes values. Only another manifest repeats our values.
        return !ours.content.is_disjoint(&theirs.content);
    }
    if entry.manager.contains("inject") {
        return false;
    }
    // The manager has forced all content away from us, or the object has no content and the metadata must tell.
    !theirs.content.is_empty() || !ours.metadata.is_disjoint(&theirs.metadata) || ours.is_empty() && !theirs.is_empty()
}

/// Whether an entry is a controller's: not a person's, nor that of a tool which applies manifests or patches.
pub(crate) fn is_controller(entry: &ManagedFields, live: &Live, us: &OurManager<'_>) -> bool {
    let is_deploying = is_tool(&entry.manager)
        || entry.manager.ends_with(&patch_manager(""))
        || owns_a_tracking_mark(entry)
        || has_applied_whole(entry, &EntriesByOwner::of(live, us).our_fields());
    !is_deploying && !is_person(&entry.manager)
}

/// The entries on the object itself, without those of subresources and of our own patches.
struct EntriesByOwner<'a> {
    /// Includes the entries that an apply would adopt.
    ours: Vec<&'a ManagedFields>,
    others: Vec<&'a ManagedFields>,
}

impl<'a> EntriesByOwner<'a> {
    fn of(live: &'a Live, us: &OurManager<'_>) -> Self {
        let (adopted, patches) = (predecessors(live, us), patch_manager(us.name));
        let is_ours = |entry: &&ManagedFields| {
            us.stands_for(&entry.manager) || adopted.iter().any(|adopted| adopted.entry == *entry)
        };
        let (ours, others) = live.main_entries().filter(|entry| entry.manager != patches).partition(is_ours);
        Self { ours, others }
    }

    fn our_fields(&self) -> SignificantFields {
        SignificantFields::of(self.ours.iter().copied())
    }
}
