//! The one topological sort, for stages, steps and deletions.
//!
//! Nodes are indices. A node is placed once all that it needs has been placed, and the iterator ends when no node
//! can be. If nodes are then left, they are in or behind a cycle, which the caller may report, or cut and go on.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

pub(crate) struct TopologicalSort<R> {
    needs: Vec<Vec<usize>>,
    dependents: Vec<Vec<usize>>,
    /// For each node, how many of its needs are not placed yet.
    unmet: Vec<usize>,
    ranks: Vec<R>,
    free: BinaryHeap<Reverse<(R, usize)>>,
    is_placed: Vec<bool>,
    /// All nodes before this one are placed.
    first_unplaced: usize,
}

impl<R: Ord + Copy> TopologicalSort<R> {
    /// Of the nodes that may come next, the one with the lowest rank does, and then the one with the lowest index.
    pub(crate) fn new(needs: Vec<Vec<usize>>, rank: impl Fn(usize) -> R) -> Self {
        let nodes = needs.len();
        let mut dependents = vec![Vec::new(); nodes];
        for (node, needed) in needs.iter().enumerate() {
            for &need in needed {
                dependents[need].push(node);
            }
        }
        let unmet: Vec<usize> = needs.iter().map(Vec::len).collect();
        let ranks: Vec<R> = (0..nodes).map(rank).collect();
        let free = (0..nodes).filter(|&node| unmet[node] == 0).map(|node| Reverse((ranks[node], node))).collect();
        Self { needs, dependents, unmet, ranks, free, is_placed: vec![false; nodes], first_unplaced: 0 }
    }

    /// For when the iterator has ended: a cycle among the nodes that are left, or None if all are placed. Each node
    /// of the cycle needs the next, and the first is repeated at the end.
    pub(crate) fn find_cycle(&mut self) -> Option<Vec<usize>> {
        while *self.is_placed.get(self.first_unplaced)? {
            self.first_unplaced += 1;
        }
        // Every unplaced node needs another unplaced node, so following their needs ends in a cycle.
        let mut path = Vec::new();
        let mut positions = HashMap::new();
        let mut node = self.first_unplaced;
        loop {
            path.push(node);
            if let Some(first) = positions.insert(node, path.len() - 1) {
                return Some(path.split_off(first));
            }
            node = *self.needs[node].iter().find(|&&need| !self.is_placed[need])?;
        }
    }

    /// Removes an edge of a cycle: `node` no longer needs `need`.
    pub(crate) fn cut(&mut self, node: usize, need: usize) {
        let before = self.needs[node].len();
        self.needs[node].retain(|&other| other != need);
        self.dependents[need].retain(|&other| other != node);
        self.meet(node, before - self.needs[node].len());
    }

    fn meet(&mut self, node: usize, needs: usize) {
        self.unmet[node] -= needs;
        if self.unmet[node] == 0 {
            self.free.push(Reverse((self.ranks[node], node)));
        }
    }
}

impl<R: Ord + Copy> Iterator for TopologicalSort<R> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let Reverse((_, node)) = self.free.pop()?;
        self.is_placed[node] = true;
        for dependent in std::mem::take(&mut self.dependents[node]) {
            self.meet(dependent, 1);
        }
        Some(node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn needs_come_first_then_the_rank_then_the_index() {
        let mut sort = TopologicalSort::new(vec![vec![2], vec![], vec![], vec![]], |node| [0, 1, 1, 0][node]);
        assert_eq!(Vec::from_iter(&mut sort), [3, 1, 2, 0]);
        assert_eq!(sort.find_cycle(), None);
    }

    #[test]
    fn a_cycle_is_named_without_what_is_behind_it_and_can_be_cut() {
        let mut sort = TopologicalSort::new(vec![vec![1], vec![3, 2], vec![1, 1], vec![]], |_| ());
        assert_eq!(Vec::from_iter(&mut sort), [3]);
        assert_eq!(sort.find_cycle(), Some(vec![1, 2, 1]));
        sort.cut(2, 1);
        assert_eq!(Vec::from_iter(&mut sort), [2, 1, 0]);
        assert_eq!(sort.find_cycle(), None);
    }
}
