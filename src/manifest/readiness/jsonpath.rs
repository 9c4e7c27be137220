//! kubectl's `jsonpath={PATH}[=VALUE]`, translated to the standard JSONPath that the crate evaluates.

use std::fmt;
use std::iter::Peekable;
use std::str::Chars;
use std::sync::LazyLock;

use jsonpath_rust::JsonPath;
use jsonpath_rust::parser::parse_json_path;
use regex::{Captures, Regex};
use serde_json::Value;

/// The parser backtracks at each level of brackets, so deep nesting would take very long.
const DEEPEST_NESTING: usize = 6;
const QUOTES: [char; 2] = ['\'', '"'];

/// A JSONPath in kubectl's dialect, and the value that it must select. [`Until`](crate::Until) parses one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JsonPathTest {
    as_written: String,
    query: String,
    /// None when any value will do.
    value: Option<String>,
}

impl JsonPathTest {
    /// Parses what follows `jsonpath=`. The error is the remedy.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let remedy = |cause: &str| format!("{cause}; write it as jsonpath={{.status.phase}}=Running");
        let (path, value) = split_at_value(text.trim()).map_err(remedy)?;
        let as_written = unquote(path.trim());
        let value = value.map(|value| unquote(value.trim()).to_owned());
        if value.as_deref() == Some("") {
            return Err(remedy("the value after = is empty"));
        }
        let bare = as_written.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(as_written);
        let query = guard_comparisons(&translate(bare.trim()));
        // A word before a path is one of kubectl's template keywords, such as `range`.
        let has_keyword = bare.trim().split('[').next().is_some_and(|start| start.contains(char::is_whitespace));
        if has_keyword || query == "$" || parse_json_path(&query).is_err() {
            return Err(remedy("the JSONPath is not valid"));
        }
        Ok(Self { as_written: as_written.to_owned(), query, value })
    }

    /// The values that the path selects. A null counts as absent.
    pub(crate) fn select<'a>(&self, object: &'a Value) -> Vec<&'a Value> {
        let mut selected = object.query(&self.query).unwrap_or_default();
        selected.retain(|value| !value.is_null());
        selected
    }

    pub(crate) fn accepts(&self, found: &Value) -> bool {
        match (&self.value, found) {
            (None, _) => true,
            (Some(wanted), Value::String(text)) => text.trim() == wanted,
            (Some(wanted), other) => serde_json::from_str::<Value>(wanted).is_ok_and(|wanted| wanted == *other),
        }
    }

    /// Whether the path stays within `status`. A value from elsewhere may be a secret.
    pub(crate) fn reads_status(&self) -> bool {
        self.query.starts_with("$['status']")
    }
}

impl fmt::Display for JsonPathTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}={value}", self.as_written),
            None => f.write_str(&self.as_written),
        }
    }
}

/// Removes the quotes that a shell would have removed.
fn unquote(text: &str) -> &str {
    QUOTES.iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

/// Splits at the first `=` outside brackets.
fn split_at_value(text: &str) -> Result<(&str, Option<&str>), &'static str> {
    let mut depth = 0_usize;
    let mut open_quote = None;
    for (index, c) in text.char_indices() {
        match (open_quote, c) {
            (Some(quote), _) if c == quote => open_quote = None,
            (Some(_), _) => {}
            (None, '\'' | '"') if depth > 0 => open_quote = Some(c),
            (None, '{' | '[' | '(') if depth == DEEPEST_NESTING => return Err("the JSONPath is nested too deeply"),
            (None, '{' | '[' | '(') => depth += 1,
            (None, '}' | ']' | ')') => depth = depth.saturating_sub(1),
            (None, '=') if depth == 0 && text[index + 1..].starts_with('=') => return Err("the value follows one ="),
            (None, '=') if depth == 0 => return Ok((&text[..index], Some(&text[index + 1..]))),
            _ => {}
        }
    }
    Ok((text, None))
}

/// Puts each `.name` in brackets, since kubectl allows dashes, slashes and escaped dots in a name.
fn translate(path: &str) -> String {
    let path = path.strip_prefix('$').unwrap_or(path);
    let path = if path.starts_with(['.', '[']) { path.to_owned() } else { format!(".{path}") };
    let mut query = String::from("$");
    let mut chars = path.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\'' | '"' => {
                let literal: String = chars.by_ref().take_while(|&inner| inner != c).collect();
                query += &format!("{c}{}{c}", literal.replace("\\.", "."));
            }
            '.' if query.ends_with(|last: char| last.is_ascii_digit()) => query.push('.'),
            '.' => {
                if chars.next_if_eq(&'.').is_some() {
                    query += "..";
                }
                match read_name(&mut chars).as_str() {
                    "" if chars.peek() == Some(&'[') => {}
                    "" => query.push('.'),
                    "*" => query += "[*]",
                    name => query += &format!("['{name}']"),
                }
            }
            other => query.push(other),
        }
    }
    query
}

