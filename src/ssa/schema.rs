//! Checks a custom resource against its CRD's schema. No I/O. No message repeats a value.

use regex::Regex;
use serde_json::Value;

use super::FieldPath;
use crate::json::Json;

/// The OpenAPI schema of one version of a CRD.
pub(crate) struct Schema(Value);

/// One way in which an object does not fit its schema.
pub(crate) struct Violation {
    pub path: FieldPath,
    pub is_unknown_field: bool,
    pub cause: String,
}

impl Schema {
    pub(crate) fn new(root: Value) -> Self {
        Self(root)
    }

    pub(super) fn root(&self) -> &Value {
        &self.0
    }

    pub(crate) fn check(&self, body: &Value, depth: Depth) -> Vec<Violation> {
        let mut checker = Checker { depth, errors: Vec::new() };
        checker.members(body, &self.0, &FieldPath::default(), false);
        checker.errors
    }
}

/// How much of a schema is checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// Only for fields that the server would accept and then not store. The server checks the rest.
    UnknownFields,
    /// Also types, required fields, enumerations, patterns and bounds. Formats and CEL rules need a server.
    Values,
}

struct Checker {
    depth: Depth,
    errors: Vec<Violation>,
}

impl Checker {
    /// `is_free_form` tells that the list around this value preserves unknown fields.
    fn value(&mut self, value: &Value, schema: &Value, at: &FieldPath, is_free_form: bool) {
        if let Some(error) = violation(value, schema).filter(|_| self.depth == Depth::Values) {
            return self.errors.push(Violation { path: at.clone(), is_unknown_field: false, cause: error });
        }
        // A value of the wrong type has no unknown fields; the server names the type.
        if value.is_object() && matches!(schema["type"].text(), "object" | "") {
            self.members(value, schema, at, is_free_form);
        }
        for (index, item) in value.items().iter().enumerate() {
            self.value(item, &schema["items"], &at.index(index), is_free_form || preserves_unknown_fields(schema));
        }
    }

    fn members(&mut self, object: &Value, schema: &Value, at: &FieldPath, is_free_form: bool) {
        let is_resource = at.elements().is_empty() || schema["x-kubernetes-embedded-resource"] == true;
        for (name, member) in object.entries().filter(|(_, member)| !member.is_null()) {
            match schema["properties"].get(name).or(schema.get("additionalProperties")) {
                _ if is_resource && ["apiVersion", "kind", "metadata"].contains(&name.as_str()) => {}
                Some(schema) => self.value(member, schema, &at.field(name), false),
                None if is_free_form || preserves_unknown_fields(schema) => {}
                None => {
                    self.errors.push(Violation {
                        path: at.field(name),
                        is_unknown_field: true,
                        cause: "unknown field".into(),
                    });
                }
            }
        }
        for name in schema["required"].items().iter().map(Json::text).filter(|_| self.depth == Depth::Values) {
            if object.get(name).is_none() && schema["properties"][name].get("default").is_none() {
                self.errors.push(Violation {
                    path: at.field(name),
                    is_unknown_field: false,
                    cause: "it is required".into(),
                });
            }
        }
    }
}

fn preserves_unknown_fields(schema: &Value) -> bool {
    schema["x-kubernetes-preserve-unknown-fields"] == true
}

fn violation(value: &Value, schema: &Value) -> Option<String> {
    let is_integer = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    let (fits, expected) = match schema["type"].text() {
        _ if value.is_null() => return None,
        _ if schema["x-kubernetes-int-or-string"] == true => (is_integer || value.is_string(), "integer or string"),
        "array" => (value.is_array(), "array"),
        "boolean" => (value.is_boolean(), "boolean"),
        "integer" => (is_integer, "integer"),
        "number" => (value.is_number(), "number"),
        "object" => (value.is_object(), "object"),
        "string" => (value.is_string(), "string"),
        _ => (true, ""),
    };
    if !fits {
        return Some(format!("expected {expected}"));
    }
    if schema["enum"].as_array().is_some_and(|allowed| !allowed.contains(value)) {
        return Some(format!("expected one of {}", schema["enum"]));
    }
    // A pattern that this engine cannot read is left to the server.
    if let Some((text, pattern)) = value.as_str().zip(schema["pattern"].as_str())
        && Regex::new(pattern).is_ok_and(|regex| !regex.is_match(text))
    {
        return Some(format!("it must match {pattern}"));
    }
    out_of_bounds(value, schema)
}

fn out_of_bounds(value: &Value, schema: &Value) -> Option<String> {
    let (size, [lower, upper]) = match value {
        Value::Number(number) => (number.as_f64()?, ["minimum", "maximum"]),
        Value::String(text) => (text.chars().count() as f64, ["minLength", "maxLength"]),
        Value::Array(items) => (items.len() as f64, ["minItems", "maxItems"]),
        _ => return None,
    };
    let is_exclusive = |keyword: &str| value.is_number() && schema[keyword] == true;
    let is_low = |bound: f64| size < bound || size == bound && is_exclusive("exclusiveMinimum");
    let is_high = |bound: f64| size > bound || size == bound && is_exclusive("exclusiveMaximum");
    let broken =
        [(lower, schema[lower].as_f64().is_some_and(is_low)), (upper, schema[upper].as_f64().is_some_and(is_high))];
    broken
        .into_iter()
        .find(|&(_, is_broken)| is_broken)
        .map(|(bound, _)| format!("it breaks the {bound} of {}", schema[bound]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn errors(spec_schema: Value, spec: Value, depth: Depth) -> String {
        let schema = json!({ "type": "object", "properties": { "spec": spec_schema } });
        let body = json!({ "kind": "A", "metadata": { "name": "a" }, "spec": spec });
        Schema::new(schema)
            .check(&body, depth)
            .iter()
            .map(|error| format!("{}: {}", error.path, error.cause))
            .collect::<Vec<_>>()
            .join("; ")
    }

    #[test]
    fn pruning_resumes_at_a_typed_object_within_a_free_form_one() {
        let closed = json!({ "type": "object", "properties": { "size": { "type": "integer" } } });
        let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true,
            "properties": { "closed": closed, "bare": { "type": "object" }, "list": { "type": "array", "items": closed } } });
        let spec = json!({ "free": { "a": 1 }, "closed": { "szie": 1, "size": "x" }, "bare": { "a": 1 }, "list": [{ "b": 1 }] });
        assert_eq!(
            errors(schema, spec, Depth::UnknownFields),
            ".spec.bare.a: unknown field; .spec.closed.szie: unknown field; .spec.list[0].b: unknown field"
        );
    }

    #[test]
    fn values_are_checked_without_being_repeated() {
        let of = |field: Value, value: Value| {
            errors(json!({ "type": "object", "properties": { "a": field } }), json!({ "a": value }), Depth::Values)
        };
        assert_eq!(of(json!({ "type": "integer" }), json!("two")), ".spec.a: expected integer");
        assert_eq!(of(json!({ "enum": ["x"] }), json!("y")), ".spec.a: expected one of [\"x\"]");
        assert_eq!(of(json!({ "pattern": "^x" }), json!("y")), ".spec.a: it must match ^x");
        assert_eq!(of(json!({ "minimum": 1 }), json!(0)), ".spec.a: it breaks the minimum of 1");
        assert_eq!(of(json!({ "required": ["b"] }), json!({})), ".spec.a.b: it is required");
        assert_eq!(of(json!({ "required": ["b"], "properties": { "b": { "default": 1 } } }), json!({})), "");
        assert_eq!(of(json!({ "x-kubernetes-int-or-string": true, "maximum": 5 }), json!(5)), "");
    }
}
