//! Places in an object, as `managedFields` stores them and as the server's messages spell them.

use std::fmt;

use serde_json::Value;

use crate::json::Json;

/// One step of a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PathElement {
    Field(String),
    /// The item of a list that has these values in its key fields.
    Key(Value),
    /// The item of a list that is this value.
    Value(Value),
    Index(usize),
}

impl PathElement {
    /// Reads `f:NAME`, `k:KEY`, `v:VALUE` or `i:INDEX`.
    pub(super) fn decode(text: &str) -> Option<Self> {
        match text.split_once(':')? {
            ("f", name) => Some(Self::Field(name.to_owned())),
            ("k", json) => serde_json::from_str(json).ok().map(Self::Key),
            ("v", json) => serde_json::from_str(json).ok().map(Self::Value),
            ("i", index) => index.parse().ok().map(Self::Index),
            _ => None,
        }
    }

    pub(super) fn encode(&self) -> String {
        match self {
            Self::Field(name) => format!("f:{name}"),
            Self::Key(key) => format!("k:{key}"),
            Self::Value(value) => format!("v:{value}"),
            Self::Index(index) => format!("i:{index}"),
        }
    }

    pub(crate) fn as_field(&self) -> Option<&str> {
        if let Self::Field(name) = self { Some(name) } else { None }
    }

    /// Whether this names a list's item. A manifest may leave a part of the key to its default, as with a port's protocol.
    pub(super) fn selects(&self, item: &Value) -> bool {
        match self {
            Self::Field(_) | Self::Index(_) => false,
            Self::Value(value) => value == item,
            Self::Key(parts) => {
                let agrees = |(name, part): (&String, &Value)| match item.get(name) {
                    Some(own) => own == part,
                    None => name != "protocol" || part == "TCP",
                };
                parts.entries().all(agrees) && parts.entries().any(|(name, _)| item.get(name).is_some())
            }
        }
    }

    pub(crate) fn get<'v>(&self, holder: &'v Value) -> Option<&'v Value> {
        match self {
            Self::Field(name) => holder.get(name),
            Self::Index(index) => holder.get(index),
            _ => holder.items().iter().find(|item| self.selects(item)),
        }
    }

    pub(crate) fn get_mut<'v>(&self, holder: &'v mut Value) -> Option<&'v mut Value> {
        match self {
            Self::Field(name) => holder.get_mut(name),
            Self::Index(index) => holder.get_mut(index),
            _ => holder.as_array_mut()?.iter_mut().find(|item| self.selects(item)),
        }
    }

    pub(crate) fn remove_from(&self, holder: &mut Value) {
        match (self, holder) {
            (Self::Field(name), Value::Object(members)) => drop(members.remove(name)),
            (Self::Index(index), Value::Array(items)) if *index < items.len() => drop(items.remove(*index)),
            (_, Value::Array(items)) => items.retain(|item| !self.selects(item)),
            _ => {}
        }
    }
}

/// As the server spells it: `.name`, `[name="web"]`, `[="value"]` or `[0]`.
impl fmt::Display for PathElement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field(name) => write!(f, ".{name}"),
            Self::Key(parts) => {
                let parts: Vec<_> = parts.entries().map(|(name, part)| format!("{name}={part}")).collect();
                write!(f, "[{}]", parts.join(","))
            }
            Self::Value(value) => write!(f, "[={value}]"),
            Self::Index(index) => write!(f, "[{index}]"),
        }
    }
}

/// The steps from an object's root to one of its fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FieldPath(Vec<PathElement>);

impl FieldPath {
    /// From a JSON pointer that has only field names.
    pub(crate) fn of_fields(pointer: &str) -> Self {
        Self(pointer.split('/').skip(1).map(|name| PathElement::Field(name.to_owned())).collect())
    }

    /// The place in `object` that the server calls `spec.ports[0].name` or `spec.containers[name="web"].image`.
    pub(crate) fn resolve(object: &Value, spelling: &str) -> Option<Self> {
        let (path, left) = Self::resolve_longest(object, spelling);
        (left == 0).then_some(path)
    }

    /// Follows the spelling as far as the object has it. Also returns how many bytes of the spelling are left.
    pub(super) fn resolve_longest(object: &Value, spelling: &str) -> (Self, usize) {
        follow(object, &format!(".{spelling}"))
    }

    pub(crate) fn elements(&self) -> &[PathElement] {
        &self.0
    }

    /// The name of the field at the root, such as `spec`.
    pub(crate) fn top(&self) -> &str {
        self.0.first().and_then(PathElement::as_field).unwrap_or_default()
    }

    pub(crate) fn join(&self, element: PathElement) -> Self {
        Self(self.0.iter().cloned().chain([element]).collect())
    }

