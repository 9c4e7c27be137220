//! Builds documents from YAML events, with kubectl's rules for tags, keys, anchors and merges.
//!
//! libyaml's parser gives events, and the `Reader` passes them to the same `Builder` that JSON input uses. `guard`
//! first refuses the input on which that parser would panic, and `syntax` words its errors.

use std::collections::HashMap;
use std::io::BufReader;

use libyaml_safer::{EventData, Parser, ScalarStyle};

use super::builder::{Builder, MapEntry};
use super::document::Document;
use super::scalar::{self, Plain};
use super::secret::decode_base64;
use super::tree::{Data, Node, Size, Written};
use crate::error::Problem;

mod guard;
mod syntax;

const CORE_TAG: &str = "tag:yaml.org,2002:";

pub(super) fn parse(document: Document<'_>, builder: &mut Builder<'_>) -> Result<Vec<Node>, Problem> {
    guard::refuse_tag_before_comma(document, builder.file)?;
    let parser = guard::parser(document.text);
    Reader { parser, document, builder, anchors: HashMap::new(), line: document.line, offset: 0 }.stream()
}

/// A scalar before it is known whether it is a key or a value.
#[derive(Clone)]
struct Scalar {
    meaning: Plain,
    text: Box<str>,
    written: Written,
    /// An unquoted `<<`.
    merges: bool,
}

#[derive(Clone)]
enum Item {
    Scalar(Scalar),
    Collection(Node),
}

struct Reader<'r, 'a> {
    parser: Parser<BufReader<&'r [u8]>>,
    document: Document<'r>,
    builder: &'r mut Builder<'a>,
    /// None while the anchored collection is still open. Its size is measured on first use.
    anchors: HashMap<String, Option<(Item, Option<Size>)>>,
    /// The line of the last event.
    line: u32,
    /// Where the last event starts in the document, in bytes.
    offset: usize,
}

impl Reader<'_, '_> {
    fn next(&mut self) -> Result<EventData, Problem> {
        let event = self.parser.parse().map_err(|error| syntax::explain(&error, self.document, self.builder.file))?;
        self.line = self.document.line + event.start_mark.line as u32;
        self.offset = event.start_mark.index as usize;
        Ok(event.data)
    }

    fn refuse<T>(&self, line: u32, cause: impl Into<String>, remedy: &str) -> Result<T, Problem> {
        Err(self.builder.locate(line, Problem::new(cause).remedy(remedy)))
    }

    fn stream(&mut self) -> Result<Vec<Node>, Problem> {
        let mut roots = Vec::new();
        loop {
            match self.next()? {
                EventData::StreamEnd => return Ok(roots),
                EventData::StreamStart { .. } | EventData::DocumentStart { .. } => {}
                EventData::DocumentEnd { .. } => self.anchors.clear(),
                event => {
                    let root = self.value(event, 0)?;
                    roots.push(self.builder.end_document(root)?);
                }
            }
        }
    }

    fn value(&mut self, event: EventData, depth: usize) -> Result<Node, Problem> {
        self.builder.count(self.line, 1, depth)?;
        let scalar = match self.item(event, depth)? {
            Item::Collection(node) => return Ok(node),
            Item::Scalar(scalar) => scalar,
        };
        let data = match scalar.meaning {
            Plain::Null => Some(Data::Null),
            Plain::Bool(value) => Some(Data::Bool { value, is_canonical: scalar.meaning.prints_as(&scalar.text) }),
            Plain::Integer(value) => scalar::integer_number(value).map(Data::Number),
            Plain::Float(value) => scalar::float_number(value).map(Data::Number),
            Plain::Text => Some(Data::Text(scalar.text)),
        };
        match data {
            Some(data) => Ok(Node { written: scalar.written, ..Node::new(self.line, data) }),
            None => self.refuse(self.line, "infinity and not-a-number have no JSON form", "quote the value"),
        }
    }

