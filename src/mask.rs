//! Hides secret values in text that comes from elsewhere: a server's reply, a program's message or a diff.
//!
//! A run has one [`Masker`], which knows the values of the input's Secrets. It hides each value of eight characters or
//! more wherever it stands, in the spellings that programs print. A shorter value would match ordinary words.
//!
//! A caller may also name *suspects*: values that this one text is likely to quote, such as the Secret that the server
//! has just refused. Those are hidden at any length, and in parts.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use base64::prelude::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::sync::lock;

pub(crate) const MASK: &str = "***";
const SHORTEST_VALUE: usize = 8;
/// A longer spelling is looked up in pieces of this size, which bounds the work at each position of a text.
const PIECE_BYTES: usize = 64;
/// A shorter suspect is hidden only where it stands alone, or no message would be legible.
const SHORTEST_PART: usize = 4;
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Clones share their values.
#[derive(Clone, Default)]
pub(crate) struct Masker(Arc<Mutex<Index>>);

#[derive(Default)]
struct Index {
    /// Most runs mask no text, so a value is indexed only when there is one.
    pending: Vec<Vec<u8>>,
    pieces: HashSet<Box<[u8]>>,
    /// The lengths of the pieces, by their first bytes.
    lengths: HashMap<[u8; SHORTEST_VALUE], BTreeSet<usize>>,
}

impl Masker {
    pub(crate) fn add(&self, values: impl IntoIterator<Item = Vec<u8>>) {
        lock(&self.0).pending.extend(values);
    }

    pub(crate) fn mask_with(&self, text: &str, suspects: &[Vec<u8>]) -> String {
        // All places are found before any is replaced, since one value may overlap another.
        let mut places = lock(&self.0).find(text);
        for suspect in suspects {
            find_suspect(text, suspect, &mut places);
        }
        replace(text, places)
    }

    /// Masks the lines of one object's unified diff, and leaves its headers.
    ///
    /// When a password changes, the live object holds the old one, which no input has. So a removed line is also
    /// masked from where an added line that starts alike is.
    pub(crate) fn mask_diff(&self, diff: &str) -> String {
        let mut index = lock(&self.0);
        let mut lines = diff.split_inclusive('\n');
        let mut masked: String = lines.by_ref().take(2).collect();
        let lines: Vec<_> = lines.map(|line| line.split_at_checked(1).unwrap_or(("", line))).collect();
        let is_change = |(marker, _): &(&str, &str)| matches!(*marker, "-" | "+");
        for block in lines.chunk_by(|a, b| is_change(a) && is_change(b)) {
            let places: Vec<_> = block.iter().map(|(_, text)| index.find(text)).collect();
            let mut starts = Vec::new();
            for ((marker, text), places) in block.iter().zip(&places) {
                if let ("+", Some(first)) = (*marker, places.first()) {
                    // Only one side may need quotes, so the opening quote does not count.
                    starts.push(text[..text.floor_char_boundary(first.start)].trim_end_matches(['"', '\'']));
                }
            }
            // With no start the prefix of another, only the last one that sorts before a line can be that line's.
            starts.sort_unstable();
            starts.dedup_by(|later, earlier| later.starts_with(*earlier));
            for (&(marker, text), mut places) in block.iter().zip(places) {
                match marker {
                    "@" => places.clear(),
                    "-" => {
                        let line = text.trim_end();
                        let start = starts[..starts.partition_point(|start| *start <= line)].last();
                        places.extend(
                            start.filter(|start| line.starts_with(*start)).map(|start| start.len()..line.len()),
                        );
                    }
                    _ => {}
                }
                masked.extend([marker, &replace(text, places)]);
            }
        }
        masked
    }
}

/// Places that overlap or touch become one mask.
fn replace(text: &str, mut places: Vec<Range<usize>>) -> String {
    places.sort_by_key(|place| place.start);
    let mut masked = String::new();
    let mut copied = 0;
    for place in places {
        let start = text.floor_char_boundary(place.start);
        if start > copied || masked.is_empty() {
            masked.extend([&text[copied..start], MASK]);
        }
        copied = copied.max(text.ceil_char_boundary(place.end));
    }
    masked + &text[copied..]
}

impl Index {
    fn find(&mut self, text: &str) -> Vec<Range<usize>> {
        for value in std::mem::take(&mut self.pending) {
            self.insert(&value);
        }
        let mut places = Vec::new();
        if self.pieces.is_empty() {
            return places;
        }
        let bytes = text.as_bytes();
        for (start, window) in bytes.windows(SHORTEST_VALUE).enumerate() {
            let Some(lengths) = self.lengths.get(window) else { continue };
            let mut candidates = lengths.iter().rev().map(|length| start..start + length);
            places.extend(
                candidates.find(|place| bytes.get(place.clone()).is_some_and(|part| self.pieces.contains(part))),
            );
        }
        places
    }

