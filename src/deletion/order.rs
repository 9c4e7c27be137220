//! The order of deletion, and which objects must be gone before the next go. No I/O.
//!
//! It reverses the order of an apply, with one exception. An object with a controller's finalizer goes before any
//! workload, whatever its stage, because that workload may be the controller that has to remove the finalizer.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::guard::Candidate;
use crate::id::ObjectId;
use crate::kinds::{self, CLAIM, PROJECT, SERVICE, VOLUME, holds_data, is_built_in};
use crate::manifest::dependencies_of;
use crate::plan::Tier;
use crate::ssa::Live;
use crate::topological::TopologicalSort;

/// Kubernetes' own controllers remove these, and need no workload of the input for it.
const OWN_FINALIZERS: [&str; 3] = ["foregroundDeletion", "orphan", "batch.kubernetes.io/job-tracking"];

/// The order within one stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// A webhook that outlives its backend would block all other deletions.
    Admission,
    /// The controller of a load balancer may itself be run by a custom resource.
    FinalizedEndpoints,
    /// Custom resources, and whatever else has a controller's finalizer. They go together, since an operator may keep
    /// its finalizer on a Secret for as long as the custom resource exists.
    Finalized,
    FinalizedWorkloads,
    Rest(Reverse<Tier>),
    /// This Namespace takes the set's parent with it.
    ParentNamespace,
}

pub(super) fn is_workload(candidate: &Candidate) -> bool {
    kinds::pod_template(&candidate.id.kind).is_some()
}

/// Claims and volumes wait for their pods, and a Namespace or CRD for its contents, so none of them counts.
pub(super) fn has_controllers_finalizer(id: &ObjectId, live: &Live) -> bool {
    let mut finalizers = live.meta.finalizers.iter().flatten();
    !holds_data(&id.kind) && finalizers.any(|name| !OWN_FINALIZERS.contains(&name.as_str()))
}

/// Groups of objects that may be deleted at once, in order.
pub(super) fn waves(members: Vec<Candidate>, parents: &[ObjectId]) -> Vec<Vec<Candidate>> {
    let last_workload = members.iter().filter(|member| is_workload(member)).map(|member| member.phase).max();
    let group = |member: &Candidate| match last_workload {
        Some(phase) if has_controllers_finalizer(&member.id, &member.live) => {
            (Reverse(phase.max(member.phase)), rank_with_finalizer(member))
        }
        _ => (Reverse(member.phase), rank(&member.id, parents)),
    };
    let groups: Vec<_> = members.iter().map(group).collect();
    let positions: HashMap<_, _> = members.iter().map(|member| &member.id).zip(0..).collect();
    let mut dependencies = Vec::new();
    for (member, group) in members.iter().zip(&groups) {
        let named = dependencies_of(&member.live.body);
        let found = named.iter().filter_map(|id| position_of(id, &member.id, &positions));
        dependencies.push(found.filter(|&other| groups[other] == *group).collect());
    }
    let mut waves = BTreeMap::<_, Vec<_>>::new();
    for ((member, group), depth) in members.into_iter().zip(groups).zip(depths(&dependencies)) {
        waves.entry((group, depth)).or_default().push(member);
    }
    waves.into_values().collect()
}

/// A reference without a namespace may mean an object beside the dependent.
fn position_of(id: &ObjectId, dependent: &ObjectId, positions: &HashMap<&ObjectId, usize>) -> Option<usize> {
    let beside = || id.kind.named(id.namespace.as_deref().or(dependent.namespace.as_deref()), &id.name);
    positions.get(id).or_else(|| positions.get(&beside())).copied()
}

fn rank_with_finalizer(member: &Candidate) -> Rank {
    match member.id.kind.pair() {
        _ if rank(&member.id, &[]) == Rank::Admission => Rank::Admission,
        SERVICE | ("networking.k8s.io", "Ingress") => Rank::FinalizedEndpoints,
        _ if is_workload(member) => Rank::FinalizedWorkloads,
        _ => Rank::Finalized,
    }
}

fn rank(id: &ObjectId, parents: &[ObjectId]) -> Rank {
    let holds_parent = parents.iter().any(|parent| parent.namespace.as_ref() == Some(&id.name));
    match id.kind.pair() {
        kinds::NAMESPACE | PROJECT if holds_parent => Rank::ParentNamespace,
        PROJECT => Rank::Rest(Reverse(Tier::Namespaces)),
        (kinds::ADMISSION, _) if Tier::of_kind(id.kind.pair()) == Tier::Interceptors => Rank::Admission,
        (group, _) if !is_built_in(group) => Rank::Finalized,
        kind => Rank::Rest(Reverse(Tier::of_kind(kind))),
    }
}

/// The test for the objects of a wave that must be gone before the `later` waves begin.
pub(super) fn must_be_gone_before(later: &[Vec<Candidate>], wait: bool) -> impl Fn(&Candidate) -> bool + use<> {
    let (is_last, precedes_a_workload) = (later.is_empty(), later.iter().flatten().any(is_workload));
    move |candidate| match candidate.id.kind.pair() {
        _ if is_last => false,
        // Their pods may go later.
        CLAIM | VOLUME => false,
        (group, _) => {
            wait || !is_built_in(group)
                || precedes_a_workload && has_controllers_finalizer(&candidate.id, &candidate.live)
        }
    }
}

/// Whether the object is to stay until its pods are gone. Without a status, no controller has made pods for it, and
/// there may be none to finish such a deletion.
pub(super) fn awaits_its_pods(candidate: &Candidate, wait: bool) -> bool {
    let status = &candidate.live.body["status"];
    let has_controller = ["observedGeneration", "startTime", "active"].iter().any(|field| !status[field].is_null());
    wait && is_workload(candidate) && !candidate.id.is(kinds::POD) && has_controller
}

/// For each object, the length of the longest chain of objects that depend on it. Objects in or behind a cycle come
/// last. Each dependency is visited once.
fn depths(dependencies: &[Vec<usize>]) -> Vec<usize> {
    let mut dependents = vec![Vec::new(); dependencies.len()];
    for (index, needed) in dependencies.iter().enumerate() {
        for &dependency in needed {
            dependents[dependency].push(index);
        }
    }
    let mut depths = vec![usize::MAX; dependencies.len()];
    for index in TopologicalSort::new(dependents.clone(), |_| ()) {
        depths[index] = dependents[index].iter().map(|&dependent| depths[dependent] + 1).max().unwrap_or(0);
    }
    depths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dependency_goes_after_its_longest_chain_of_dependents_and_a_cycle_last() {
        let dependencies = [vec![1, 2], vec![2], vec![], vec![4], vec![3]];
        assert_eq!(depths(&dependencies), [0, 1, 2, usize::MAX, usize::MAX]);
    }

    /// A quadratic algorithm would not end.
    #[test]
    fn a_very_long_chain_is_ordered() {
        let chain: Vec<Vec<usize>> =
            (0..300_000_usize).map(|index| index.checked_sub(1).into_iter().collect()).collect();
        assert!(depths(&chain).into_iter().eq((0..chain.len()).rev()));
    }
}
