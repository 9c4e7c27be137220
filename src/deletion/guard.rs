//! The one list of reasons not to delete an object. No I/O.
//!
//! Each guard looks at one [`Candidate`] and at what else is known, and may give a [`KeepReason`]. A kept object needs
//! others in turn, such as its Namespace and its claims, so [`Classified`] asks the guards until nothing changes.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::options::ProtectedKind;
use crate::client::{Failure, Resource};
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::{CLAIM, CRD, NAMESPACE, PROJECT, SECRET, SYSTEM_NAMESPACES, VOLUME, holds_data};
use crate::manifest::{Manifest, move_string_data};
use crate::ownership::marks::{OUTLASTS, PART_OF, keep_mark};
use crate::ownership::{CONTROLLER_MANAGER, OtherOwner, OurManager, other_owner};
use crate::plan::{Step, claims};
use crate::report::{ObjectResult, Outcome};
use crate::ssa::{ApplyConfig, Live};

type Guard = fn(&Candidate, &GuardFacts) -> Option<KeepReason>;

/// The first guard that gives a reason decides.
const GUARDS: [Guard; 13] = [
    applied_by_another_field_manager,
    system_namespace,
    marked_to_be_kept,
    in_another_stage,
    owned_by_another,
    protected_kind,
    outlasts_its_release,
    takes_its_claims_along,
    needed_by_what_stays,
    may_serve_unseen_members,
    may_serve_other_stages,
    holds_what_must_stay,
    has_other_resources,
];

pub(crate) fn reason_to_keep(candidate: &Candidate, facts: &GuardFacts) -> Option<KeepReason> {
    GUARDS.iter().find_map(|guard| guard(candidate, facts))
}

fn applied_by_another_field_manager(candidate: &Candidate, _: &GuardFacts) -> Option<KeepReason> {
    let OurOwnership::OtherManager(manager) = &candidate.ownership else { return None };
    Some(KeepReason::OtherFieldManager(manager.clone()))
}

fn system_namespace(candidate: &Candidate, _: &GuardFacts) -> Option<KeepReason> {
    let is_namespace = matches!(candidate.id.kind.pair(), NAMESPACE | PROJECT);
    (is_namespace && SYSTEM_NAMESPACES.contains(&candidate.id.name.as_str())).then_some(KeepReason::SystemNamespace)
}

fn marked_to_be_kept(candidate: &Candidate, _: &GuardFacts) -> Option<KeepReason> {
    candidate.keep_mark.clone().map(KeepReason::Marked)
}

fn in_another_stage(candidate: &Candidate, facts: &GuardFacts) -> Option<KeepReason> {
    facts.in_other_stages.get(&candidate.id).cloned().map(KeepReason::OtherStage)
}

fn owned_by_another(candidate: &Candidate, facts: &GuardFacts) -> Option<KeepReason> {
    match (candidate.other_owner.clone()?, &facts.purpose) {
        // Earlier releases left no trace on a Namespace that has only a name. What it holds is guarded on its own.
        (OtherOwner::Unknown, Purpose::Delete) if candidate.id.is(NAMESPACE) => None,
        (_, Purpose::Absent) => None,
        (owner, _) => Some(KeepReason::Foreign(owner)),
    }
}

fn protected_kind(candidate: &Candidate, facts: &GuardFacts) -> Option<KeepReason> {
    match &facts.purpose {
        Purpose::Prune(allowed) => {
            ProtectedKind::withholding(&candidate.id.kind, allowed).map(KeepReason::NotInPruneKinds)
        }
        Purpose::Recreate if holds_data(&candidate.id.kind) => Some(KeepReason::HoldsData),
        _ => None,
    }
}

/// Other people's resources would go with a CRD, and a password is needed for as long as the data that it guards.
/// `--prune-kinds` asks for the kinds that it names all the same.
fn outlasts_its_release(candidate: &Candidate, facts: &GuardFacts) -> Option<KeepReason> {
    let is_marked = |object: &Value| object.annotation(OUTLASTS).is_some();
    let outlasts = is_marked(&candidate.live.body)
        || candidate.manifest.as_ref().is_some_and(|own| own.json().contains(OUTLASTS) && is_marked(&own.body()))
        || facts.outlasting.contains(&candidate.id);
    let is_asked_for = match facts.purpose {
        Purpose::Prune(_) => holds_data(&candidate.id.kind),
        Purpose::Recreate | Purpose::Absent => true,
        Purpose::Delete | Purpose::Owner => false,
    };
    (outlasts && !is_asked_for).then_some(KeepReason::Outlasts)
}