    pub(super) fn under(mut self, element: PathElement) -> Self {
        self.0.insert(0, element);
        self
    }

    pub(crate) fn field(&self, name: &str) -> Self {
        self.join(PathElement::Field(name.to_owned()))
    }

    pub(crate) fn index(&self, index: usize) -> Self {
        self.join(PathElement::Index(index))
    }

    pub(super) fn parent(&self) -> Self {
        Self(self.0[..self.0.len().saturating_sub(1)].to_vec())
    }

    pub(crate) fn starts_with(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }

    pub(crate) fn get<'v>(&self, object: &'v Value) -> Option<&'v Value> {
        self.0.iter().try_fold(object, |value, element| element.get(value))
    }

    /// The map that has this field, and the field's name. None for the path of a list's item.
    fn holder<'v>(&self, object: &'v mut Value) -> Option<(&'v mut serde_json::Map<String, Value>, &str)> {
        let (last, parents) = self.0.split_last()?;
        let holder = parents.iter().try_fold(object, |value, element| element.get_mut(value))?;
        holder.as_object_mut().zip(last.as_field())
    }

    /// Sets the field, if the object has the map that is to hold it.
    pub(crate) fn set_in(&self, object: &mut Value, value: Value) {
        if let Some((members, name)) = self.holder(object) {
            members.insert(name.to_owned(), value);
        }
    }

    pub(crate) fn remove_from(&self, object: &mut Value) {
        if let Some((members, name)) = self.holder(object) {
            members.remove(name);
        }
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|element| element.fmt(f))
    }
}

/// Field names may hold dots, so the spelling is matched against the names that exist, and is not split.
fn follow(value: &Value, spelling: &str) -> (FieldPath, usize) {
    let mut steps = Vec::new();
    if let Some(rest) = spelling.strip_prefix('.') {
        let rests = value.entries().filter_map(|(key, _)| Some((key, rest.strip_prefix(key.as_str())?)));
        let whole_keys = rests.filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']));
        steps.extend(whole_keys.map(|(key, rest)| (PathElement::Field(key.clone()), rest)));
    } else if let Some((inside, rest)) = spelling.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        let index = inside.parse().ok().or_else(|| value.items().iter().position(|item| has_key(item, inside)));
        match index {
            Some(index) if value.is_array() => steps.push((PathElement::Index(index), rest)),
            _ => steps.push((PathElement::Field(inside.to_owned()), rest)),
        }
    }
    let ends = steps.into_iter().filter_map(|(element, rest)| {
        let (path, left) = follow(element.get(value)?, rest);
        Some((path.under(element), left))
    });
    ends.min_by_key(|&(_, left)| left).unwrap_or((FieldPath::default(), spelling.len()))
}

/// `key` reads `name="web",port=80`.
fn has_key(item: &Value, key: &str) -> bool {
    let part = |part: &str| {
        let (name, value) = part.split_once('=')?;
        Some((name.to_owned(), serde_json::from_str::<Value>(value).ok()?))
    };
    key.split(',').map(part).collect::<Option<Value>>().is_some_and(|key| PathElement::Key(key).selects(item))
}

/// The item of `others` that stands for `items[index]`, where no field set tells the list's key: the one with its name,
/// or else the one at its position.
pub(super) fn counterpart<'v>(items: &[Value], index: usize, others: &'v [Value]) -> Option<&'v Value> {
    let name = &items[index]["name"];
    let is_named_once = name.is_string() && items.iter().filter(|item| item["name"] == *name).count() == 1;
    if is_named_once { others.iter().find(|other| other["name"] == *name) } else { others.get(index) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_of_the_servers_spellings_finds_its_place() {
        let object = json!({ "a": { "b.c": [{ "name": "x" }, { "name": "y", "port": 1, "d": 2 }], "b": {} } });
        for spelling in ["a.b.c[1].d", "a.b.c[name=\"y\"].d", "a[b.c][port=1,protocol=\"TCP\"].d"] {
            assert_eq!(
                FieldPath::resolve(&object, spelling).map(|path| path.to_string()).as_deref(),
                Some(".a.b.c[1].d")
            );
        }
        assert_eq!(FieldPath::resolve(&object, "a.b.c[2]"), None);
        assert_eq!(FieldPath::resolve_longest(&object, "a.absent").0.to_string(), ".a");
    }

    #[test]
    fn a_port_without_a_protocol_is_the_tcp_one() {
        let selects = |key: &str| PathElement::decode(key).unwrap().selects(&json!({ "port": 53 }));
        assert!(selects(r#"k:{"port":53,"protocol":"TCP"}"#));
        assert!(!selects(r#"k:{"port":53,"protocol":"UDP"}"#) && !selects(r#"k:{"port":80,"protocol":"TCP"}"#));
    }
}
