//! Sorts steps by tier and load order, as far as their needs allow.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::{Link, Step};
use crate::error::Problem;

pub(super) fn sort(mut steps: Vec<Step>, problems: &mut Vec<Problem>) -> Vec<Step> {
    let mut unmet: Vec<usize> = steps.iter().map(|step| step.needs.len()).collect();
    let mut dependents = vec![Vec::new(); steps.len()];
    for (index, step) in steps.iter().enumerate() {
        step.needs().for_each(|need| dependents[need].push(index));
    }
    let free = (0..steps.len()).filter(|&index| unmet[index] == 0);
    let mut free: BinaryHeap<_> = free.map(|index| Reverse((steps[index].tier, index))).collect();
    let mut positions = vec![None; steps.len()];
    let mut first_unplaced = 0;
    let mut placed = 0;
    while placed < steps.len() {
        let relieved = if let Some(Reverse((_, index))) = free.pop() {
            positions[index] = Some(placed);
            placed += 1;
            std::mem::take(&mut dependents[index])
        } else {
            while positions[first_unplaced].is_some() {
                first_unplaced += 1;
            }
            let (from, to) = edge_to_cut(&steps, &positions, first_unplaced, problems);
            steps[from].needs.retain(|&(need, _)| need != to);
            dependents[to].retain(|&dependent| dependent != from);
            vec![from]
        };
        for index in relieved {
            unmet[index] -= 1;
            if unmet[index] == 0 {
                free.push(Reverse((steps[index].tier, index)));
            }
        }
    }
    for (need, _) in steps.iter_mut().flat_map(|step| &mut step.needs) {
        *need = positions[*need].unwrap_or_default();
    }
    let mut sorted: Vec<_> = positions.into_iter().zip(steps).collect();
    sorted.sort_unstable_by_key(|&(position, _)| position);
    sorted.into_iter().map(|(_, step)| step).collect()
}

/// Every unplaced step needs another, so following their needs from any of them ends in a cycle.
/// A mere reference in it gives way; otherwise the cycle is the input's fault.
fn edge_to_cut(
    steps: &[Step],
    positions: &[Option<usize>],
    start: usize,
    problems: &mut Vec<Problem>,
) -> (usize, usize) {
    let mut path = Vec::new();
    let mut visited = HashMap::new();
    let mut from = start;
    while !visited.contains_key(&from) {
        visited.insert(from, path.len());
        let unplaced = steps[from].needs.iter().find(|&&(need, _)| positions[need].is_none());
        let &(to, link) = unplaced.unwrap_or(&(from, Link::Declared));
        path.push((from, to, link));
        from = to;
    }
    let cycle = &path[visited[&from]..];
    let with = |wanted| cycle.iter().find(|&&(.., link)| link == wanted);
    if let Some(&(from, to, _)) = with(Link::Reference) {
        return (from, to);
    }
    let names: Vec<_> = cycle.iter().chain(&cycle[..1]).map(|&(from, ..)| steps[from].id.to_string()).collect();
    let &(from, to, _) = with(Link::Declared).unwrap_or(&cycle[0]);
    let problem = Problem::new(format!("dependency cycle: {}", names.join(" -> ")));
    problems.push(steps[from].locate(problem.remedy("remove one of these from config.kubernetes.io/depends-on")));
    (from, to)
}
