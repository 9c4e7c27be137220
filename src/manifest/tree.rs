//! A parsed document whose values know their lines, and the builder that both parsers feed.

use std::borrow::Cow;
use std::rc::Rc;

use serde_json::{Number, Value};

use super::limits::{self, Budget};
use super::overrides::Variables;
use crate::error::{Problem, Source};

#[derive(Clone)]
pub(super) struct Node {
    pub line: u32,
    pub data: Data,
}

/// Collections are shared, so that an alias costs nothing until it is known to be within the limits.
#[derive(Clone)]
pub(super) enum Data {
    Null,
    Bool(bool),
    Number(Number),
    Text(Box<str>),
    List(Rc<[Node]>),
    /// Sorted by key, each key once.
    Map(Rc<[(Box<str>, Node)]>),
}

impl Node {
    /// A member, unless it is absent or null.
    pub(super) fn get(&self, key: &str) -> Option<&Node> {
        self.member(key).filter(|node| !matches!(node.data, Data::Null))
    }

    pub(super) fn member(&self, key: &str) -> Option<&Node> {
        let entries = self.entries();
        entries.binary_search_by(|(name, _)| (**name).cmp(key)).ok().map(|index| &entries[index].1)
    }

    pub(super) fn entries(&self) -> &[(Box<str>, Node)] {
        if let Data::Map(entries) = &self.data { entries } else { &[] }
    }

    pub(super) fn text(&self) -> Option<&str> {
        if let Data::Text(text) = &self.data { Some(text) } else { None }
    }

    /// For messages, which must never quote a value.
    pub(super) fn type_name(&self) -> &'static str {
        match self.data {
            Data::Null => "null",
            Data::Bool(_) => "a boolean",
            Data::Number(_) => "a number",
            Data::Text(_) => "a string",
            Data::List(_) => "a list",
            Data::Map(_) => "a mapping",
        }
    }

    pub(super) fn size(&self) -> Size {
        let add = |total: Size, key: &str, node: &Node| {
            let size = node.size();
            let (values, bytes) = (total.values + size.values, total.bytes + key.len() + size.bytes);
            Size { values, bytes, depth: total.depth.max(size.depth + 1) }
        };
        let own = Size { values: 1, bytes: 8 + self.text().map_or(0, str::len), depth: 0 };
        match &self.data {
            Data::List(items) => items.iter().fold(Size { depth: 1, ..own }, |total, item| add(total, "", item)),
            Data::Map(entries) => {
                entries.iter().fold(Size { depth: 1, ..own }, |total, (key, node)| add(total, key, node))
            }
            _ => own,
        }
    }

    pub(super) fn to_value(&self) -> Value {
        match &self.data {
            Data::Null => Value::Null,
            Data::Bool(value) => Value::Bool(*value),
            Data::Number(number) => Value::Number(number.clone()),
            Data::Text(text) => Value::String(text.to_string()),
            Data::List(items) => items.iter().map(Node::to_value).collect(),
            Data::Map(entries) => entries.iter().map(|(key, node)| (key.to_string(), node.to_value())).collect(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub values: usize,
    pub bytes: usize,
    pub depth: usize,
}

/// A mapping's entry before repeated keys are settled.
pub(super) struct Entry {
    pub key: Box<str>,
    pub line: u32,
    pub value: Node,
    /// It came through `<<`.
    pub merged: bool,
}

/// The rules that hold for JSON and YAML alike: limits, variables and repeated keys.
pub(super) struct Builder<'a> {
    pub file: &'a Source,
    pub variables: &'a Variables,
    pub budget: &'a Budget,
    pub warnings: Vec<Problem>,
    values: usize,
}

impl<'a> Builder<'a> {
    pub(super) fn new(file: &'a Source, variables: &'a Variables, budget: &'a Budget) -> Self {
        Self { file, variables, budget, warnings: Vec::new(), values: 0 }
    }

    pub(super) fn locate(&self, line: u32, problem: Problem) -> Problem {
        problem.at(&self.file.at_line(line))
    }

    pub(super) fn warn(&mut self, line: u32, problem: Problem) {
        self.warnings.push(self.locate(line, problem));
    }

    /// Accounts for values that reach down to `depth`.
    pub(super) fn count(&mut self, line: u32, values: usize, depth: usize) -> Result<(), Problem> {
        self.values += values;
        if depth > limits::DEPTH {
            Err(self.locate(line, limits::too_deep()))
        } else if self.values > limits::DOCUMENT_VALUES {
            Err(self.locate(line, limits::too_many_values("document", limits::DOCUMENT_VALUES)))
        } else {
            Ok(())
        }
    }

    pub(super) fn end_document(&mut self) {
        self.values = 0;
    }

    pub(super) fn substitute(&self, line: u32, text: Cow<'_, str>) -> Result<Box<str>, Problem> {
        let replaced = self.variables.substitute(&text, self.budget).map_err(|problem| self.locate(line, problem))?;
        Ok(replaced.unwrap_or_else(|| text.into_owned()).into())
    }

    /// The last of a repeated key wins.
    pub(super) fn map(&mut self, mut entries: Vec<Entry>, depth: usize) -> Result<Data, Problem> {
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        let repeats =
            || entries.windows(2).filter(|pair| pair[0].key == pair[1].key && !pair[0].merged).map(|pair| &pair[1]);
        let identity =
            repeats().filter(|entry| !entry.merged && ["apiVersion", "kind", "metadata"].contains(&&*entry.key));
        let lines: Vec<u32> = identity.map(|entry| entry.line).collect();
        if let (0, 2.., Some(&line)) = (depth, lines.len(), lines.iter().min()) {
            let problem = Problem::new("a second object starts inside this document, and would replace the first");
            return Err(self.locate(line, problem.remedy("put a '---' line between them")));
        }
        for Entry { key, line, merged, .. } in repeats() {
            let problem = match merged {
                true => Problem::new(format!("'<<' overwrites the key {key:?} above it")).remedy("put '<<' first"),
                false => Problem::new(format!("the key {key:?} appears twice; the last wins")).remedy("remove one"),
            };
            self.warn(*line, problem);
        }
        entries.dedup_by(|later, earlier| {
            let repeated = later.key == earlier.key;
            if repeated {
                std::mem::swap(later, earlier);
            }
            repeated
        });
        Ok(Data::Map(entries.into_iter().map(|entry| (entry.key, entry.value)).collect()))
    }
}