    fn item(&mut self, event: EventData, depth: usize) -> Result<Item, Problem> {
        let line = self.line;
        let is_list = matches!(event, EventData::SequenceStart { .. });
        let (anchor, item) = match event {
            EventData::Alias { anchor } => return self.alias(&anchor, depth),
            EventData::Scalar { anchor, tag, value, style, .. } => {
                (anchor, Item::Scalar(self.scalar(value, tag.as_deref(), style == ScalarStyle::Plain)?))
            }
            EventData::SequenceStart { anchor, tag, .. } | EventData::MappingStart { anchor, tag, .. } => {
                if tag.is_some_and(|tag| !tag.starts_with(CORE_TAG)) {
                    self.drop_tag();
                }
                if let Some(name) = &anchor {
                    self.anchors.insert(name.clone(), None);
                }
                let data = if is_list { self.list(depth)? } else { self.map(depth)? };
                // A nested anchor of the same name comes later in the text, so the nested anchor wins.
                let anchor = anchor.filter(|name| matches!(self.anchors.get(name), Some(None)));
                (anchor, Item::Collection(Node::new(line, data)))
            }
            _ => return self.refuse(line, "invalid YAML: a value is missing", "check the indentation and brackets"),
        };
        if let Some(name) = anchor {
            self.anchors.insert(name, Some((item.clone(), None)));
        }
        Ok(item)
    }

    /// Never names the alias: it may be a password that starts with `*`.
    fn alias(&mut self, name: &str, depth: usize) -> Result<Item, Problem> {
        let (item, size) = match self.anchors.get_mut(name) {
            Some(Some(anchored)) => anchored,
            Some(None) => return self.refuse(self.line, "an anchored value refers to itself", "remove the alias"),
            None => {
                let remedy = "define the anchor above, in the same document; or quote a value that starts with '*'";
                return self.refuse(self.line, "the alias names no anchor", remedy);
            }
        };
        let size = *size.get_or_insert_with(|| match &*item {
            Item::Collection(node) => node.size(),
            Item::Scalar(scalar) => Size { values: 1, bytes: scalar.text.len(), depth: 0 },
        });
        self.builder.count(self.line, size.values, depth + size.depth)?;
        self.builder.budget.expand(size.bytes).map_err(|problem| self.builder.locate(self.line, problem))?;
        Ok(item.clone())
    }

    fn scalar(&mut self, text: String, tag: Option<&str>, plain: bool) -> Result<Scalar, Problem> {
        let core = tag.and_then(|tag| tag.strip_prefix(CORE_TAG));
        let merges = text == "<<" && (plain && tag.is_none() || core == Some("merge"));
        let variable = self.builder.variables.whole(&text);
        let unquoted = scalar::resolve(variable.unwrap_or(&text));
        let (mut text, mut written) = self.builder.substitute(self.line, text.into())?;
        let meaning = match (core, unquoted) {
            _ if tag.is_none() && plain && variable.is_some() => {
                written = Written::AsUnquotedPlaceholder;
                Plain::Text
            }
            _ if tag.is_none() && plain => unquoted,
            _ if tag.is_none() => Plain::Text,
            (Some("str" | "merge" | "timestamp"), _) => Plain::Text,
            (Some("null"), Plain::Null)
            | (Some("bool"), Plain::Bool(_))
            | (Some("int"), Plain::Integer(_))
            | (Some("float"), Plain::Float(_)) => unquoted,
            (Some("float"), Plain::Integer(value)) => Plain::Float(value as f64),
            (Some("binary"), _) => match decode_base64(&text).and_then(|bytes| String::from_utf8(bytes).ok()) {
                Some(decoded) => {
                    text = decoded.into();
                    Plain::Text
                }
                None => {
                    let remedy = "remove the tag to keep the value as base64";
                    return self.refuse(self.line, "the !!binary value is not UTF-8 text in base64", remedy);
                }
            },
            (Some(name @ ("null" | "bool" | "int" | "float")), _) => {
                return self.refuse(self.line, format!("the value does not fit its !!{name} tag"), "remove the tag");
            }
            _ if plain && text.is_empty() && !self.builder.is_stored => {
                let cause = "a leading '!' is read as a tag, which leaves no value";
                return self.refuse(self.line, cause, "quote the value");
            }
            _ => {
                self.drop_tag();
                Plain::Text
            }
        };
        Ok(Scalar { meaning, text, written, merges })
    }

