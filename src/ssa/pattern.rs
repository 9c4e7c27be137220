//! Compiles the `pattern` of a CRD's schema, which is in Go's dialect of regular expressions.
//!
//! Go's `\w`, `\d`, `\s` and `\b` are ASCII, where Rust's are Unicode. In a class, Go takes `[`, `&&`, `--` and `~~`
//! literally, where Rust has nested classes and set operations.

use std::fmt::Write;

use regex::Regex;

/// None for a pattern that is not known to mean the same here. Such a pattern is left to the server.
pub(super) fn compile(pattern: &str) -> Option<Regex> {
    let (mut rest, mut translated) = (pattern, String::new());
    while !rest.is_empty() {
        if let Some(quoted) = rest.strip_prefix(r"\Q") {
            let literal;
            (literal, rest) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            translated += &regex::escape(literal);
        } else if let Some(class) = rest.strip_prefix('[') {
            rest = translate_class(class, &mut translated)?;
        } else if rest.starts_with('\\') {
            let atom;
            (atom, rest) = next_atom(rest)?;
            translated += &atom;
        } else {
            // Rust allows spaces in a repetition, and Go reads those braces as text.
            if rest.starts_with('{') && rest.split('}').next()?.contains(char::is_whitespace) {
                return None;
            }
            let first = rest.chars().next()?;
            translated.push(first);
            rest = &rest[first.len_utf8()..];
        }
    }
    Regex::new(&translated).ok()
}

/// Takes the text after the opening bracket, and returns the text after the closing one.
fn translate_class<'a>(mut rest: &'a str, translated: &mut String) -> Option<&'a str> {
    translated.push('[');
    if let Some(negated) = rest.strip_prefix('^') {
        translated.push('^');
        rest = negated;
    }
    // A bracket in the first place is a member.
    loop {
        let (low, after) = match rest.split_once(":]") {
            Some((name, after)) if name.starts_with("[:") => (format!("{name}:]"), after),
            _ => next_atom(rest)?,
        };
        rest = after;
        translated.push_str(&low);
        if !low.starts_with('[') && rest.starts_with('-') && !rest.starts_with("-]") {
            let (high, after) = next_atom(&rest[1..])?;
            write!(translated, "-{high}").ok()?;
            rest = after;
        }
        if let Some(after) = rest.strip_prefix(']') {
            translated.push(']');
            return Some(after);
        }
    }
}

/// One character or escape, as Rust spells it both within a class and outside one.
fn next_atom(text: &str) -> Option<(String, &str)> {
    let mut characters = text.chars();
    let literal = |character: char| format!(r"\x{{{:x}}}", u32::from(character));
    let atom = match characters.next()? {
        '\\' => match characters.next()? {
            'd' => "[0-9]".to_owned(),
            'D' => "[^0-9]".to_owned(),
            'w' => "[0-9A-Za-z_]".to_owned(),
            'W' => "[^0-9A-Za-z_]".to_owned(),
            's' => r"[\t\n\f\r ]".to_owned(),
            'S' => r"[^\t\n\f\r ]".to_owned(),
            'b' => r"(?-u:\b)".to_owned(),
            escape @ ('A' | 'z' | 'a' | 'f' | 'n' | 'r' | 't' | 'v') => format!(r"\{escape}"),
            punctuation if punctuation.is_ascii_punctuation() => literal(punctuation),
            // Unicode classes depend on the version of Unicode, and numeric escapes are rare.
            _ => return None,
        },
        character => literal(character),
    };
    Some((atom, characters.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_means_what_it_means_in_go() {
        for (pattern, matching, other) in [
            (r"^[^\w]+$", "é", "e"),
            (r"^\D\S$", "٣\u{a0}", "3 "),
            (r"^[a&&b]+$", "a&b", "c"),
            (r"^[+--~~]+$", ",~", "a"),
            (r"^[][a]+$", "][", "b"),
            (r"^[\w-.]+$", "a-.", "/"),
            (r"^[[:alpha:]-]\Q.+\E\<$", "a.+<", "abb<"),
            (r"é\bx", "éx", "ex"),
        ] {
            let regex = compile(pattern).unwrap();
            assert!(regex.is_match(matching) && !regex.is_match(other), "{pattern}");
        }
        for pattern in [r"\pL", "a{,3}", "a{ 3}", "[a"] {
            assert!(compile(pattern).is_none(), "{pattern}");
        }
    }
}
