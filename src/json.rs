//! Reading JSON of any shape without panicking: what is absent or mistyped reads as empty.

use std::fmt::Write;

use serde_json::Value;

pub(crate) trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    fn count(&self) -> i64;
    /// The list at a JSON pointer, for editing.
    fn items_at(&mut self, pointer: &str) -> &mut [Value];
    /// The entry of `status.conditions` with this type, or null.
    fn condition(&self, name: &str) -> &Value;
    fn annotation(&self, key: &str) -> Option<&str>;
    fn label(&self, key: &str) -> Option<&str>;
    fn name(&self) -> &str;
    fn namespace(&self) -> Option<&str>;
    fn uid(&self) -> &str;
    fn is_terminating(&self) -> bool;
    /// The owner reference that names the object's controller.
    fn controller(&self) -> Option<&Value>;
    /// Sets `metadata.KEY`, where the object has metadata.
    fn set_metadata(&mut self, key: &str, value: Value);
    fn take_metadata(&mut self, key: &str) -> Option<Value>;
    fn set_label(&mut self, key: &str, value: &str);
    /// Removes the map too, if it is then empty.
    fn remove_label(&mut self, key: &str);
    fn set_annotation(&mut self, key: &str, value: &str);
    fn remove_annotation(&mut self, key: &str);
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn count(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn items_at(&mut self, pointer: &str) -> &mut [Value] {
        self.pointer_mut(pointer).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    fn condition(&self, name: &str) -> &Value {
        let mut conditions = self["status"]["conditions"].items().iter();
        conditions.find(|condition| condition["type"].text().eq_ignore_ascii_case(name)).unwrap_or(&Value::Null)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn namespace(&self) -> Option<&str> {
        self["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty())
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    fn is_terminating(&self) -> bool {
        self["metadata"]["deletionTimestamp"].is_string()
    }

    fn controller(&self) -> Option<&Value> {
        self["metadata"]["ownerReferences"].items().iter().find(|owner| owner["controller"] == true)
    }

    fn set_metadata(&mut self, key: &str, value: Value) {
        if let Some(Value::Object(metadata)) = self.get_mut("metadata") {
            metadata.insert(key.to_owned(), value);
        }
    }

    fn take_metadata(&mut self, key: &str) -> Option<Value> {
        self.get_mut("metadata")?.as_object_mut()?.remove(key)
    }

    fn set_label(&mut self, key: &str, value: &str) {
        set_in_metadata_map(self, "labels", key, value);
    }

    fn set_annotation(&mut self, key: &str, value: &str) {
        set_in_metadata_map(self, "annotations", key, value);
    }

    fn remove_label(&mut self, key: &str) {
        remove_from_metadata_map(self, "labels", key);
    }

    fn remove_annotation(&mut self, key: &str) {
        remove_from_metadata_map(self, "annotations", key);
    }
}

fn remove_from_metadata_map(object: &mut Value, map: &str, key: &str) {
    if let Some(Value::Object(members)) = object.get_mut("metadata").and_then(|metadata| metadata.get_mut(map)) {
        members.remove(key);
        if members.is_empty() {
            object.take_metadata(map);
        }
    }
}

fn set_in_metadata_map(object: &mut Value, map: &str, key: &str, value: &str) {
    let mut members = object["metadata"][map].as_object().cloned().unwrap_or_default();
    members.insert(key.to_owned(), value.into());
    object.set_metadata(map, members.into());
}

/// Characters that JSON may hold raw, but that a YAML reader refuses or takes for line breaks, or
/// that make a terminal reorder the text around them.
pub(crate) fn is_unsafe_in_yaml(c: char) -> bool {
    matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// JSON that means the same when read as YAML, which is how the server reads an apply.
/// Astral characters stay raw, because YAML has no surrogate pairs.
pub(crate) fn encode(value: &Value) -> String {
    escape_unsafe(serde_json::to_string(value).unwrap_or_default())
}

/// For JSON or YAML in which such characters stand only between double quotes.
pub(crate) fn escape_unsafe(text: String) -> String {
    if text.is_ascii() && !text.contains('\u{7f}') || !text.contains(is_unsafe_in_yaml) {
        return text;
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe_in_yaml(c) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}