/// In kubectl, a filter skips an item that lacks a key which it compares. In the standard, what is absent differs from
/// every value and equals whatever else is absent. So each comparison gets a test that its keys exist.
fn guard_comparisons(query: &str) -> String {
    static COMPARISON: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let text = r#"'[^']*'|"[^"]*""#;
        let operand = format!(r"[@$](?:\[(?:{text}|[-0-9]+)\])*|{text}|[-+.0-9A-Za-z]+");
        // A text is also matched by itself, so that nothing within it is taken for a comparison.
        Regex::new(&format!(r"({operand}) *(?:[=!<>]=|[<>]) *({operand})|{text}")).ok()
    });
    let guard = |found: &Captures<'_>| {
        let operands = found.iter().skip(1).flatten().map(|operand| operand.as_str());
        let tests: String =
            operands.filter(|operand| operand.starts_with("@[")).map(|key| format!("{key} && ")).collect();
        if tests.is_empty() { found[0].to_owned() } else { format!("({tests}{})", &found[0]) }
    };
    COMPARISON.as_ref().map_or(query.into(), |pattern| pattern.replace_all(query, guard)).into_owned()
}

fn read_name(chars: &mut Peekable<Chars<'_>>) -> String {
    let mut name = String::new();
    while let Some(c) = chars.next_if(|&c| !c.is_whitespace() && !".,[](){}=!<>&|'\"".contains(c)) {
        name.extend(if c == '\\' { chars.next() } else { Some(c) });
    }
    name
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn holds(text: &str) -> bool {
        let object = json!({
            "metadata": { "labels": { "app.example.com/part-of": "shop" } },
            "status": {
                "phase": "Running", "count": 3, "done": true, "nothing": null, "ingress": [{ "ip": "a=b", "load": 1.5 }],
                "conditions": [{ "type": "Synced", "status": "False" }, { "type": "a.b/Ready", "status": "True" }],
            },
        });
        let test = JsonPathTest::parse(text).unwrap();
        test.select(&object).into_iter().any(|found| test.accepts(found))
    }

    #[test]
    fn kubectls_spellings_select_what_kubectl_selects() {
        for text in [
            "{.status.phase}=Running",
            "'{.status.phase}'='Running'",
            ".status.phase=Running",
            "{status.count}=3",
            "{$.status.done}=true",
            "{.status.ingress}",
            "{.status.ingress[0].ip}=a=b",
            "{.status.ingress[*].ip}",
            "{.status.ingress[?(@.load>1.25)].ip}",
            "{..ip}=a=b",
            r#"{.status.conditions[?(@.type=="a.b/Ready")].status}=True"#,
            "{.status.conditions[?(@.type == 'Synced')].status}=False",
            r"{.metadata.labels.app\.example\.com/part-of}=shop",
            r"{.metadata.labels['app\.example\.com/part-of']}=shop",
        ] {
            assert!(holds(text), "{text}");
        }
        for text in ["{.status.phase}=running", "{.status.absent}", "{.status.nothing}", "{.status.count}=4"] {
            assert!(!holds(text), "{text}");
        }
    }

    #[test]
    fn a_filter_skips_an_item_that_lacks_the_key() {
        let object = json!({ "parts": [
            { "name": "bare" }, { "name": "blank", "error": "", "n": 0 }, { "name": "bad", "error": "@.x != y", "n": 1 },
        ] });
        for (filter, expected) in [
            (r#"@.error!="""#, &["bad"][..]),
            (r#"@.error == """#, &["blank"]),
            (r#""other" != @.error"#, &["blank", "bad"]),
            (r#"@.error!="@.x != y""#, &["blank"]),
            ("@.n!=1", &["blank"]),
            ("@.n==@.n", &["blank", "bad"]),
            ("@.a.b!=1", &[]),
        ] {
            let test = JsonPathTest::parse(&format!("{{.parts[?({filter})].name}}")).unwrap();
            assert_eq!(test.select(&object), expected, "{filter}");
        }
    }

    #[test]
    fn a_bad_expression_is_refused() {
        let deep = format!("{{.a{}}}", "[?(@.a".repeat(40));
        for text in ["", "{}", "{.}", "{.a", "{.a[}", "{.a}=", "{.a}==b", "{.a}{.b}", "{range .a[*]}", "{.a.}", &deep] {
            assert!(JsonPathTest::parse(text).is_err(), "{text}");
        }
    }
}