/// Whoever prunes or deletes such a StatefulSet has asked for that. Whoever changes a field of it, or removes
/// someone else's, has not.
fn takes_its_claims_along(candidate: &Candidate, facts: &GuardFacts) -> Option<KeepReason> {
    let policy = &candidate.live.body["spec"]["persistentVolumeClaimRetentionPolicy"];
    (matches!(facts.purpose, Purpose::Recreate | Purpose::Absent) && policy["whenDeleted"] == "Delete")
        .then_some(KeepReason::TakesItsClaims)
}

fn needed_by_what_stays(candidate: &Candidate, facts: &GuardFacts) -> Option<KeepReason> {
    facts.needed.by(candidate).cloned().map(KeepReason::NeededBy)
}

fn may_serve_unseen_members(candidate: &Candidate, facts: &GuardFacts) -> Option<KeepReason> {
    let kind = facts.unseen_kind.as_ref()?;
    holds_data(&candidate.id.kind).then(|| KeepReason::UnseenKind(kind.clone()))
}

/// In a set, the search of a Namespace or CRD finds the members of those stages. Nothing shows who mounts a claim.
fn may_serve_other_stages(candidate: &Candidate, facts: &GuardFacts) -> Option<KeepReason> {
    let is_searched = candidate.as_namespace_or_crd().is_some() && candidate.live.label(PART_OF).is_some();
    (facts.has_unread_stages && holds_data(&candidate.id.kind) && !is_searched).then_some(KeepReason::UnreadStages)
}

fn holds_what_must_stay(candidate: &Candidate, facts: &GuardFacts) -> Option<KeepReason> {
    facts.found_by_reading.get(&candidate.id).cloned()
}

fn has_other_resources(candidate: &Candidate, facts: &GuardFacts) -> Option<KeepReason> {
    let stays = |id: &&ObjectId| id.namespace.as_ref().is_none_or(|name| !facts.deleted_namespaces.contains(name));
    facts.other_resources.get(&candidate.id)?.iter().find(stays).cloned().map(KeepReason::OtherResource)
}

/// Why an object must not be deleted. It displays as a clause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum KeepReason {
    OtherFieldManager(String),
    SystemNamespace,
    Marked(String),
    Foreign(OtherOwner),
    NotInPruneKinds(GroupKind),
    HoldsData,
    Outlasts,
    TakesItsClaims,
    NeededBy(ObjectId),
    NeededByReleased(ObjectId),
    UnseenKind(GroupKind),
    UnreadStages,
    OtherStage(String),
    Holds(String),
    Unreadable(String),
    OtherResource(ObjectId),
}

impl fmt::Display for KeepReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherFieldManager(manager) => write!(f, "it was applied with --field-manager {manager}"),
            Self::SystemNamespace => f.write_str("system namespaces are never deleted"),
            Self::Marked(mark) => write!(f, "it is marked {mark}"),
            Self::Foreign(owner) => owner.fmt(f),
            Self::NotInPruneKinds(kind) => {
                write!(f, "deleting it would destroy what it holds; --prune-kinds {} allows that", kind.kind)
            }
            Self::HoldsData => f.write_str("namespaces, CRDs, volumes and claims are never recreated"),
            Self::Outlasts => f.write_str("it outlasts its release, as it does with Helm"),
            Self::TakesItsClaims => f.write_str("its claims would go with it"),
            Self::NeededBy(other) => write!(f, "{other} stays, and needs it"),
            Self::NeededByReleased(other) => write!(f, "{other} is released, and needs it"),
            Self::UnseenKind(kind) => write!(f, "members of the kind {kind} cannot be listed, and may need it"),
            Self::OtherStage(name) => write!(f, "the stage {name} holds it too"),
            Self::UnreadStages => f.write_str("objects of the stages that are left out may need it"),
            Self::Holds(clause) | Self::Unreadable(clause) => f.write_str(clause),
            Self::OtherResource(id) => write!(f, "it holds {id}, which this run does not delete"),
        }
    }
}

