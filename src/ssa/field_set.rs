//! The fields that a manager owns, as a tree of path elements.
//!
//! In `managedFields`, a node without children is in the set. A node with children is in it only if it has the child
//! `.`. That is the difference between owning a list's item and owning a field within that item.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::path::{FieldPath, PathElement};

const ITSELF: &str = ".";

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(from = "FieldsV1", into = "FieldsV1")]
pub(crate) struct FieldSet {
    is_member: bool,
    /// Fields come first, sorted by name. The items of a list follow in no particular order.
    children: Vec<(PathElement, FieldSet)>,
}

type FieldsV1 = BTreeMap<String, FieldSet>;

impl From<FieldsV1> for FieldSet {
    fn from(members: FieldsV1) -> Self {
        let mut set = Self { is_member: members.contains_key(ITSELF), children: Vec::with_capacity(members.len()) };
        for (text, mut below) in members {
            below.is_member |= below.is_leaf();
            // `f:` sorts before the other prefixes, so the children are in order.
            set.children.extend(PathElement::decode(&text).map(|element| (element, below)));
        }
        set
    }
}

impl From<FieldSet> for FieldsV1 {
    fn from(set: FieldSet) -> Self {
        let itself = (set.is_member && !set.is_leaf()).then(|| (ITSELF.to_owned(), FieldSet::default()));
        set.children.into_iter().map(|(element, below)| (element.encode(), below)).chain(itself).collect()
    }
}

impl FieldSet {
    /// Whether this place itself is owned, and not only places below it.
    pub(crate) fn is_member(&self) -> bool {
        self.is_member
    }

    /// Whether nothing below this place is owned.
    pub(crate) fn is_leaf(&self) -> bool {
        self.children.is_empty()
    }

    pub(crate) fn children(&self) -> &[(PathElement, Self)] {
        &self.children
    }

    fn position_of_field(&self, name: &str) -> Result<usize, usize> {
        let order = |(element, _): &(PathElement, Self)| match element.as_field() {
            Some(own) => own.cmp(name),
            None => std::cmp::Ordering::Greater,
        };
        self.children.binary_search_by(order)
    }

    /// Where the child is, or else where it belongs.
    fn position(&self, element: &PathElement) -> Result<usize, usize> {
        match element.as_field() {
            Some(name) => self.position_of_field(name),
            None => self.children.iter().position(|(own, _)| own == element).ok_or(self.children.len()),
        }
    }

    pub(crate) fn child(&self, element: &PathElement) -> Option<&Self> {
        Some(&self.children[self.position(element).ok()?].1)
    }

    pub(crate) fn field(&self, name: &str) -> Option<&Self> {
        Some(&self.children[self.position_of_field(name).ok()?].1)
    }

    /// The part of the set below these fields.
    pub(crate) fn below(&self, names: &[&str]) -> Option<&Self> {
        names.iter().try_fold(self, |set, name| set.field(name))
    }

    /// Whether the set has the place at these fields, or something below it.
    pub(crate) fn has(&self, names: &[&str]) -> bool {
        self.below(names).is_some()
    }

    /// The part of the set at a place in `object`. The object tells the key of an item that the path gives by index.
    pub(crate) fn at(&self, path: &FieldPath, object: &Value) -> Option<&Self> {
        let (mut set, mut value) = (self, object);
        for element in path.elements() {
            value = element.get(value)?;
            set = match element {
                PathElement::Index(_) => &set.children.iter().find(|(own, _)| own.selects(value))?.1,
                _ => set.child(element)?,
            };
        }
        Some(set)
    }

    /// The member whose path the server spells so.
    pub(crate) fn find(&self, spelling: &str) -> Option<FieldPath> {
        self.children.iter().find_map(|(element, below)| match spelling.strip_prefix(&element.to_string())? {
            "" => Some(FieldPath::default().join(element.clone())),
            rest => Some(below.find(rest)?.under(element.clone())),
        })
    }

    /// Adds `below` to what the set has at this child.
    pub(crate) fn insert(&mut self, element: &PathElement, below: &Self) {
        let is_member = below.is_member || below.is_leaf();
        match self.position(element) {
            Ok(position) => {
                let own = &mut self.children[position].1;
                own.is_member |= is_member;
                own.unite(below);
            }
            Err(position) => self.children.insert(position, (element.clone(), Self { is_member, ..below.clone() })),
        }
    }

    pub(crate) fn unite(&mut self, other: &Self) {
        for (element, below) in &other.children {
            self.insert(element, below);
        }
    }

    pub(crate) fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for set in sets {
            all.unite(set);
        }
        all
    }

    pub(super) fn remove_field(&mut self, name: &str) -> Option<Self> {
        Some(self.children.remove(self.position_of_field(name).ok()?).1)
    }

    /// Splits the set into the fields that one of the manifests names, and the rest.
    pub(crate) fn split(&self, manifests: &[&Value]) -> (Self, Self) {
        let (mut named, mut rest) = (Self::default(), Self::default());
        for (element, below) in &self.children {
            let values: Vec<_> = manifests.iter().filter_map(|manifest| element.get(manifest)).collect();
            if values.is_empty() {
                rest.insert(element, below);
                continue;
            }
            let (mut named_below, rest_below) = below.split(&values);
            if !rest_below.is_leaf() {
                rest.insert(element, &rest_below);
            }
            named_below.is_member = matches!(element, PathElement::Key(_));
            if below.is_leaf() || !named_below.is_leaf() {
                named.insert(element, &named_below);
            }
        }
        (named, rest)
    }

    /// The outermost fields of the set that have a value in `before`, and none or another in `after`.
    pub(crate) fn lost(&self, before: &Value, after: &Value) -> Vec<FieldPath> {
        let mut paths = Vec::new();
        self.find_lost(before, after, &FieldPath::default(), &mut paths);
        paths
    }

    fn find_lost(&self, before: &Value, after: &Value, at: &FieldPath, paths: &mut Vec<FieldPath>) {
        for (element, below) in &self.children {
            match (element.get(before), element.get(after)) {
                (Some(old), Some(new)) if !below.is_leaf() => {
                    below.find_lost(old, new, &at.join(element.clone()), paths)
                }
                (Some(old), new) if Some(old) != new => paths.push(at.join(element.clone())),
                _ => {}
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn for_test(fields: Value) -> Self {
        serde_json::from_value(fields).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_union_keeps_a_field_that_is_owned_itself_and_has_owned_children() {
        let sets =
            [json!({ "f:b": {}, "f:a": {} }), json!({ "f:a": { "f:x": {} }, "f:b": {} })].map(FieldSet::for_test);
        assert_eq!(json!(FieldSet::union(&sets)), json!({ "f:a": { ".": {}, "f:x": {} }, "f:b": {} }));
    }

    #[test]
    fn a_split_parts_the_named_fields_from_defaults() {
        let set =
            json!({ "f:list": { r#"k:{"name":"a"}"#: { ".": {}, "f:name": {}, "f:default": {} } }, "f:other": {} });
        let (named, rest) = FieldSet::for_test(set).split(&[&json!({ "list": [{ "name": "a" }] })]);
        assert_eq!(json!(named), json!({ "f:list": { r#"k:{"name":"a"}"#: { ".": {}, "f:name": {} } } }));
        assert_eq!(json!(rest), json!({ "f:list": { r#"k:{"name":"a"}"#: { "f:default": {} } }, "f:other": {} }));
    }
}
