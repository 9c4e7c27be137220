//! What a chart's texts name. A template can use only what some text names, so this says what a chart cannot do.

use serde_json::Value;

use crate::json::Json;

/// Sprig's functions that read the clock. Those for dates take the present in place of an argument that is no time.
const OF_TIME: [&str; 8] =
    ["now", "ago", "date", "dateInZone", "date_in_zone", "htmlDate", "htmlDateInZone", "durationRound"];
/// Beside `rand*` and `gen*`, those that are random, ask the network, or follow the order of a map.
const OF_CHANCE: [&str; 8] =
    ["uuidv4", "shuffle", "keys", "values", "bcrypt", "htpasswd", "encryptAES", "getHostByName"];

/// Each is false only if no template, dependency or value can do it.
#[derive(Clone, Default)]
pub(crate) struct Mentions {
    pub lookup: bool,
    pub capabilities: bool,
    pub api_versions: bool,
    /// It may read the status of what it looks up.
    pub status: bool,
    /// Two renders may differ.
    pub varies: bool,
    /// A render may depend on the time.
    pub time: bool,
}

impl Mentions {
    /// Any file or value may be a template, by way of `tpl`.
    pub(super) fn scan(&mut self, mut text: &str) {
        while let Some((_, rest)) = text.split_once("{{") {
            let is_comment = rest.starts_with("/*") || rest.starts_with("- /*");
            let (action, after) = rest.split_at(if is_comment { rest.find("*/").unwrap_or(0) } else { length(rest) });
            if !is_comment {
                action.split(|c: char| !c.is_alphanumeric() && !"_.$-/\"".contains(c)).for_each(|word| self.note(word));
            }
            text = after;
        }
    }

    pub(super) fn scan_values(&mut self, values: &Value) {
        self.scan(values.text());
        values.items().iter().for_each(|item| self.scan_values(item));
        for (key, value) in values.entries() {
            self.scan(key);
            self.scan_values(value);
        }
    }

    /// `word` is a function, a chain of fields such as `$.Release.Name`, or a part of a string with its quote.
    fn note(&mut self, word: &str) {
        let is_of = |family| word.strip_prefix(family).is_some_and(|rest| rest.starts_with(char::is_uppercase));
        self.lookup |= word == "lookup";
        self.capabilities |= word.contains("Capabilities");
        // A chain that ends early hands on all the fields below it.
        self.api_versions |=
            word.contains("APIVersions") || word.trim_end_matches(['"', '/', '-']).ends_with("Capabilities");
        self.status |= word.split(['.', '"']).any(|field| field == "status");
        self.time |= OF_TIME.contains(&word);
        // Helm lists the APIs in the order of a map.
        self.varies |=
            self.time || OF_CHANCE.contains(&word) || is_of("rand") || is_of("gen") || word.ends_with("APIVersions");
    }
}

/// Of an action, up to the first `}}` outside its strings.
fn length(action: &str) -> usize {
    let (mut bytes, mut quote) = (action.bytes().enumerate(), None);
    while let Some((index, byte)) = bytes.next() {
        match (quote, byte) {
            (None, b'}') if action[index..].starts_with("}}") => return index,
            (None, b'"' | b'`') => quote = Some(byte),
            (Some(b'"'), b'\\') => _ = bytes.next(),
            _ if quote == Some(byte) => quote = None,
            _ => {}
        }
    }
    action.len()
}

/// The NAME of each `${NAME}`.
pub(super) fn placeholders(text: &str) -> impl Iterator<Item = String> {
    text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_inside_actions_count() {
        for (text, expected) in [
            ("lookup {{ .Values.keys }} now {{ $date }} {{ generic .Release.Name }}", ""),
            ("{{/* it's \"now }} */}} {{- /* lookup */ -}} date", ""),
            ("{{ (lookup \"v1\" \"Secret\" $.Release.Namespace \"a\").data }}", "lookup"),
            ("{{ $node.status.addresses }}", "status"),
            ("{{ dig \"status\" 1 $node }}", "status"),
            ("{{ .Capabilities.KubeVersion }}", "capabilities"),
            ("{{ .Capabilities.APIVersions.Has \"v1\" }}", "capabilities apis"),
            ("{{ range .Capabilities.APIVersions }}", "capabilities apis varies"),
            ("{{ print \"\\\"}}\" `}}`\n(randAlpha 3) }}", "varies"),
            ("{{.Values.a|keys}}", "varies"),
            ("{{ list \"gpg-keys-cm\" \"values\" \"a/date/b\" }}", ""),
            ("{{ index . \"Capabilities\" }}", "capabilities apis"),
            ("{{now}}", "varies time"),
        ] {
            let mut found = Mentions::default();
            found.scan(text);
            let Mentions { lookup, capabilities, api_versions, status, varies, time } = found;
            let names = ["lookup", "capabilities", "apis", "status", "varies", "time"];
            let found = names.into_iter().zip([lookup, capabilities, api_versions, status, varies, time]);
            let found: Vec<_> = found.filter_map(|(name, is_set)| is_set.then_some(name)).collect();
            assert_eq!(found.join(" "), expected, "{text}");
        }
    }
}
