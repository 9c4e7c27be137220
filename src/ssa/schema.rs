//! Checks a custom resource against its CRD's schema, in the server's order: pruning, defaults, and then validation.
//!
//! It must never refuse what the server accepts. So whatever cannot be judged here passes, such as a format or a CEL
//! rule, and so does a value that an update leaves as it is. No message repeats a value.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use regex::Regex;
use serde_json::Value;

use super::path::counterpart;
use super::{FieldPath, pattern};
use crate::json::Json;
use crate::sync::lock;

/// The OpenAPI schema of one version of a CRD.
pub(crate) struct Schema {
    root: Value,
    patterns: Mutex<HashMap<String, Option<Arc<Regex>>>>,
}

/// One way in which an object does not fit its schema.
pub(crate) struct Violation {
    pub path: FieldPath,
    pub cause: String,
}

#[derive(Default)]
struct Findings {
    violations: Vec<Violation>,
    /// Some keyword was passed over, so the server may refuse a value that has no violation.
    is_incomplete: bool,
}

impl Findings {
    fn add(&mut self, path: &FieldPath, cause: impl Into<String>) {
        self.violations.push(Violation { path: path.clone(), cause: cause.into() });
    }

    /// None where only the server can tell.
    fn is_valid(&self) -> Option<bool> {
        if self.violations.is_empty() && self.is_incomplete { None } else { Some(self.violations.is_empty()) }
    }
}

impl Schema {
    pub(crate) fn new(root: Value) -> Self {
        Self { root, patterns: Mutex::default() }
    }

    pub(super) fn root(&self) -> &Value {
        &self.root
    }

    /// The fields that the server would prune. An apply accepts some of them, and drops them in silence.
    pub(crate) fn unknown_fields(&self, body: &Value) -> Vec<FieldPath> {
        let mut unknown = Vec::new();
        find_unknown(body, &self.root, &FieldPath::default(), false, &mut unknown);
        unknown
    }

    /// `object` is the whole object after a write, and `old` is the object before it.
    pub(crate) fn violations(&self, mut object: Value, old: Option<&Value>) -> Vec<Violation> {
        set_defaults(&mut object, &self.root);
        let old = old.cloned().map(|mut old| {
            set_defaults(&mut old, &self.root);
            old
        });
        let mut findings = Findings::default();
        self.check(&object, old.as_ref(), &self.root, &FieldPath::default(), &mut findings);
        findings.violations
    }

    fn check(&self, value: &Value, old: Option<&Value>, schema: &Value, at: &FieldPath, findings: &mut Findings) {
        // From Kubernetes 1.30, the server lets an invalid value pass if an update does not change it.
        if old == Some(value) {
            return;
        }
        if value.is_null() {
            findings.is_incomplete = true;
            return;
        }
        if let Some(expected) = expected_type(value, schema) {
            return findings.add(at, format!("expected {expected}"));
        }
        findings.is_incomplete |= schema.get("format").is_some();
        if let Some(allowed) = schema["enum"].as_array()
            && !allowed.iter().any(|one| one == value || one.is_number() && one.as_f64() == value.as_f64())
        {
            findings.add(at, format!("expected one of {}", schema["enum"]));
        }
        if let Some((text, pattern)) = value.as_str().zip(schema["pattern"].as_str()) {
            match self.compiled(pattern) {
                Some(regex) if !regex.is_match(text) => findings.add(at, format!("it must match {pattern}")),
                Some(_) => {}
                None => findings.is_incomplete = true,
            }
        }
        check_bounds(value, schema, at, findings);
        check_unique_items(value, schema, at, findings);
        self.check_alternatives(value, old, schema, at, findings);

        for name in schema["required"].items().iter().map(Json::text) {
            if value.is_object() && value.get(name).is_none() {
                findings.add(&at.field(name), "it is required");
            }
        }
        for (name, member) in value.entries() {
            if let Some(schema) = schema_of_member(schema, name) {
                self.check(member, old.and_then(|old| old.get(name)), schema, &at.field(name), findings);
            }
        }
        let old_items = old.map_or(&[][..], Json::items);
        for (index, item) in value.items().iter().enumerate() {
            let old = old_items.iter().find(|old| *old == item).or_else(|| match old_items {
                [] => None,
                _ => counterpart(value.items(), index, old_items),
            });
            self.check(item, old, &schema["items"], &at.index(index), findings);
        }
    }

