//! Reads a file of `NAME=VALUE` lines. A `$` is never expanded, and no problem quotes a line.

use crate::error::Problem;
use crate::manifest::secret::SOPS_CIPHERTEXT;
use crate::manifest::text::Text;

/// `base64` and `openssl` wrap their output at 76 and 64 characters; MIME libraries at 60.
const NARROWEST_WRAP: usize = 60;

pub(super) struct Assignment {
    pub name: String,
    pub value: String,
    pub line: u32,
}

pub(super) fn parse(file: &Text) -> Result<Vec<Assignment>, Problem> {
    let mut assignments: Vec<Assignment> = Vec::new();
    let content = file.content.replace("\r\n", "\n");
    for (text, line) in content.split(['\n', '\r']).zip(1..) {
        // Files that were joined with `cat` keep their byte-order marks.
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        let above = assignments.last().filter(|above| above.line + 1 == line).map(|above| above.value.as_str());
        let (name, value) = assignment(text, above).map_err(|problem| problem.at(&file.name.at_line(line)))?;
        assignments.push(Assignment { name: name.to_owned(), value, line });
    }
    Ok(assignments)
}

fn assignment<'a>(text: &'a str, value_above: Option<&str>) -> Result<(&'a str, String), Problem> {
    let Some((name, written)) = text.split_once('=') else {
        return Err(one_line("this line is not NAME=VALUE"));
    };
    let name = name.trim_end();
    let name = name.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t'])).map_or(name, str::trim_start);
    if written == "=" || written.is_empty() && value_above.is_some_and(|above| continues_base64(above, name)) {
        return Err(one_line("this line looks like the end of a wrapped value"));
    }
    let value = match written.trim_start().chars().next() {
        Some(quote @ ('"' | '\'')) => quoted(&written.trim_start()[1..], quote)?,
        _ => unquoted(written)?,
    };
    if value.starts_with(SOPS_CIPHERTEXT) {
        return Err(Problem::new("this value is encrypted with sops")
            .remedy("decrypt the file on the way in: --var-file <(sops decrypt FILE)"));
    }
    Ok((name, value))
}

/// Tells `TAIL=`, the padded end of the base64 value above it, from a variable with an empty value.
fn continues_base64(above: &str, tail: &str) -> bool {
    let is_base64 = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "+/".contains(c));
    let completes_it = (above.len() + tail.len() + 1).is_multiple_of(4);
    let mixes_cases = tail.contains(char::is_lowercase) && tail.contains(char::is_uppercase);
    let is_full_line = above.len() >= NARROWEST_WRAP;
    let is_long = above.len().min(tail.len()) >= 12;
    is_base64(above) && is_base64(tail) && (is_full_line && completes_it || mixes_cases && (is_full_line || is_long))
}

/// As in a shell, `#` starts a comment only after a space.
fn unquoted(written: &str) -> Result<String, Problem> {
    let mut hashes = written.match_indices('#').map(|(index, _)| index);
    let comment = hashes.find(|&index| written[..index].ends_with(char::is_whitespace));
    let value = written[..comment.unwrap_or(written.len())].trim();
    if written.ends_with('\\') && comment.is_none() {
        return Err(one_line("this value ends with '\\', as if the next line continued it"));
    }
    if value.starts_with(['\u{201c}', '\u{2018}']) {
        return Err(Problem::new("this value starts with a typographic quote").remedy("use plain quotes: ' or \""));
    }
    Ok(value.to_owned())
}

/// `rest` follows the opening quote. The closing quote is the first after which only a comment follows.
fn quoted(mut rest: &str, quote: char) -> Result<String, Problem> {
    // How a shell writes the quote itself, and a backslash.
    let escapes: &[(&str, char)] = if quote == '"' { &[("\\\"", '"'), ("\\\\", '\\')] } else { &[("'\\''", '\'')] };
    let mut value = String::new();
    while let Some(next) = rest.chars().next() {
        if let Some((escape, meaning)) = escapes.iter().find(|(escape, _)| rest.starts_with(escape)) {
            value.push(*meaning);
            rest = &rest[escape.len()..];
            continue;
        }
        rest = &rest[next.len_utf8()..];
        if next == quote && ends_line(rest, quote) {
            return Ok(value);
        }
        value.push(next);
    }
    Err(one_line("this value's quote is not closed at the end of its line"))
}

fn ends_line(rest: &str, quote: char) -> bool {
    let touching_comment = rest.starts_with('#') && !rest.contains(quote);
    let spaced_comment = rest.starts_with(char::is_whitespace) && rest.trim_start().starts_with('#');
    rest.is_empty() || touching_comment || spaced_comment
}

fn one_line(cause: &str) -> Problem {
    Problem::new(cause).remedy("keep each value on one line, in quotes if need be; or use --var-from-file NAME=FILE")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Source;

    fn values(content: &str) -> Result<Vec<String>, Problem> {
        let assignments = parse(&Text::new(Source::file("vars"), content.to_owned()))?;
        Ok(assignments.into_iter().map(|assignment| format!("{}={}", assignment.name, assignment.value)).collect())
    }

    #[test]
    fn values_are_read_as_people_write_them() {
        for (line, expected) in [
            ("A=one # note", "A=one"),
            ("A=th#ree", "A=th#ree"),
            ("A=#fff", "A=#fff"),
            ("A= # none", "A="),
            ("A=\"one # two\" # it's \"so\"", "A=one # two"),
            ("export\tA = 'x y' ", "A=x y"),
            ("exported=$HOME ${B}", "exported=$HOME ${B}"),
            (r#"A="say \"hi\" \\ \n""#, r#"A=say "hi" \ \n"#),
            (r"A='it'\''s'", "A=it's"),
            (r#"A="{"a":"b"}""#, r#"A={"a":"b"}"#),
            ("A=YQ==", "A=YQ=="),
        ] {
            assert_eq!(values(line).unwrap(), [expected]);
        }
        assert_eq!(values("A=1\r\nB=2\rC=abcd\nEMPTY=").unwrap(), ["A=1", "B=2", "C=abcd", "EMPTY="]);
    }

    #[test]
    fn a_wrapped_value_or_an_open_quote_is_refused_by_line_and_not_shown() {
        let full = "Ab1+".repeat(19);
        for (content, line) in [
            (format!("K={full}\nhunter=="), 2),
            (format!("K={full}\nhunter2="), 2),
            (format!("K={full}\nhunter22"), 2),
            ("A=1\nK=\"hunter\nhunter\"".to_owned(), 2),
            ("K='hunter' hunter".to_owned(), 1),
            ("K=hunter\\\nhunter=1".to_owned(), 1),
        ] {
            let problem = values(&content).unwrap_err();
            assert_eq!(problem.source.as_ref().unwrap().line, Some(line), "{content}");
            assert!(!format!("{problem:?}").contains("hunter"));
        }
    }
}