    /// Never names the tag: it may be a password that starts with `!`.
    fn drop_tag(&mut self) {
        let problem = Problem::new("a leading '!' is read as a tag, and dropped with the word that it starts");
        self.builder.warn(self.line, problem.remedy("quote the value to keep it whole"));
    }

    fn list(&mut self, depth: usize) -> Result<Data, Problem> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                EventData::SequenceEnd => return Ok(Data::List(items.into())),
                event => items.push(self.value(event, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Data, Problem> {
        let mut entries = Vec::new();
        loop {
            let event = self.next()?;
            let line = self.line;
            let key = match event {
                EventData::MappingEnd => return self.builder.map(entries, depth),
                EventData::MappingStart { .. } => {
                    return self.refuse(
                        line,
                        "a mapping is used as a key, as in an unrendered {{ }}",
                        syntax::RENDER_FIRST,
                    );
                }
                EventData::SequenceStart { .. } => None,
                event => match self.item(event, depth + 1)? {
                    Item::Scalar(key) => Some(key),
                    Item::Collection(_) => None,
                },
            };
            let Some(key) = key else { return self.refuse(line, "a collection is used as a key", "quote the key") };
            let event = self.next()?;
            if self.lacks_colon(&event) {
                self.builder.key_without_colon = Some(line);
            }
            let value = self.value(event, depth + 1)?;
            if key.merges {
                self.merge(&value, line, &mut entries)?;
            } else {
                let key = self.key(key, line)?;
                entries.push(MapEntry { key, line, value, merged: false });
            }
        }
    }

    /// Whether the parser made up this empty value for a key that has no colon.
    fn lacks_colon(&self, value: &EventData) -> bool {
        let EventData::Scalar { value, tag: None, anchor: None, style: ScalarStyle::Plain, .. } = value else {
            return false;
        };
        value.is_empty()
            && self.document.text.get(..self.offset).is_some_and(|before| !before.trim_end().ends_with(':'))
    }

    fn key(&mut self, key: Scalar, line: u32) -> Result<Box<str>, Problem> {
        let read = match key.meaning {
            Plain::Text => return Ok(key.text),
            Plain::Null => return self.refuse(line, "a null key has no JSON form", "quote the key"),
            Plain::Bool(value) => value.to_string(),
            Plain::Integer(value) => value.to_string(),
            Plain::Float(value) => scalar::float_key(value),
        };
        if !read.eq_ignore_ascii_case(&key.text) {
            let problem = Problem::new(format!("the unquoted key {} is read as {read:?}", key.text));
            self.builder.warn(line, problem.remedy("quote it to keep it as written"));
        }
        Ok(read.into())
    }

    /// Later entries win, so the first of several sources goes last.
    fn merge(&self, value: &Node, line: u32, entries: &mut Vec<MapEntry>) -> Result<(), Problem> {
        let sources = if let Data::List(items) = &value.data { items } else { std::slice::from_ref(value) };
        for source in sources.iter().rev() {
            let Data::Map(members) = &source.data else {
                let cause = "the value of '<<' is neither a mapping nor a list of mappings";
                return self.refuse(line, cause, "give it an alias of a mapping, or quote the key");
            };
            entries.extend(members.iter().cloned().map(|(key, value)| MapEntry { key, line, value, merged: true }));
        }
        Ok(())
    }
}