/// Why objects are to go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// With the protected kinds that may go.
    Prune(Vec<ProtectedKind>),
    Delete,
    Recreate,
    /// A manifest says that the object must not exist, whoever made it.
    Absent,
    /// The garbage collector would delete them with their owner, and it knows none of our rules.
    Owner,
}

/// What the guards know beyond the candidate itself.
pub(crate) struct GuardFacts {
    pub purpose: Purpose,
    pub needed: Needed,
    /// A kind of which members may exist that could not be listed.
    pub unseen_kind: Option<GroupKind>,
    /// Stages were left out, so what their objects need is not known.
    pub has_unread_stages: bool,
    /// The objects of the stages that are left out, each with such a stage's name.
    pub in_other_stages: HashMap<ObjectId, String>,
    /// The objects that outlast their release, and that version 0.3 did not mark so.
    pub outlasting: HashSet<ObjectId>,
    /// For an object that holds one which must stay, or that could not be read or searched, that reason.
    pub found_by_reading: HashMap<ObjectId, KeepReason>,
    /// For a CRD, its resources that have no controller, and that the run does not delete by name.
    pub other_resources: HashMap<ObjectId, Vec<ObjectId>>,
    /// The namespaces for which no guard has given a reason so far.
    pub deleted_namespaces: HashSet<String>,
}

impl GuardFacts {
    pub(crate) fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            needed: Needed::default(),
            unseen_kind: None,
            has_unread_stages: false,
            in_other_stages: HashMap::new(),
            outlasting: HashSet::new(),
            found_by_reading: HashMap::new(),
            other_resources: HashMap::new(),
            deleted_namespaces: HashSet::new(),
        }
    }
}

/// An object that a run may delete or release.
pub(crate) struct Candidate {
    pub id: ObjectId,
    pub resource: Arc<Resource>,
    /// Its `managedFields` are dropped once they have been read, since they are often most of its size.
    pub live: Live,
    pub manifest: Option<Arc<Manifest>>,
    /// The object's phase in the plan; 0 for an object that no input names.
    pub phase: usize,
    pub ownership: OurOwnership,
    pub keep_mark: Option<String>,
    pub other_owner: Option<OtherOwner>,
    /// The field managers whose work on it counted as ours.
    pub adopt_from: Vec<String>,
}

/// What our field manager has on an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OurOwnership {
    /// An entry in `managedFields`.
    Entry,
    /// Only a patch, under the field manager for patches.
    Patch,
    /// No entry, because an earlier run put the object in the set under this other field manager.
    OtherManager(String),
    /// Nothing, but the object is in a Namespace or of a CRD that is deleted.
    Contents,
    Nothing,
}

impl Candidate {
    /// `manifest` is null if no input names the object.
    pub(crate) fn new(resource: Arc<Resource>, mut live: Live, manifest: &Value, us: &OurManager<'_>) -> Self {
        let (id, us) = (resource.id_of(&live.body), &OurManager { manifest, ..*us });
        let other_owner =
            other_owner(&live, ApplyConfig { id: &id, body: manifest, schema: None, manager: us.name }, us);
        let ownership = if us.has_written(&live) { OurOwnership::Entry } else { OurOwnership::Nothing };
        // The manifest may be newer than the object.
        let keep_mark = keep_mark(manifest).or_else(|| keep_mark(&live.body));
        live.managers = Vec::new();
        Self {
            id,
            resource,
            live,
            manifest: None,
            phase: 0,
            ownership,
            keep_mark,
            other_owner,
            adopt_from: us.adopt_from.to_vec(),
        }
    }

    /// A member of a set, which `manager` has put there.
    pub(super) fn member(resource: &Arc<Resource>, live: Live, manager: &str, us: &OurManager<'_>) -> Self {
        let ownership =
            if manager == us.name { OurOwnership::Entry } else { OurOwnership::OtherManager(manager.to_owned()) };
        Self { ownership, ..Self::new(resource.clone(), live, &Value::Null, us) }
    }

    pub(super) fn of_step(step: &Step, resource: Arc<Resource>, live: Live, us: &OurManager<'_>) -> Self {
        let mut body = step.manifest.body();
        if step.id.is(SECRET) {
            move_string_data(&mut body);
        }
        let adopt_from = step.manifest.adopted_managers(us.adopt_from);
        let candidate = Self::new(resource, live, &body, &OurManager { adopt_from: &adopt_from, ..*us });
        let ownership = if step.role.is_patch() { OurOwnership::Patch } else { candidate.ownership.clone() };
        Self { manifest: Some(step.manifest.clone()), phase: step.phase.index(), ownership, ..candidate }
    }

