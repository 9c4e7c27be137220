//! Turns a file's bytes into text.

use crate::error::{Problem, Source};

pub(super) fn decode(bytes: Vec<u8>, file: &Source) -> Result<String, Problem> {
    let mut text = match bytes.as_slice() {
        [0xff, 0xfe, units @ ..] => utf16(units, u16::from_le_bytes, file)?,
        [0xfe, 0xff, units @ ..] => utf16(units, u16::from_be_bytes, file)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let (bytes, valid) = (error.as_bytes(), error.utf8_error().valid_up_to());
            if bytes.contains(&0) { binary(file, 1) } else { not_text("UTF-8", file, line_at(&bytes[..valid])) }
        })?,
    };
    if let Some(index) = text.find('\0') {
        return Err(binary(file, line_at(&text.as_bytes()[..index])));
    }
    // kubectl always adds one, and it shows in a block scalar that ends the file.
    if !text.ends_with('\n') {
        text.push('\n');
    }
    Ok(text)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16, file: &Source) -> Result<String, Problem> {
    let (pairs, odd) = bytes.as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    for c in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(c.map_err(|_| not_text("UTF-16", file, line_at(text.as_bytes())))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(not_text("UTF-16", file, line_at(text.as_bytes()))) }
}

/// The line, from 1, of the place that these bytes lead up to.
pub(super) fn line_at(before: &[u8]) -> u32 {
    before.iter().filter(|&&byte| byte == b'\n').count() as u32 + 1
}

fn not_text(encoding: &str, file: &Source, line: u32) -> Problem {
    Problem::new(format!("the file is not valid {encoding}")).remedy("save it as UTF-8").at(&file.at_line(line))
}

fn binary(file: &Source, line: u32) -> Problem {
    Problem::new("the file holds NUL bytes: it is binary, or UTF-16 without a byte-order mark")
        .remedy("save it as UTF-8, or move it out of the input")
        .at(&file.at_line(line))
}