    fn insert(&mut self, value: &[u8]) {
        let is_distinctive = |text: &str| text.chars().nth(SHORTEST_VALUE - 1).is_some();
        if !is_distinctive(&String::from_utf8_lossy(value)) {
            return;
        }
        for spelling in spellings(value).iter().filter(|spelling| is_distinctive(spelling)) {
            let bytes = spelling.as_bytes();
            let last = &bytes[bytes.len().saturating_sub(PIECE_BYTES)..];
            for piece in bytes.chunks_exact(PIECE_BYTES).chain([last]) {
                let Some(&start) = piece.first_chunk() else { continue };
                self.lengths.entry(start).or_default().insert(piece.len());
                self.pieces.insert(piece.into());
            }
        }
    }
}

/// The value as it is, encoded and quoted. Each of its lines counts too, since a program may indent or join them.
fn spellings(value: &[u8]) -> BTreeSet<String> {
    let mut spellings = BTreeSet::from([BASE64_STANDARD.encode(value)]);
    let text = String::from_utf8_lossy(value);
    for part in text.lines().map(str::trim).chain([&*text]) {
        let quoted = serde_json::Value::from(part).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        spellings.extend([
            part.to_owned(),
            escaped.to_owned(),
            // Go's JSON encoder also escapes what HTML would read.
            escaped.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026"),
            part.replace('\'', "''"),
            percent_encode(part.as_bytes(), RESERVED_IN_URLS).to_string(),
        ]);
    }
    spellings
}

fn find_suspect(text: &str, suspect: &[u8], places: &mut Vec<Range<usize>>) {
    let value = String::from_utf8_lossy(suspect);
    // Special characters may be escaped in ways that we do not know, so each run of plain characters is hidden too.
    let runs = value.split(|c: char| !c.is_ascii_alphanumeric() && !"+/_-.".contains(c));
    let mut forms = spellings(suspect);
    forms.retain(|form| form.len() >= SHORTEST_PART);
    forms.extend(runs.filter(|run| run.len() >= SHORTEST_PART).chain([value.trim()]).map(str::to_owned));
    for form in forms.iter().filter(|form| !form.is_empty()) {
        for (start, _) in text.match_indices(form) {
            let end = start + form.len();
            let is_in_a_word =
                text[..start].ends_with(char::is_alphanumeric) || text[end..].starts_with(char::is_alphanumeric);
            if form.len() >= SHORTEST_PART || !is_in_a_word {
                places.push(start..end);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask(values: &[&str], text: &str) -> String {
        let masker = Masker::default();
        masker.add(values.iter().map(|value| value.as_bytes().to_vec()));
        masker.mask_with(text, &[])
    }

    #[test]
    fn a_value_of_eight_characters_is_hidden_in_each_spelling() {
        assert_eq!(mask(&["hunter22", "hunter2"], "hunter22, hunter2, xhunter22x"), "***, hunter2, x***x");
        assert_eq!(mask(&["hunter22\n"], "hunter22 aHVudGVyMjIK"), "*** ***");
        assert_eq!(mask(&["a<b\"c'd@e"], r#"a\u003cb\"c'd@e a<b"c''d@e a%3Cb%22c%27d%40e"#), "*** *** ***");
        assert_eq!(mask(&["first line\nsecond line"], "  first line\n  second line"), "  ***\n  ***");
        assert_eq!(mask(&["ééééééé"], "ééééééé"), "ééééééé");
    }

    #[test]
    fn long_and_overlapping_values_leave_no_remainder() {
        let long: String = (0..100).map(|index| format!("é{index}")).collect();
        assert_eq!(mask(&[&long], &format!("<{long}>")), "<***>");
        assert_eq!(mask(&["abcdefgh", "efghijkl"], "abcdefghijkl."), "***.");
    }

    #[test]
    fn a_diff_hides_the_value_that_a_secret_replaces() {
        let masker = Masker::default();
        masker.add([b"new-password".to_vec()]);
        let head = "--- live/new-password\n+++ applied/new-password\n@@ -1,4 +1,4 @@\n";
        let diff = "-url: u:old@db\n-size: 1\n+url: u:new-password@db\n+size: 2\n same: new-password\n-url: u:other\n";
        let masked = "-url: u:***\n-size: 1\n+url: u:***@db\n+size: 2\n same: ***\n-url: u:other\n";
        assert_eq!(masker.mask_diff(&format!("{head}{diff}")), format!("{head}{masked}"));
    }

    #[test]
    fn a_removed_line_is_hidden_from_the_shortest_start_that_it_shares() {
        let masker = Masker::default();
        masker.add([b"new-password".to_vec()]);
        let added = |value| ["b: ", "b: x", "d: '"].map(|start| format!("+{start}{value}\n")).concat();
        let diff = format!("---\n+++\n-a: 1\n-b: xold\n-b: yold\n-c: 1\n-d: old\n-e: 1\n{}", added("new-password"));
        let masked = format!("---\n+++\n-a: 1\n-b: ***\n-b: ***\n-c: 1\n-d: ***\n-e: 1\n{}", added(MASK));
        assert_eq!(masker.mask_diff(&diff), masked);
    }

    #[test]
    fn a_suspect_is_hidden_at_any_length_and_in_parts() {
        let mask = |suspect: &str, text| Masker::default().mask_with(text, &[suspect.into()]);
        assert_eq!(mask("e", "denied: e"), "denied: ***");
        assert_eq!(mask("", "denied: e"), "denied: e");
        assert_eq!(mask("left;right", "left\\;right"), "***\\;***");
    }
}