    pub(super) fn as_namespace_or_crd(&self) -> Option<NamespaceOrCrd> {
        NamespaceOrCrd::of(&self.id, &self.live.body)
    }

    pub(super) fn result(&self, outcome: Outcome) -> ObjectResult {
        ObjectResult::new(self.id.clone(), self.manifest.as_ref().map(|manifest| &manifest.source), outcome)
    }

    pub(super) fn failed(&self, failure: Failure) -> ObjectResult {
        self.result(Outcome::Failed).failed(failure.kind(), failure.into())
    }

    /// Every namespace has the default ServiceAccount and the root CA's ConfigMap, and an object with only a name has
    /// nothing to lose. None of them is a reason to keep a Namespace.
    fn goes_with_its_namespace(&self) -> bool {
        match &self.other_owner {
            Some(OtherOwner::Creator(creator)) => creator == CONTROLLER_MANAGER && is_in_every_namespace(&self.id),
            other => *other == Some(OtherOwner::Unknown) && self.keep_mark.is_none(),
        }
    }
}

pub(super) fn is_in_every_namespace(id: &ObjectId) -> bool {
    matches!(
        (id.kind.pair(), id.name.as_str()),
        (("", "ServiceAccount"), "default") | (("", "ConfigMap"), "kube-root-ca.crt")
    )
}

/// An object whose deletion deletes others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum NamespaceOrCrd {
    /// A Namespace or an OpenShift Project.
    Namespace(String),
    /// A CRD, by the kind that it defines.
    Crd(GroupKind),
}

impl NamespaceOrCrd {
    pub(crate) fn of(id: &ObjectId, object: &Value) -> Option<Self> {
        let spec = &object["spec"];
        match id.kind.pair() {
            NAMESPACE | PROJECT => Some(Self::Namespace(id.name.clone())),
            CRD => Some(Self::Crd(GroupKind::new(spec["group"].text(), spec["names"]["kind"].text()))),
            _ => None,
        }
    }

    /// An object's Namespace and CRD.
    fn around(id: &ObjectId) -> impl Iterator<Item = Self> {
        id.namespace.clone().map(Self::Namespace).into_iter().chain([Self::Crd(id.kind.clone())])
    }
}

/// What the objects that stay cannot do without. Each map leads from what is needed to one object that needs it.
#[derive(Default)]
pub(crate) struct Needed {
    holders: HashMap<NamespaceOrCrd, ObjectId>,
    /// Claims and volumes.
    storage: HashMap<ObjectId, ObjectId>,
    /// Owners by UID.
    owners: HashMap<String, ObjectId>,
    /// A StatefulSet's claims, by their name without the ordinal.
    claim_stems: HashMap<ObjectId, ObjectId>,
}

impl Needed {
    /// Notes that an object stays. `body` is the object, or null if only its kind and namespace matter.
    pub(crate) fn add(&mut self, id: &ObjectId, body: &Value) {
        for holder in NamespaceOrCrd::around(id) {
            self.holders.entry(holder).or_insert_with(|| id.clone());
        }
        let volume = id.is(CLAIM).then(|| ObjectId::new(VOLUME, None, body["spec"]["volumeName"].text()));
        for needed in claims(&id.kind, body, id.namespace.as_deref()).into_iter().chain(volume) {
            self.storage.entry(needed).or_insert_with(|| id.clone());
        }
        for template in body["spec"]["volumeClaimTemplates"].items() {
            let stem = format!("{}-{}", template.name(), id.name);
            self.claim_stems.insert(ObjectId::new(CLAIM, id.namespace.as_deref(), &stem), id.clone());
        }
        for owner in body["metadata"]["ownerReferences"].items() {
            self.owners.extend(owner["uid"].as_str().map(|uid| (uid.to_owned(), id.clone())));
        }
    }

    fn add_candidate(&mut self, staying: &Candidate) {
        if staying.goes_with_its_namespace() {
            return;
        }
        self.add(&staying.id, &staying.live.body);
        if let Some(manifest) = &staying.manifest {
            self.add(&staying.id, &manifest.body());
        }
    }

