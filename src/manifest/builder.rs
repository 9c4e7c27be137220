//! Builds the tree for both parsers.

use std::borrow::Cow;
use std::collections::HashSet;

use base64::prelude::*;

use super::limits::{self, Budget};
use super::overrides::Variables;
use super::secret::decode_base64;
use super::tree::{Data, Node, Written};
use super::variable_values;
use crate::error::{Problem, Source};

/// A mapping's entry before repeated keys are resolved.
pub(super) struct MapEntry {
    pub key: Box<str>,
    pub line: u32,
    pub value: Node,
    /// The entry came through `<<`.
    pub merged: bool,
}

/// The rules that hold for JSON and YAML alike: limits, variables and repeated keys.
pub(super) struct Builder<'a> {
    pub file: &'a Source,
    pub variables: &'a Variables,
    pub budget: &'a Budget,
    /// A program printed the text. Programs drop the quotes around a placeholder, so their absence means little.
    pub is_rendered: bool,
    pub is_stored: bool,
    /// Helm will read the text's numbers.
    pub holds_chart_values: bool,
    pub warnings: Vec<Problem>,
    /// The line of the last key that had no colon, such as the `b` in `{a: 1, b}`.
    pub key_without_colon: Option<u32>,
    /// The document's scalars in which variables were replaced. They are not searched again.
    substituted: HashSet<Box<str>>,
    values: usize,
}

impl<'a> Builder<'a> {
    pub(super) fn new(file: &'a Source, variables: &'a Variables, budget: &'a Budget) -> Self {
        Self {
            file,
            variables,
            budget,
            is_rendered: false,
            is_stored: false,
            holds_chart_values: false,
            substituted: HashSet::new(),
            warnings: Vec::new(),
            key_without_colon: None,
            values: 0,
        }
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

    pub(super) fn start_over(&mut self) {
        self.values = 0;
        self.substituted.clear();
        self.warnings.clear();
    }

    pub(super) fn end_document(&mut self, root: Node) -> Result<Node, Problem> {
        self.values = 0;
        if std::mem::take(&mut self.substituted).is_empty() { Ok(root) } else { variable_values::resolve(&root, self) }
    }

    pub(super) fn substitute(&mut self, line: u32, text: Cow<'_, str>) -> Result<(Box<str>, Written), Problem> {
        if !self.variables.may_change(&text) {
            return Ok((text.into(), Written::Literally));
        }
        let place = self.file.at_line(line);
        let replaced = self.variables.substitute(&text, &place, self.budget).map_err(|problem| problem.at(&place))?;
        self.substituted.insert(replaced.as_str().into());
        Ok((replaced.into(), Written::WithPlaceholders))
    }

    /// Replaces variables inside the base64 of a Secret's `data`, where a generator puts its literals.
    fn substitute_in_base64(&mut self, data: &mut Node) -> Result<(), Problem> {
        let Data::Map(entries) = &data.data else { return Ok(()) };
        let mut entries = entries.to_vec();
        for (_, value) in &mut entries {
            let Some(encoded) = value.text().filter(|encoded| !self.substituted.contains(*encoded)) else { continue };
            let Some(Ok(decoded)) = decode_base64(encoded).map(String::from_utf8) else { continue };
            let (replaced, _) = self.substitute(value.line, decoded.as_str().into())?;
            if *replaced != decoded {
                let encoded: Box<str> = BASE64_STANDARD.encode(&*replaced).into();
                self.substituted.insert(encoded.clone());
                value.data = Data::Text(encoded);
            }
        }
        data.data = Data::Map(entries.into());
        Ok(())
    }

    /// The last of a repeated key wins.
    pub(super) fn map(&mut self, mut entries: Vec<MapEntry>, depth: usize) -> Result<Data, Problem> {
        if entries.iter().any(|entry| &*entry.key == "kind" && entry.value.text() == Some("Secret")) {
            self.refuse_mistyped_secret(&entries)?;
            if self.variables.are_in_use() {
                for entry in entries.iter_mut().filter(|entry| &*entry.key == "data") {
                    self.substitute_in_base64(&mut entry.value)?;
                }
            }
        }
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        self.report_repeats(&entries, depth)?;
        entries.dedup_by(|later, earlier| {
            let repeated = later.key == earlier.key;
            if repeated {
                std::mem::swap(later, earlier);
            }
            repeated
        });
        let members = entries.into_iter().map(|entry| (entry.key, Node { key_line: entry.line, ..entry.value }));
        Ok(Data::Map(members.collect()))
    }

    /// In `{password:VALUE}` and `{password: VAL,UE}` a secret becomes a key, and messages and diffs show keys.
    fn refuse_mistyped_secret(&self, entries: &[MapEntry]) -> Result<(), Problem> {
        let (Some(line), Some(first)) = (self.key_without_colon, entries.first()) else { return Ok(()) };
        if line < first.line {
            return Ok(());
        }
        let problem = Problem::new("a key in this Secret has no value; it is not shown, since it may hold the value");
        Err(self.locate(line, problem.remedy("put a space after each ':', and quote a value that contains ','")))
    }

    fn report_repeats(&mut self, sorted: &[MapEntry], depth: usize) -> Result<(), Problem> {
        let pairs = sorted.windows(2).filter(|pair| pair[0].key == pair[1].key && !pair[0].merged);
        let mut identity_lines = Vec::new();
        for MapEntry { key, line, merged, .. } in pairs.map(|pair| &pair[1]) {
            if !merged && ["apiVersion", "kind", "metadata"].contains(&&**key) {
                identity_lines.push(*line);
            }
            let problem = if *merged {
                Problem::new(format!("'<<' overwrites the key {key:?} above it")).remedy("put '<<' first")
            } else {
                Problem::new(format!("the key {key:?} appears twice; the last wins")).remedy("remove one")
            };
            self.warn(*line, problem);
        }
        if let (0, 2.., Some(&line)) = (depth, identity_lines.len(), identity_lines.iter().min()) {
            let problem = Problem::new("a second object starts inside this document, and would replace the first");
            return Err(self.locate(line, problem.remedy("put a '---' line between them")));
        }
        Ok(())
    }
}
