//! Sorts steps by phase, tier and load order, as far as their needs allow, and finds cycles.

use index_vec::IndexVec;

use super::phase::{self, Phase};
use super::step::{DependencyKind, PhaseId, Steps};
use super::tier::Tier;
use crate::error::Problem;
use crate::manifest::Stage;
use crate::topological::TopologicalSort;

/// A node's place within its phase.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OrderInPhase {
    Start,
    Step(Tier),
    End,
}

#[derive(Clone, Copy)]
struct Edge {
    from: usize,
    to: usize,
    /// None for an edge to or from the start or the end of a phase.
    link: Option<DependencyKind>,
}

/// The steps are the first nodes. A start and an end for each phase follow.
struct Graph {
    ranks: Vec<(PhaseId, OrderInPhase)>,
    needs: Vec<Vec<Edge>>,
}

impl Graph {
    fn of(steps: &Steps, phases: &IndexVec<PhaseId, Phase>) -> Self {
        let start = |phase: PhaseId| steps.len() + 2 * phase.index();
        let end = |phase: PhaseId| start(phase) + 1;
        let mut ranks: Vec<_> = steps.iter().map(|step| (step.phase, OrderInPhase::Step(step.tier))).collect();
        ranks.extend(phases.indices().flat_map(|phase| [(phase, OrderInPhase::Start), (phase, OrderInPhase::End)]));
        let mut needs = vec![Vec::new(); ranks.len()];
        let mut add = |from: usize, to, link| needs[from].push(Edge { from, to, link });
        for (index, step) in steps.iter().enumerate() {
            step.needs.iter().for_each(|&(need, link)| add(index, need.index(), Some(link)));
            add(index, start(step.phase), None);
            add(end(step.phase), index, None);
            step.also_in.iter().for_each(|&stage| add(end(phase::last_of(phases, stage)), index, None));
        }
        for (index, phase) in phases.iter_enumerated() {
            phase.after.iter().for_each(|&earlier| add(start(index), end(earlier), None));
            add(end(index), start(index), None);
        }
        Self { ranks, needs }
    }

    /// The edges from each node of a path to the next.
    fn edges_along(&self, path: &[usize]) -> Vec<Edge> {
        path.windows(2).filter_map(|pair| self.needs[pair[0]].iter().find(|edge| edge.to == pair[1])).copied().collect()
    }
}

pub(super) fn sort(
    mut steps: Steps,
    phases: &IndexVec<PhaseId, Phase>,
    stages: &[Stage],
    problems: &mut Vec<Problem>,
) -> Steps {
    let graph = Graph::of(&steps, phases);
    let needs = graph.needs.iter().map(|edges| edges.iter().map(|edge| edge.to).collect()).collect();
    let mut sort = TopologicalSort::new(needs, |node| graph.ranks[node]);
    let mut order = Vec::from_iter(&mut sort);
    while let Some(cycle) = sort.find_cycle() {
        let Edge { from, to, .. } = edge_to_cut(&graph.edges_along(&cycle), &steps, stages, problems);
        sort.cut(from, to);
        if let Some(step) = steps.get_mut(from) {
            step.needs.retain(|&(need, _)| need != to);
        }
        order.extend(&mut sort);
    }
    order.retain(|&node| node < steps.len());
    rearrange(steps, &order)
}

fn rearrange(mut steps: Steps, order: &[usize]) -> Steps {
    let mut positions = vec![0; steps.len()];
    for (position, &index) in order.iter().enumerate() {
        positions[index] = position;
    }
    for (need, _) in steps.iter_mut().flat_map(|step| &mut step.needs) {
        *need = positions[need.index()].into();
    }
    let mut sorted: Vec<_> = positions.into_iter().zip(steps).collect();
    sorted.sort_unstable_by_key(|&(position, _)| position);
    sorted.into_iter().map(|(_, step)| step).collect()
}

/// A reference in a cycle gives way. Any other cycle is an error in the input, and is reported.
fn edge_to_cut(cycle: &[Edge], steps: &Steps, stages: &[Stage], problems: &mut Vec<Problem>) -> Edge {
    let with = |link| cycle.iter().copied().find(|edge| edge.link == Some(link));
    if let Some(reference) = with(DependencyKind::Reference) {
        return reference;
    }
    let crosses_a_boundary = cycle.iter().any(|edge| edge.link.is_none());
    let mut links = cycle.iter().copied().filter(|edge| edge.link.is_some());
    if crosses_a_boundary && let Some(edge) = links.find(|edge| steps[edge.to].stage > steps[edge.from].stage) {
        let (step, need) = (&steps[edge.from], &steps[edge.to]);
        let (stage, later) = (&stages[step.stage()].name, &stages[need.stage()].name);
        let cause = format!("it needs {} of stage {later}, which cannot be applied before stage {stage}", need.id);
        let remedy = format!("move this object to stage {later} or after it, or move what it needs to stage {stage}");
        problems.push(step.locate(Problem::new(cause).remedy(remedy)));
        return edge;
    }
    let edge = with(DependencyKind::Declared).or(with(DependencyKind::NamespaceOrCrd)).unwrap_or(cycle[0]);
    let mut names: Vec<_> = cycle.iter().filter_map(|edge| Some(steps.get(edge.from)?.id.to_string())).collect();
    names.extend(names.first().cloned());
    let problem = Problem::new(format!("dependency cycle: {}", names.join(" -> ")))
        .remedy("remove one of these from config.kubernetes.io/depends-on");
    problems.extend(steps.get(edge.from).map(|step| step.locate(problem)));
    edge
}
