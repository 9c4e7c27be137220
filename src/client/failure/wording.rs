//! Cuts the server's messages down to what a reader needs.

use http::StatusCode;
use kube::core::response::StatusCause;

/// A reply that is no Kubernetes Status. Only a short plain line is worth repeating.
pub(super) fn foreign(code: StatusCode, body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    // A starting server lists its checks, with `[-]` before those that fail.
    let failing: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).collect();
    if !failing.is_empty() {
        return format!("it is not ready: {}", failing.join(", "));
    }
    match text.trim() {
        line if line.is_empty() || line.len() > 200 || line.contains(['<', '{', '\n']) => format!("HTTP {code}"),
        line => format!("HTTP {code}: {line}"),
    }
}

/// The message with its quoted parts emptied. Those parts repeat the manifest, so they must decide nothing.
pub(super) fn without_quotations(message: &str) -> String {
    let (mut kept, mut quoted, mut escaped) = (String::new(), false, false);
    for c in message.chars() {
        let is_quote = c == '"' && !escaped;
        escaped = quoted && c == '\\' && !escaped;
        quoted ^= is_quote;
        if is_quote || !quoted {
            kept.push(c);
        }
    }
    kept
}

/// Each error as `.spec.replica: unknown field`, without the server's preamble and without the values that it echoes.
pub(super) fn schema_errors(message: &str) -> Vec<String> {
    if let Some((_, errors)) = message.split_once("strict decoding error: ") {
        let reworded = |error: &str| match error.strip_prefix("unknown field \"") {
            Some(path) => format!(".{}: unknown field", path.trim_end_matches('"')),
            None => error.to_owned(),
        };
        return errors.split(", ").map(reworded).collect();
    }
    let detail = match message.split_once("): ") {
        Some((preamble, detail)) if preamble.starts_with("failed to") => detail,
        _ => message
            .split_once("cannot be handled as a ")
            .and_then(|(_, rest)| rest.split_once(": "))
            .map_or(message, |(_, rest)| rest),
    };
    // An echoed value may span lines. The lines of a list of errors are indented, and each starts with a path.
    let lines: Vec<_> = match detail.strip_prefix("errors:\n") {
        Some(list) => list.lines().filter(|line| line.starts_with("  .")).collect(),
        None => detail.lines().take(1).collect(),
    };
    let reworded = |line: &str| {
        let error = line.split(", got ").next().unwrap_or(line);
        error.trim().replace("field not declared in schema", "unknown field")
    };
    lines.into_iter().map(reworded).collect()
}

/// A field's error without the value that it echoes, which may be secret. A name or a label stays, since it tells
/// which of several is meant. Further lines are left out too: a Pod's error goes on with a diff of its spec.
pub(super) fn field_error(cause: &StatusCause) -> String {
    let first_line = cause.message.lines().next().unwrap_or_default();
    let is_identifier = ["metadata.name", "labels", "Labels", "metadata.annotations"]
        .iter()
        .any(|ending| cause.field.ends_with(ending))
        || cause.field.starts_with("status.storedVersions");
    match split_value(first_line) {
        Some((_, value, _)) if is_identifier && value.starts_with('"') => first_line.to_owned(),
        Some((kind, value, reason)) => {
            // A custom resource's format error ends with the value once more.
            let reason = reason.strip_suffix(&format!(": {value}")).unwrap_or(reason);
            format!("{kind}: {reason}").trim_end_matches(": ").to_owned()
        }
        None => first_line.to_owned(),
    }
}

/// The words of a field's error that follow the value.
pub(super) fn reason(message: &str) -> &str {
    let first_line = message.lines().next().unwrap_or_default();
    split_value(first_line).map_or(first_line, |(.., reason)| reason)
}

/// Splits `Invalid value: VALUE: reason`. From Kubernetes 1.35, a failed rule on an object or a list has no VALUE.
fn split_value(message: &str) -> Option<(&str, &str, &str)> {
    let (kind, rest) =
        message.split_once(": ").filter(|(kind, _)| kind.ends_with(" value") && *kind != "Required value")?;
    let (value, reason) = rest.split_at(value_length(rest));
    Some((kind, value, reason.strip_prefix(':').unwrap_or(reason).trim_start()))
}

/// The length of the value, in JSON or in Go's syntax, that a text starts with. It is 0 if the text starts with words.
fn value_length(text: &str) -> usize {
    let (mut depth, mut quoted, mut escaped, mut end) = (0, false, false, text.len());
    for (index, c) in text.char_indices() {
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => quoted = !quoted,
            _ if quoted => {}
            '{' | '[' | '(' => depth += 1,
            '}' | ']' | ')' => depth -= 1,
            // Only a type such as `[]interface {}` has a space outside brackets.
            ' ' if depth == 0 && !text[index..].starts_with(" {") => return 0,
            ':' if depth == 0 => {
                end = index;
                break;
            }
            _ => {}
        }
    }
    let first = &text[..end];
    let is_word = first.starts_with(char::is_alphabetic) && !first.contains(['{', '(']);
    if is_word && !matches!(first, "true" | "false" | "null") { 0 } else { end }
}
