//! Proves from a read alone that an apply would change nothing.
//!
//! An apply sets the manifest's fields and removes those that we owned and no longer name. So it is a
//! no-op when we own exactly the manifest's fields, and they have the manifest's values and order.
//! Every doubt answers "no": that costs one write, whereas a false "yes" is a false success.

use serde_json::Value;

use super::normalize::split_repeated_ports;
use super::storage::FieldPosition;
use super::{ApplyConfig, FieldSet, Live, PathElement};
use crate::json::Json;

/// Whether the apply, forced or not, is certain to change neither a value nor an owner.
pub(crate) fn is_no_op(config: ApplyConfig<'_>, live: &Live, force: bool) -> bool {
    let ours = live.applied_by(config.manager);
    if ours.is_some_and(|entry| config.body["apiVersion"] != *entry.api_version) {
        return false;
    }
    let (owners, root) = (Owners::of(live, config.manager, force), FieldPosition::root(config));
    let Some((body, wanted_repeats)) = split_repeated_ports(&config.id.kind, config.body) else {
        return object_holds(config.body, [&live.body; 2], &owners, root);
    };
    split_repeated_ports(&config.id.kind, &live.body)
        .is_some_and(|(stored, repeats)| repeats == wanted_repeats && object_holds(&body, [&stored; 2], &owners, root))
}

/// Whether we own exactly the manifest's fields, and the metadata has its values. No other value is looked at.
pub(crate) fn owns_all(config: ApplyConfig<'_>, live: &Live) -> bool {
    let owners = Owners::of(live, config.manager, false);
    live.applied_by(config.manager).is_some_and(|entry| config.body["apiVersion"] == *entry.api_version)
        && split_repeated_ports(&config.id.kind, config.body).is_none()
        && object_holds(config.body, [config.body, &live.body], &owners, FieldPosition::root(config))
}

/// The identity is never recorded as owned, and `metadata` only when something else is in it.
fn object_holds(body: &Value, [content, live]: [&Value; 2], owners: &Owners<'_>, root: FieldPosition<'_>) -> bool {
    let of_metadata = owners.below(|set| set.field("metadata"));
    let fields = owners.count() - usize::from(of_metadata.ours.is_some());
    let (metadata, place) = (&body["metadata"], root.member("metadata"));
    members_hold(body, content, owners, root, fields, &["apiVersion", "kind", "metadata"])
        && members_hold(metadata, &live["metadata"], &of_metadata, place, of_metadata.count(), &["name", "namespace"])
}

/// The field sets of all managers at one place.
struct Owners<'a> {
    ours: Option<&'a FieldSet>,
    others: Vec<&'a FieldSet>,
    force: bool,
}

impl<'a> Owners<'a> {
    fn of(live: &'a Live, manager: &str, force: bool) -> Self {
        let others = live.managers.iter().filter(|entry| !entry.is_applied_by(manager)).map(|entry| &entry.fields);
        Self { ours: live.applied_by(manager).map(|entry| &entry.fields), others: others.collect(), force }
    }

    fn below(&self, step: impl Fn(&'a FieldSet) -> Option<&'a FieldSet>) -> Self {
        Self {
            ours: self.ours.and_then(&step),
            others: self.others.iter().copied().filter_map(step).collect(),
            ..*self
        }
    }

    /// The server looks for changes before it drops empty values and adds defaults. So a forced apply takes a shared
    /// value from its other owners unless it is stored to the letter. An unforced one would only be refused.
    fn are_at_stake(&self) -> bool {
        self.force && !self.others.is_empty()
    }

    fn keep(&self, wanted: &Value, live: &Value, place: FieldPosition<'_>) -> bool {
        if self.are_at_stake() { wanted == live } else { place.stores_as(wanted, live) }
    }

    /// The fields or items of ours right below this place.
    fn our_children(&self) -> &'a [(PathElement, FieldSet)] {
        self.ours.map_or(&[], FieldSet::children)
    }

    fn count(&self) -> usize {
        self.our_children().len()
    }

    /// If others own parts of a value, the value is merged field by field, and not replaced as a whole.
    fn others_own_parts(&self) -> bool {
        self.others.iter().any(|set| !set.is_leaf())
    }
}

fn holds(wanted: &Value, live: Option<&Value>, owners: &Owners<'_>, place: FieldPosition<'_>) -> bool {
    match (wanted, live) {
        _ if owners.ours.is_none() => place.is_empty_keyed_list(wanted, live),
        (Value::Object(_), Some(live)) if owners.count() > 0 => {
            members_hold(wanted, live, owners, place, owners.count(), &[])
        }
        (Value::Array(items), Some(live)) if owners.count() > 0 => items_hold(items, live.items(), owners, place),
        _ if owners.count() > 0 => false,
        (_, None) if owners.are_at_stake() => false,
        (Value::Object(members), _) if members.is_empty() && owners.others_own_parts() => true,
        _ if owners.others_own_parts() => false,
        // We own a map as a whole either because it is atomic, or because an earlier manifest had it empty.
        (Value::Object(members), _) if !members.is_empty() && !place.is_atomic_map() => false,
        (_, Some(live)) => owners.keep(wanted, live, place),
        (Value::Object(members), None) => members.is_empty() && place.is_built_in(),
        (_, None) => place.omits(wanted),
    }
}

fn members_hold(
    wanted: &Value,
    live: &Value,
    owners: &Owners<'_>,
    place: FieldPosition<'_>,
    owned: usize,
    ignored: &[&str],
) -> bool {
    let mut matched = 0;
    let all_hold = wanted.entries().filter(|(name, _)| !ignored.contains(&name.as_str())).all(|(name, member)| {
        let owners = owners.below(|set| set.field(name));
        matched += usize::from(owners.ours.is_some());
        holds(member, live.get(name), &owners, place.member(name))
    });
    all_hold && matched == owned
}

/// A list that is merged by key or by value. Other managers' items may stand between ours.
fn items_hold(wanted: &[Value], live: &[Value], owners: &Owners<'_>, place: FieldPosition<'_>) -> bool {
    if wanted.len() != owners.count() {
        return false;
    }
    let mut unmatched: Vec<_> = owners.our_children().iter().collect();
    let mut earliest = 0;
    for item in wanted {
        let Some(found) = only_position(&unmatched, |(key, owned)| is_key_of(key, owned, item)) else { return false };
        let (key, _) = unmatched.swap_remove(found);
        let is_stored = |stored: &Value| match key {
            PathElement::Key(parts) => parts.entries().all(|(name, part)| stored[name] == *part),
            _ => key.selects(stored),
        };
        let Some(position) = only_position(live, is_stored) else { return false };
        let owners = owners.below(|set| set.child(key));
        let item_holds = match owners.count() {
            0 => owners.keep(item, &live[position], place.item()),
            owned => members_hold(item, &live[position], &owners, place.item(), owned, &[]),
        };
        if position < earliest || !item_holds {
            return false;
        }
        earliest = position + 1;
    }
    true
}

/// A part of the key may be a default, such as a port's protocol. We then do not own that part.
fn is_key_of(key: &PathElement, owned: &FieldSet, item: &Value) -> bool {
    let PathElement::Key(parts) = key else { return key.selects(item) };
    parts.entries().all(|(name, part)| match item.get(name) {
        Some(own) => own == part,
        None => owned.field(name).is_none() && owned.is_member() && !owned.is_leaf(),
    })
}

/// None unless exactly one item matches.
fn only_position<T>(items: &[T], matches: impl Fn(&T) -> bool) -> Option<usize> {
    let first = items.iter().position(&matches)?;
    (!items[first + 1..].iter().any(matches)).then_some(first)
}