    fn check_alternatives(
        &self,
        value: &Value,
        old: Option<&Value>,
        schema: &Value,
        at: &FieldPath,
        findings: &mut Findings,
    ) {
        for part in schema["allOf"].items() {
            self.check(value, old, part, at, findings);
        }
        let is_valid = |alternative: &Value| {
            let mut findings = Findings::default();
            self.check(value, None, alternative, at, &mut findings);
            findings.is_valid()
        };
        for (keyword, fewest, most, cause) in [
            ("anyOf", 1, usize::MAX, "it must fit one of the schema's alternatives (anyOf)"),
            ("oneOf", 1, 1, "it must fit exactly one of the schema's alternatives (oneOf)"),
            ("not", 0, 0, "it fits what the schema excludes (not)"),
        ] {
            let results: Vec<_> = match &schema[keyword] {
                Value::Array(alternatives) if !alternatives.is_empty() => alternatives.iter().map(is_valid).collect(),
                excluded @ Value::Object(_) => vec![is_valid(excluded)],
                _ => continue,
            };
            let count = |wanted| results.iter().filter(|&&result| result == wanted).count();
            findings.is_incomplete |= count(None) > 0;
            if count(Some(true)) + count(None) < fewest || count(Some(true)) > most {
                findings.add(at, cause);
            }
        }
    }

    fn compiled(&self, text: &str) -> Option<Arc<Regex>> {
        lock(&self.patterns).entry(text.to_owned()).or_insert_with(|| pattern::compile(text).map(Arc::new)).clone()
    }
}

fn schema_of_member<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    schema["properties"].get(name).or(schema.get("additionalProperties"))
}

/// `is_free_form` tells that the list around this value preserves unknown fields.
fn find_unknown(value: &Value, schema: &Value, at: &FieldPath, is_free_form: bool, unknown: &mut Vec<FieldPath>) {
    let is_free_form = is_free_form || schema["x-kubernetes-preserve-unknown-fields"] == true;
    for (index, item) in value.items().iter().enumerate() {
        find_unknown(item, &schema["items"], &at.index(index), is_free_form, unknown);
    }
    // A value of the wrong type has no unknown fields; the server names the type.
    if !matches!(schema["type"].text(), "object" | "") {
        return;
    }
    let is_resource = at.elements().is_empty() || schema["x-kubernetes-embedded-resource"] == true;
    for (name, member) in value.entries().filter(|(_, member)| !member.is_null()) {
        match schema_of_member(schema, name) {
            _ if is_resource && ["apiVersion", "kind", "metadata"].contains(&name.as_str()) => {}
            Some(schema) => find_unknown(member, schema, &at.field(name), false, unknown),
            None if is_free_form => {}
            None => unknown.push(at.field(name)),
        }
    }
}

fn set_defaults(value: &mut Value, schema: &Value) {
    match value {
        Value::Object(members) => {
            for (name, property) in schema["properties"].entries() {
                if !members.contains_key(name)
                    && let Some(default) = property.get("default")
                {
                    members.insert(name.clone(), default.clone());
                }
            }
            for (name, member) in members {
                set_defaults(member, schema_of_member(schema, name).unwrap_or(&Value::Null));
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| set_defaults(item, &schema["items"])),
        _ => {}
    }
}

/// None if the value has the schema's type.
fn expected_type<'a>(value: &Value, schema: &'a Value) -> Option<&'a str> {
    let is_integer = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    if schema["x-kubernetes-int-or-string"] == true {
        return (!is_integer && !value.is_string()).then_some("integer or string");
    }
    let fits = match schema["type"].text() {
        "array" => value.is_array(),
        "boolean" => value.is_boolean(),
        "integer" => is_integer,
        "number" => value.is_number(),
        "object" => value.is_object(),
        "string" => value.is_string(),
        _ => true,
    };
    (!fits).then_some(schema["type"].text())
}

