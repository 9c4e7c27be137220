//! Cuts a text into documents, and parses each.
//!
//! The cut goes by lines, as kubectl's does before it parses, so documents can be parsed on several threads. A document
//! is read as JSON if it is JSON, and otherwise as YAML.

use super::builder::Builder;
use super::json::{self, JsonError};
use super::text::Text;
use super::tree::Node;
use super::yaml;
use crate::error::{Problem, Source};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// A document with content. It starts at its first line that is not blank or a comment.
#[derive(Clone, Copy)]
pub(super) struct Document<'a> {
    pub text: &'a str,
    pub line: u32,
}

/// Yields a problem in place of each document that holds a stray separator or byte-order mark.
pub(super) fn documents<'a>(text: &'a str, file: &'a Source) -> impl Iterator<Item = Result<Document<'a>, Problem>> {
    let mut lines = text.split_inclusive('\n').zip(1..);
    let mut offset = 0;
    std::iter::from_fn(move || {
        let mut start = None;
        let mut problem = None;
        let mut end = text.len();
        for (raw, number) in lines.by_ref() {
            // Files that were joined with `cat` keep their byte-order marks.
            let line = raw.trim_start_matches(BYTE_ORDER_MARK);
            let line_start = offset;
            offset += raw.len();
            let marker = line.strip_prefix("---").or_else(|| line.strip_prefix("...").filter(|rest| is_blank(rest)));
            match marker {
                Some(rest) if !is_blank(rest) => {
                    problem.get_or_insert_with(|| bad_separator().at(&file.at_line(number)));
                }
                Some(_) if start.is_some() || problem.is_some() => {
                    end = line_start;
                    break;
                }
                Some(_) => {}
                None if start.is_none() => {
                    let has_content = !is_blank(line) && !line.starts_with("%YAML") && !line.starts_with("%TAG");
                    start = has_content.then_some((offset - line.len(), number));
                }
                None if line.len() != raw.len() => {
                    problem.get_or_insert_with(|| stray_mark().at(&file.at_line(number)));
                }
                None => {}
            }
        }
        problem.map(Err).or_else(|| start.map(|(start, line)| Ok(Document { text: &text[start..end], line })))
    })
}

/// Whether a line holds nothing but space and a comment.
fn is_blank(line: &str) -> bool {
    let rest = line.trim_matches([' ', '\t', '\r', '\n']);
    // YAML ends a comment at these line breaks too, and content may follow.
    rest.is_empty() || rest.starts_with('#') && !rest.contains(['\r', '\u{85}', '\u{2028}', '\u{2029}'])
}

fn bad_separator() -> Problem {
    Problem::new("a line that starts with '---' separates documents, and only a comment may follow on it")
        .remedy("put '---' on a line of its own; if this line belongs to a value, such as a certificate, indent it")
}

fn stray_mark() -> Problem {
    Problem::new("a byte-order mark stands inside a document")
        .remedy("if files were joined here, put a '---' line between them; otherwise delete the mark")
}

/// What the parser hands to its caller.
pub(super) enum Root {
    Value(Node),
    /// The document is YAML after all, so the values before this one are void.
    StartOver,
}

/// Values of a JSON stream are handed over one by one, so that a long stream is never held whole.
pub(super) fn parse(
    document: Document<'_>,
    builder: &mut Builder<'_>,
    mut found: impl FnMut(Root),
) -> Result<(), Problem> {
    let mut json_problem = None;
    if document.text.trim_start().starts_with(['{', '[']) {
        let budget = builder.budget;
        let mut meant_as_json = builder.file.file.to_ascii_lowercase().ends_with(".json");
        let parsed = json::parse(document, builder, |root| {
            meant_as_json = true;
            found(Root::Value(root));
            !budget.is_spent()
        });
        match parsed {
            Ok(()) => return Ok(()),
            Err(JsonError::Content(problem)) => return Err(problem),
            Err(JsonError::Syntax(problem)) => json_problem = meant_as_json.then_some(problem),
        }
        builder.start_over();
    }
    let roots = yaml::parse(document, builder).map_err(|yaml_problem| json_problem.unwrap_or(yaml_problem))?;
    found(Root::StartOver);
    roots.into_iter().map(Root::Value).for_each(found);
    Ok(())
}

/// The values of all documents, for a small text that holds no manifests.
pub(super) fn roots(text: &Text, builder: &mut Builder<'_>) -> Result<Vec<Node>, Problem> {
    let mut roots = Vec::new();
    for document in documents(&text.content, &text.name) {
        let earlier = roots.len();
        parse(document?, builder, |root| match root {
            Root::Value(node) => roots.push(node),
            Root::StartOver => roots.truncate(earlier),
        })?;
    }
    Ok(roots)
}
