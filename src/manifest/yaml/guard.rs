//! Keeps from the YAML parser the input on which it panics: a tag that touches a comma, as in `{a: !x, b: 1}`.

use std::io::BufReader;

use libyaml_safer::{Encoding, EventData, Parser};

use crate::error::{Problem, Source};
use crate::manifest::document::Document;
use crate::manifest::limits;

/// The parser widens its buffer to four bytes a character, so the buffer is kept small.
const BUFFER_BYTES: usize = 4096;

/// The text must end with a line break, since the parser can also panic at the end of an unfinished line.
pub(super) fn parser(text: &str) -> Parser<BufReader<&[u8]>> {
    let mut parser = Parser::new();
    parser.set_encoding(Encoding::Utf8);
    parser.set_input(BufReader::with_capacity(BUFFER_BYTES, text.as_bytes()));
    parser
}

/// Only the parser knows whether a `!` starts a tag or is text. So a copy is parsed with `@` in place of each
/// suspect `!`: in text `@` changes nothing, and where a tag could start it is a syntax error.
pub(super) fn refuse_tag_before_comma(document: Document<'_>, file: &Source) -> Result<(), Problem> {
    let suspects = suspects(document.text);
    if suspects.is_empty() {
        return Ok(());
    }
    let mut copy = document.text.to_owned();
    for &index in &suspects {
        copy.replace_range(index..=index, "@");
    }
    match first_error(&copy).and_then(|error| error.problem_mark()) {
        Some(mark) if suspects.binary_search(&(mark.index as usize)).is_ok() => {
            Err(Problem::new("invalid YAML: a leading '!' is read as a tag, and a comma follows it")
                .remedy("quote values that start with '!'")
                .at(&file.at_line(document.line + mark.line as u32)))
        }
        _ => Ok(()),
    }
}

/// The offsets of each `!` that would be a tag before a comma, if it were not in a string or comment.
fn suspects(text: &str) -> Vec<usize> {
    let bytes = text.as_bytes();
    let end_of_run = |start: usize, also: &[u8]| {
        let is_in_tag =
            |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_;/?:@&=+$.%!~*'()".contains(byte) || also.contains(byte);
        start + bytes[start..].iter().take_while(is_in_tag).count()
    };
    let mut suspects = Vec::new();
    let mut run_end = 0;
    for (index, _) in text.match_indices('!') {
        if index >= run_end {
            run_end = end_of_run(index, b"");
        }
        let is_verbatim = bytes.get(index + 1) == Some(&b'<');
        let touches_comma = if is_verbatim {
            bytes[end_of_run(index + 2, b",[]")..].starts_with(b">,")
        } else {
            bytes.get(run_end) == Some(&b',')
        };
        if touches_comma {
            suspects.push(index);
        }
    }
    suspects
}

fn first_error(text: &str) -> Option<libyaml_safer::Error> {
    let mut parser = parser(text);
    let mut depth = 0;
    // The real parse ends at the nesting limit, so nothing deeper needs a look.
    while depth <= 2 * limits::DEPTH {
        match parser.parse().map(|event| event.data) {
            Err(error) => return Some(error),
            Ok(EventData::StreamEnd) => break,
            Ok(EventData::SequenceStart { .. } | EventData::MappingStart { .. }) => depth += 1,
            Ok(EventData::SequenceEnd | EventData::MappingEnd) => depth -= 1,
            Ok(_) => {}
        }
    }
    None
}
