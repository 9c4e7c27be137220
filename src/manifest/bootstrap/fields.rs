//! Typed access to the bootstrap file's values. Each mistake is noted with its line, and reading goes on.

use crate::error::{Problem, Source};
use crate::manifest::tree::{Data, Node};

/// How alike an unknown word and a known one must be for the known one to be suggested.
const SIMILAR: f64 = 0.8;

pub(super) struct Fields<'a> {
    pub file: &'a Source,
    pub problems: Vec<Problem>,
}

impl Fields<'_> {
    pub(super) fn refuse(&mut self, line: u32, cause: impl Into<String>, remedy: impl Into<String>) {
        self.problems.push(Problem::new(cause).remedy(remedy).at(&self.file.at_line(line)));
    }

    /// Checks that the node is a mapping with only known keys. None when it is no mapping.
    pub(super) fn mapping(&mut self, node: &Node, what: &str, known: &[&str]) -> Option<()> {
        if !matches!(node.data, Data::Map(_)) {
            let remedy = format!("write it as KEY: VALUE, with the keys {}", known.join(", "));
            self.refuse(node.line, format!("{what} is {}, not a mapping", node.type_name()), remedy);
            return None;
        }
        for (key, value) in node.entries().iter().filter(|(key, _)| !known.contains(&&**key)) {
            self.refuse(value.key_line, format!("unknown key {key:?} in {what}"), suggestion(key, known));
        }
        Some(())
    }

    pub(super) fn text(&mut self, node: &Node, key: &str) -> Option<String> {
        if node.text().is_none() {
            let is_collection = matches!(node.data, Data::List(_) | Data::Map(_));
            let remedy = if is_collection { "give one value" } else { "give a value, in quotes" };
            self.refuse(node.line, format!("'{key}' has {}, not a string", node.type_name()), remedy);
        }
        node.text().map(str::to_owned)
    }

    /// An optional member. A key without a value is a mistake, as an empty variable would leave it.
    pub(super) fn string(&mut self, map: &Node, key: &str) -> Option<String> {
        let node = map.member(key)?;
        if node.text() == Some("") {
            self.refuse(node.line, format!("'{key}' is empty"), "give it a value, or remove it");
        }
        self.text(node, key)
    }

    pub(super) fn boolean(&mut self, map: &Node, key: &str) -> Option<bool> {
        let node = map.member(key)?;
        if let Data::Bool { value, .. } = node.data {
            return Some(value);
        }
        self.refuse(node.line, format!("'{key}' is {}", node.type_name()), "set it to true or false, without quotes");
        None
    }

    pub(super) fn list<'n>(&mut self, map: &'n Node, key: &str) -> &'n [Node] {
        match map.member(key) {
            None => &[],
            Some(Node { data: Data::List(items), .. }) => items,
            Some(other) => {
                let cause = format!("'{key}' is {}, not a list", other.type_name());
                self.refuse(other.key_line, cause, format!("write it as {key}: [...], or start each item with '- '"));
                &[]
            }
        }
    }

    pub(super) fn strings(&mut self, map: &Node, key: &str) -> Vec<String> {
        self.list(map, key).iter().filter_map(|item| self.text(item, key)).collect()
    }

    pub(super) fn require(&mut self, map: &Node, what: &str, key: &str) {
        if map.member(key).is_none() {
            self.refuse(map.line, format!("{what} has no '{key}'"), "add it");
        }
    }
}

/// The remedy for a word that is not among the known ones.
pub(crate) fn suggestion(word: &str, known: &[&str]) -> String {
    let similarities = known.iter().map(|candidate| (strsim::jaro_winkler(word, candidate), candidate));
    match similarities.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((similarity, closest)) if similarity >= SIMILAR => format!("did you mean {closest:?}?"),
        _ => format!("use one of: {}", known.join(", ")),
    }
}