    /// An object that stays and needs `candidate`.
    fn by(&self, candidate: &Candidate) -> Option<&ObjectId> {
        let as_holder = candidate.as_namespace_or_crd().and_then(|holder| self.holders.get(&holder));
        as_holder.or_else(|| self.owners.get(candidate.live.uid())).or_else(|| self.user_of_storage(candidate))
    }

    fn user_of_storage(&self, candidate: &Candidate) -> Option<&ObjectId> {
        let bound = &candidate.live.body["spec"]["claimRef"];
        let claim = match candidate.id.kind.pair() {
            CLAIM => candidate.id.clone(),
            VOLUME => ObjectId::new(CLAIM, bound["namespace"].as_str(), bound["name"].text()),
            _ => return None,
        };
        if let Some(user) = self.storage.get(&candidate.id).or_else(|| self.storage.get(&claim)) {
            return Some(user);
        }
        let (stem, _) = claim.name.rsplit_once('-').filter(|(_, ordinal)| ordinal.parse::<u32>().is_ok())?;
        self.claim_stems.get(&claim.kind.named(claim.namespace.as_deref(), stem))
    }
}

/// What is to become of each candidate.
pub(super) struct Classified {
    pub facts: GuardFacts,
    pub to_delete: Vec<Candidate>,
    /// These stay as they are, and stay in their set.
    pub to_keep: Vec<(Candidate, KeepReason)>,
    /// These are someone else's, so only our label and entry are taken off.
    pub to_release: Vec<(Candidate, KeepReason)>,
}

impl Classified {
    pub(super) fn new(candidates: Vec<Candidate>, facts: GuardFacts) -> Self {
        let mut classified = Self { facts, to_delete: candidates, to_keep: Vec::new(), to_release: Vec::new() };
        classified.release_what_is_foreign();
        classified.ask_guards();
        classified
    }

    /// Keeps each object for which a guard gives a reason. Call it again when the facts have grown.
    pub(super) fn ask_guards(&mut self) {
        loop {
            let before = self.to_keep.len();
            let namespaces = self.to_delete.iter().filter(|own| matches!(own.id.kind.pair(), NAMESPACE | PROJECT));
            self.facts.deleted_namespaces = namespaces.map(|own| own.id.name.clone()).collect();
            for candidate in std::mem::take(&mut self.to_delete) {
                match reason_to_keep(&candidate, &self.facts) {
                    Some(reason) => {
                        self.facts.needed.add_candidate(&candidate);
                        self.to_keep.push((candidate, reason));
                    }
                    None => self.to_delete.push(candidate),
                }
            }
            if self.to_keep.len() == before {
                return;
            }
        }
    }

    /// What a released object needs is released too. Otherwise the next run, which no longer sees the released object
    /// as a member, would delete its Namespace, claim or owner.
    fn release_what_is_foreign(&mut self) {
        let mut of_released = GuardFacts::new(Purpose::Delete);
        loop {
            let before = self.to_release.len();
            for candidate in std::mem::take(&mut self.to_delete) {
                let reason = match (&candidate.ownership, reason_to_keep(&candidate, &of_released)) {
                    (OurOwnership::Entry, Some(reason @ KeepReason::Foreign(_))) => reason,
                    (OurOwnership::Entry, Some(KeepReason::NeededBy(other))) => KeepReason::NeededByReleased(other),
                    _ => {
                        self.to_delete.push(candidate);
                        continue;
                    }
                };
                of_released.needed.add_candidate(&candidate);
                self.facts.needed.add_candidate(&candidate);
                self.to_release.push((candidate, reason));
            }
            if self.to_release.len() == before {
                return;
            }
        }
    }

    /// An object of an unknown owner cannot be called kept once its Namespace is deleted.
    pub(super) fn delete_what_goes_with_its_namespace(&mut self) {
        let namespaces = &self.facts.deleted_namespaces;
        let goes = |(candidate, reason): &mut (Candidate, KeepReason)| {
            *reason == KeepReason::Foreign(OtherOwner::Unknown)
                && candidate.id.namespace.as_ref().is_some_and(|name| namespaces.contains(name))
        };
        self.to_delete.extend(self.to_keep.extract_if(.., goes).map(|(candidate, _)| candidate));
    }
}
