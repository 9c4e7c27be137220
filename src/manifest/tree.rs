//! A parsed document whose values know their lines.

use std::rc::Rc;

use serde_json::{Number, Value};

#[derive(Clone)]
pub(super) struct Node {
    pub line: u32,
    /// For a member of a mapping, the line of its key.
    pub key_line: u32,
    pub data: Data,
    pub written: Written,
}

/// Whether variables had a part in a string.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Written {
    Literally,
    WithPlaceholders,
    /// As one placeholder without quotes or a tag, so that its value may be of another type.
    AsUnquotedPlaceholder,
}

/// Collections are shared, so that an alias costs nothing until it is known to be within the limits.
#[derive(Clone)]
pub(super) enum Data {
    Null,
    Bool {
        value: bool,
        /// It was written `true` or `false`, and not as one of YAML's other words for them.
        is_canonical: bool,
    },
    Number(Number),
    Text(Box<str>),
    List(Rc<[Node]>),
    /// Sorted by key, each key once.
    Map(Rc<[(Box<str>, Node)]>),
}

impl Node {
    pub(super) fn new(line: u32, data: Data) -> Self {
        Self { line, key_line: line, data, written: Written::Literally }
    }

    /// A copy of this mapping with one member added or replaced.
    pub(super) fn with(&self, key: &str, value: Node) -> Self {
        let mut entries = self.entries().to_vec();
        match entries.binary_search_by(|(name, _)| (**name).cmp(key)) {
            Ok(index) => entries[index].1 = value,
            Err(index) => entries.insert(index, (key.into(), value)),
        }
        Self { data: Data::Map(entries.into()), ..*self }
    }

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

    /// Whether any key or string in this value contains `part`.
    pub(super) fn mentions(&self, part: &str) -> bool {
        match &self.data {
            Data::Text(text) => text.contains(part),
            Data::List(items) => items.iter().any(|item| item.mentions(part)),
            Data::Map(entries) => entries.iter().any(|(key, node)| key.contains(part) || node.mentions(part)),
            _ => false,
        }
    }

    /// For messages, which must never quote a value.
    pub(super) fn type_name(&self) -> &'static str {
        match self.data {
            Data::Null => "null",
            Data::Bool { .. } => "a boolean",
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
            Data::Bool { value, .. } => Value::Bool(*value),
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