fn check_bounds(value: &Value, schema: &Value, at: &FieldPath, findings: &mut Findings) {
    let (size, lower, upper) = match value {
        Value::Number(number) => (number.as_f64().unwrap_or_default(), "minimum", "maximum"),
        Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength"),
        Value::Array(items) => (items.len() as f64, "minItems", "maxItems"),
        Value::Object(members) => (members.len() as f64, "minProperties", "maxProperties"),
        _ => return,
    };
    // Above 2^53, two integers may round to one float.
    let is_exclusive = |keyword: &str| value.is_number() && schema[keyword] == true && size.abs() < 2_f64.powi(53);
    let is_low =
        schema[lower].as_f64().is_some_and(|bound| size < bound || size == bound && is_exclusive("exclusiveMinimum"));
    let is_high =
        schema[upper].as_f64().is_some_and(|bound| size > bound || size == bound && is_exclusive("exclusiveMaximum"));
    // The server compares fractions with a tolerance, so only integers are judged.
    let remainder =
        value.as_i64().zip(schema["multipleOf"].as_i64()).and_then(|(number, factor)| number.checked_rem(factor));
    findings.is_incomplete |= remainder.is_none() && schema.get("multipleOf").is_some();
    for (keyword, is_broken) in
        [(lower, is_low), (upper, is_high), ("multipleOf", remainder.is_some_and(|rest| rest != 0))]
    {
        if is_broken {
            findings.add(at, format!("it breaks the {keyword} of {}", schema[keyword]));
        }
    }
}

fn check_unique_items(value: &Value, schema: &Value, at: &FieldPath, findings: &mut Findings) {
    let key_fields = schema["x-kubernetes-list-map-keys"].items();
    let mut seen = HashSet::new();
    for (index, item) in value.items().iter().enumerate() {
        let key: Vec<_> = match schema["x-kubernetes-list-type"].text() {
            "set" => vec![item],
            "map" => key_fields.iter().map(|name| &item[name.text()]).collect(),
            _ => return,
        };
        if !seen.insert(key) {
            findings.add(&at.index(index), "it repeats an earlier item");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn schema_of(spec: Value) -> Schema {
        Schema::new(json!({ "type": "object", "properties": { "spec": spec } }))
    }

    fn errors(schema: Value, spec: Value, old: Option<Value>) -> String {
        let old = old.map(|spec| json!({ "spec": spec }));
        let found = schema_of(schema).violations(json!({ "spec": spec }), old.as_ref());
        found.iter().map(|violation| format!("{}: {}", violation.path, violation.cause)).collect()
    }

    #[test]
    fn pruning_resumes_at_a_typed_object_within_a_free_form_one() {
        let closed = json!({ "type": "object", "properties": { "size": { "type": "integer" } } });
        let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true,
            "properties": { "closed": closed, "bare": { "type": "object" }, "list": { "type": "array", "items": closed } } });
        let spec = json!({ "free": { "a": 1 }, "closed": { "szie": 1, "size": "x" }, "bare": { "a": 1 }, "list": [{ "b": 1 }] });
        let unknown =
            schema_of(schema).unknown_fields(&json!({ "kind": "A", "metadata": { "name": "a" }, "spec": spec }));
        assert_eq!(crate::error::listed(unknown), ".spec.bare.a, .spec.closed.szie, .spec.list[0].b");
    }

    #[test]
    fn values_are_checked_without_being_repeated() {
        let of = |schema, value| errors(schema, value, None);
        assert_eq!(of(json!({ "type": "integer" }), json!("two")), ".spec: expected integer");
        assert_eq!(of(json!({ "enum": ["x"] }), json!("y")), ".spec: expected one of [\"x\"]");
        assert_eq!(of(json!({ "pattern": "^x" }), json!("y")), ".spec: it must match ^x");
        assert_eq!(of(json!({ "minimum": 1 }), json!(0)), ".spec: it breaks the minimum of 1");
        assert_eq!(of(json!({ "required": ["b"] }), json!({})), ".spec.b: it is required");
        assert_eq!(of(json!({ "required": ["b"], "properties": { "b": { "default": 1 } } }), json!({})), "");
        assert_eq!(of(json!({ "x-kubernetes-int-or-string": true, "maximum": 5 }), json!(5)), "");
    }

    #[test]
    fn an_alternative_that_only_the_server_can_judge_decides_nothing() {
        let addresses = json!({ "oneOf": [{ "format": "ipv4" }, { "format": "ipv6" }], "not": { "pattern": "\\pL" } });
        assert_eq!(errors(addresses, json!("127.0.0.1"), None), "");
    }

    #[test]
    fn an_invalid_value_that_an_update_leaves_alone_passes() {
        let schema = || json!({ "additionalProperties": { "maximum": 1 } });
        assert_eq!(errors(schema(), json!({ "a": 2, "b": 1 }), Some(json!({ "a": 2 }))), "");
        assert_ne!(errors(schema(), json!({ "a": 3 }), Some(json!({ "a": 2 }))), "");
    }
}
