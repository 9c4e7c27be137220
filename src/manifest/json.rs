//! Reads a stream of JSON values. YAML's grammar differs on escapes and allows only one value.

use std::cell::Cell;
use std::{fmt, io};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::builder::{Builder, MapEntry};
use super::document::Document;
use super::scalar;
use super::tree::{Data, Node};
use crate::error::Problem;

pub(super) enum JsonError {
    /// The text may still be YAML.
    Syntax(Problem),
    Content(Problem),
}

/// Hands each value to `found` as soon as it is complete, until that returns false.
pub(super) fn parse(
    document: Document<'_>,
    builder: &mut Builder<'_>,
    mut found: impl FnMut(Node) -> bool,
) -> Result<(), JsonError> {
    let line = Cell::new(document.line);
    let mut parser =
        serde_json::Deserializer::from_reader(Lines { bytes: document.text.as_bytes().iter(), line: &line });
    let mut refused = None;
    while parser.end().is_err() {
        let node = Seed { builder, line: &line, refused: &mut refused, depth: 0 }.deserialize(&mut parser);
        match node {
            Ok(node) => {
                if !found(builder.end_document(node).map_err(JsonError::Content)?) {
                    break;
                }
            }
            Err(error) => return Err(refused.map_or_else(|| syntax(&error, builder, line.get()), JsonError::Content)),
        }
    }
    Ok(())
}

fn syntax(error: &serde_json::Error, builder: &Builder<'_>, line: u32) -> JsonError {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    let problem = Problem::new(format!("invalid JSON: {cause}")).remedy("check the quotes, commas and brackets here");
    JsonError::Syntax(builder.locate(line, problem))
}

/// Tracks the line of the last byte that is not space, since serde shows visitors no position.
struct Lines<'a> {
    bytes: std::slice::Iter<'a, u8>,
    line: &'a Cell<u32>,
}

impl io::Read for Lines<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(slot), Some(&byte)) = (buffer.first_mut(), self.bytes.next()) else { return Ok(0) };
        *slot = byte;
        // The final newline starts no line that an error could be on.
        if byte == b'\n' && self.bytes.len() > 0 {
            self.line.set(self.line.get() + 1);
        }
        Ok(1)
    }
}

struct Seed<'s, 'a> {
    builder: &'s mut Builder<'a>,
    line: &'s Cell<u32>,
    /// Carries a problem past serde's error type.
    refused: &'s mut Option<Problem>,
    depth: usize,
}

impl<'a> Seed<'_, 'a> {
    fn child(&mut self) -> Seed<'_, 'a> {
        Seed { builder: self.builder, line: self.line, refused: self.refused, depth: self.depth + 1 }
    }

    fn check<T, E: de::Error>(
        &mut self,
        step: impl FnOnce(&mut Builder<'a>, u32) -> Result<T, Problem>,
    ) -> Result<T, E> {
        step(self.builder, self.line.get()).map_err(|problem| {
            *self.refused = Some(problem);
            E::custom("refused")
        })
    }

    fn leaf<E>(self, data: Data) -> Result<Node, E> {
        Ok(Node::new(self.line.get(), data))
    }
}

impl<'de> DeserializeSeed<'de> for Seed<'_, '_> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(mut self, parser: D) -> Result<Node, D::Error> {
        let depth = self.depth;
        self.check(|builder, line| builder.count(line, 1, depth))?;
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seed<'_, '_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        self.leaf(Data::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        self.leaf(Data::Bool { value, is_canonical: true })
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        self.leaf(Data::Number(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        self.leaf(scalar::integer_number(value.into()).map_or(Data::Null, Data::Number))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        self.leaf(scalar::float_number(value).map_or(Data::Null, Data::Number))
    }

    fn visit_str<E: de::Error>(mut self, text: &str) -> Result<Node, E> {
        let (text, written) = self.check(|builder, line| builder.substitute(line, text.into()))?;
        Ok(Node { written, ..Node::new(self.line.get(), Data::Text(text)) })
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut access: A) -> Result<Node, A::Error> {
        let (line, mut items) = (self.line.get(), Vec::new());
        while let Some(item) = access.next_element_seed(self.child())? {
            items.push(item);
        }
        Ok(Node::new(line, Data::List(items.into())))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Node, A::Error> {
        let (line, depth, mut entries) = (self.line.get(), self.depth, Vec::new());
        while let Some(key) = access.next_key::<String>()? {
            let (key, _) = self.check(|builder, line| builder.substitute(line, key.into()))?;
            let key_line = self.line.get();
            let value = access.next_value_seed(self.child())?;
            entries.push(MapEntry { key, line: key_line, value, merged: false });
        }
        Ok(Node::new(line, self.check(|builder, _| builder.map(entries, depth))?))
    }
}
