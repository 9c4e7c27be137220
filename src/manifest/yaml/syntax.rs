//! Turns the YAML parser's complaints into a cause and a remedy. Lines are never quoted: they may hold secrets.

use crate::error::{Problem, Source};
use crate::manifest::document::Document;
use crate::manifest::text::line_at;

pub(super) const RENDER_FIRST: &str = "render the template first and pipe it in, or quote the value";

pub(super) fn explain(error: &libyaml_safer::Error, document: Document<'_>, file: &Source) -> Problem {
    let Some(mark) = error.problem_mark() else { return control_character(document, file) };
    let opened = error.context_mark().unwrap_or(mark);
    let complaint = error.problem();
    // The parser notices a missing colon or quote further down. The mistake is where the construct began.
    let noticed_late = ["could not find expected ':'", "found unexpected end of stream"].contains(&complaint);
    let last_line = document.text.lines().count().saturating_sub(1);
    let offset = (if noticed_late { opened.line } else { mark.line } as usize).min(last_line);
    let line = document.text.lines().nth(offset).unwrap_or_default();
    let indentation = &line[..line.len() - line.trim_start().len()];

    // The parser notices a special space or a `//` only on a later line.
    let read = || document.text.lines().take(offset + 1).enumerate().skip(offset.saturating_sub(2));
    let has_odd_space =
        |line: &str| line.split(':').skip(1).any(|rest| rest.starts_with(|c: char| c.is_whitespace() && !c.is_ascii()));
    let at = |offset: usize| file.at_line(document.line + offset as u32);
    if let Some((offset, _)) = read().find(|(_, line)| has_odd_space(line)) {
        return Problem::new("a no-break or other special space follows a ':'")
            .remedy("use a plain space")
            .at(&at(offset));
    }
    if let Some((offset, _)) = read().find(|(_, line)| line.trim_start().starts_with("//")) {
        return Problem::new("'//' does not start a comment in YAML or JSON").remedy("remove the line").at(&at(offset));
    }

    let (cause, remedy) = if line.starts_with("```") {
        ("a Markdown code fence is not YAML".to_owned(), "remove the line")
    } else if line.trim_start().starts_with("{{") || document.text.starts_with("{{") {
        ("an unrendered {{ }} template is not YAML".to_owned(), RENDER_FIRST)
    } else if indentation.contains('\t') {
        ("a tab is used as indentation".to_owned(), "indent with spaces")
    } else if indentation.contains(|c: char| !c.is_ascii()) {
        ("a no-break or other special space is used as indentation".to_owned(), "indent with plain spaces")
    } else if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| line.starts_with(marker)) {
        ("a merge conflict is not resolved".to_owned(), "resolve it and remove its markers")
    } else if complaint.starts_with("mapping values are not allowed") {
        ("a ': ' stands where no key can start".to_owned(), "quote a value that contains ': ', or mend the indentation")
    } else if complaint.contains("unknown escape") {
        ("a double-quoted string has an unknown escape".to_owned(), "use single quotes, or double the backslash")
    } else if complaint.contains("<document start>") {
        let remedy = "indent the whole document alike, or put a '---' line before a new one";
        ("content follows the end of the document".to_owned(), remedy)
    } else if complaint.contains("end of stream") {
        ("a quote is never closed".to_owned(), "close it")
    } else {
        let context = error.context().filter(|context| !context.is_empty());
        let began = document.line + opened.line as u32;
        let context = context.map(|context| format!(" {context} from line {began}")).unwrap_or_default();
        (
            format!("invalid YAML: {complaint}{context}"),
            "check the indentation, quotes and brackets here and just above",
        )
    };
    Problem::new(cause).remedy(remedy).at(&at(offset))
}

/// The only error without a position, given that the text is valid UTF-8.
fn control_character(document: Document<'_>, file: &Source) -> Problem {
    let forbidden = |c: char| c.is_control() && !"\t\n\r\u{85}".contains(c) || matches!(c, '\u{fffe}' | '\u{ffff}');
    let index = document.text.find(forbidden).unwrap_or_default();
    Problem::new("the file holds a raw control character")
        .remedy("remove it, or write it as an escape such as \"\\x1b\" in double quotes")
        .at(&file.at_line(document.line + line_at(&document.text.as_bytes()[..index]) - 1))
}
