//! Resolves the names in `needs`, and sorts the stages so that each follows all that it needs.

use std::collections::{BTreeSet, HashMap};

use super::fields::{Fields, suggestion};
use super::sources::DeclaredSource;
use crate::manifest::input::Stage;
use crate::topological::TopologicalSort;

/// A stage as the file declares it.
pub(crate) struct DeclaredStage {
    pub line: u32,
    pub stage: Stage,
    pub enabled: bool,
    /// Names with their lines. None stands for the stage above.
    pub needs: Option<Vec<(String, u32)>>,
    pub sources: Vec<DeclaredSource>,
}

/// Keeps the file's order as far as `needs` allows.
pub(super) fn sort(fields: &mut Fields<'_>, declared: Vec<DeclaredStage>) -> Vec<DeclaredStage> {
    let needs = resolve(fields, &declared);
    let mut sort = TopologicalSort::new(needs.clone(), |_| ());
    let mut positions = vec![0; declared.len()];
    for (position, index) in sort.by_ref().enumerate() {
        positions[index] = position;
    }
    if let Some(cycle) = sort.find_cycle() {
        let names: Vec<_> = cycle.iter().map(|&index| declared[index].stage.name.as_str()).collect();
        let remedy = "remove one of these needs; a stage without 'needs' needs the stage above it";
        fields.refuse(declared[cycle[0]].line, format!("the stages form a cycle: {}", names.join(" needs ")), remedy);
        return Vec::new();
    }
    let mut sorted: Vec<_> = declared.into_iter().enumerate().collect();
    sorted.sort_by_key(|(index, _)| positions[*index]);
    let mut stages = Vec::new();
    for (index, mut entry) in sorted {
        entry.stage.needs = needs[index].iter().map(|&needed| positions[needed]).collect();
        stages.push(entry);
    }
    stages
}

/// For each stage, the indices in the file of the stages that it needs.
fn resolve(fields: &mut Fields<'_>, declared: &[DeclaredStage]) -> Vec<Vec<usize>> {
    let names: Vec<&str> = declared.iter().map(|entry| entry.stage.name.as_str()).collect();
    let mut indices = HashMap::new();
    for (index, name) in names.iter().copied().enumerate() {
        let first = *indices.entry(name).or_insert(index);
        if first != index {
            let cause = format!("the stage {name:?} is also declared at line {}", declared[first].line);
            fields.refuse(declared[index].line, cause, "give each stage a name of its own");
        }
    }
    let mut all_needs = Vec::new();
    for (index, entry) in declared.iter().enumerate() {
        let mut needs = BTreeSet::new();
        if entry.needs.is_none() && index > 0 {
            needs.insert(index - 1);
        }
        for (name, line) in entry.needs.iter().flatten() {
            match indices.get(name.as_str()) {
                Some(needed) => needs.extend([needed]),
                None => fields.refuse(*line, format!("'needs' names no stage: {name:?}"), suggestion(name, &names)),
            }
        }
        all_needs.push(Vec::from_iter(needs));
    }
    all_needs
}
