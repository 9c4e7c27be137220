//! The `overrides` of a bootstrap file: annotations for objects whose files the user cannot edit.
//!
//! Overrides with the same `match` are merged and kept in a hash map. An object looks up each combination of its
//! group, kind, namespace and name, so the time that it takes does not grow with the number of overrides.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Problem, Source};
use crate::id::split_api_version;
use crate::manifest::limits::Budget;
use crate::manifest::tree::{Data, Node};

/// A group, a kind, a namespace and a name. None matches every object.
type Criteria = [Option<String>; 4];

/// One entry of `overrides`.
pub(crate) struct AnnotationRule {
    pub place: Source,
    pub criteria: Criteria,
    pub annotations: Vec<(String, String)>,
}

/// The rules that have the same criteria.
#[derive(Default)]
struct MergedRules {
    places: Vec<Source>,
    /// Each value with the position of its rule in the file, since the last rule wins.
    annotations: BTreeMap<String, (usize, String)>,
    used: AtomicBool,
}

#[derive(Default)]
pub(in crate::manifest) struct AnnotationRules {
    by_criteria: HashMap<Criteria, MergedRules>,
    /// The combinations of criteria that some rule gives.
    combinations: BTreeSet<[bool; 4]>,
}

impl AnnotationRules {
    pub(super) fn new(rules: Vec<AnnotationRule>) -> Self {
        let mut all = Self::default();
        for (position, rule) in rules.into_iter().enumerate() {
            all.combinations.insert(rule.criteria.each_ref().map(Option::is_some));
            let merged = all.by_criteria.entry(rule.criteria).or_default();
            merged.places.push(rule.place);
            merged.annotations.extend(rule.annotations.into_iter().map(|(key, value)| (key, (position, value))));
        }
        all
    }

    /// The object with the annotations of each rule that matches it. None when no rule does, or when the object's
    /// metadata is malformed, which later checks report.
    ///
    /// `list_type` is the `apiVersion` and `kind` that a typed List lends its items.
    pub(in crate::manifest) fn apply(
        &self,
        object: &Node,
        list_type: Option<(&str, &str)>,
        stage_namespace: Option<&str>,
        budget: &Budget,
    ) -> Result<Option<Node>, Problem> {
        let matching = self.matching(identity(object, list_type, stage_namespace));
        let Some(metadata) = object.get("metadata") else { return Ok(None) };
        let own = metadata.get("annotations");
        let is_map = |node: &Node| matches!(node.data, Data::Map(_));
        if matching.is_empty() || !is_map(metadata) || !own.is_none_or(is_map) {
            return Ok(None);
        }
        let mut added: Vec<_> = matching.iter().flat_map(|rules| &rules.annotations).collect();
        added.sort_by_key(|(_, (position, _))| position);
        let mut annotations: BTreeMap<_, _> = own.into_iter().flat_map(Node::entries).cloned().collect();
        for (key, (_, value)) in added {
            budget.expand(key.len() + value.len())?;
            annotations.insert(key.as_str().into(), Node::new(metadata.line, Data::Text(value.as_str().into())));
        }
        for rules in matching {
            rules.used.store(true, Ordering::Relaxed);
        }
        let annotations = Node::new(metadata.line, Data::Map(annotations.into_iter().collect()));
        Ok(Some(object.with("metadata", metadata.with("annotations", annotations))))
    }

    fn matching(&self, identity: [Option<&str>; 4]) -> Vec<&MergedRules> {
        let mut matching = Vec::new();
        for is_given in &self.combinations {
            let criteria: Criteria =
                std::array::from_fn(|index| if is_given[index] { identity[index].map(str::to_owned) } else { None });
            // An object without a namespace matches no rule that names one.
            if criteria.each_ref().map(Option::is_some) == *is_given {
                matching.extend(self.by_criteria.get(&criteria));
            }
        }
        matching
    }

    pub(super) fn unused(&self) -> impl Iterator<Item = Problem> {
        let unused = self.by_criteria.values().filter(|rules| !rules.used.load(Ordering::Relaxed));
        let mut places: Vec<_> = unused.flat_map(|rules| &rules.places).collect();
        places.sort_by_key(|place| place.line);
        places.into_iter().map(|place| {
            Problem::new("this override matches no object")
                .remedy("compare its kind, name, group and namespace with the output of 'bootapply render'")
                .at(place)
        })
    }
}

/// What the object has for each of the criteria.
fn identity<'a>(
    object: &'a Node,
    list_type: Option<(&'a str, &'a str)>,
    stage_namespace: Option<&'a str>,
) -> [Option<&'a str>; 4] {
    let field = |key| object.get(key).and_then(Node::text);
    let metadata = |key| object.get("metadata")?.get(key)?.text().filter(|text| !text.is_empty());
    let api_version = field("apiVersion").or(list_type.map(|(api_version, _)| api_version));
    [
        api_version.map(|api_version| split_api_version(api_version).0),
        field("kind").or(list_type.map(|(_, kind)| kind)),
        metadata("namespace").or(stage_namespace),
        metadata("name").or(metadata("generateName")),
    ]
}
