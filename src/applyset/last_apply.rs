//! What a set's parent records of its last apply: how that ended, and which members it left.
//!
//! An object's annotations hold 256 KiB in all, so a member is recorded as five characters of a hash of its name. That
//! shows that a member of some kind is gone, and not which. Every later release must read this format.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use base64::prelude::*;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::id::{GroupKind, ObjectId};
use crate::report::{Outcome, Report, SetOutcome};
use crate::ssa::Live;

const OUTCOME: &str = "bootapply/outcome";
const UNFINISHED_STAGES: &str = "bootapply/unfinished-stages";
const MEMBERS: &str = "bootapply/members";
const HASH_LENGTH: usize = 5;
/// These take 200 kB. Further members are not recorded.
const MOST_MEMBERS: usize = 40_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LastApply {
    pub outcome: SetOutcome,
    /// The stages that have failed or not ended. A run that leaves them out does not make the set whole.
    pub unfinished_stages: BTreeSet<String>,
    members: BTreeMap<GroupKind, BTreeSet<String>>,
}

fn hash(id: &ObjectId) -> String {
    let name = format!("{}/{}", id.namespace.as_deref().unwrap_or_default(), id.name);
    BASE64_URL_SAFE.encode(digest(&SHA256, name.as_bytes()))[..HASH_LENGTH].to_owned()
}

impl LastApply {
    pub(super) fn of(parent: &Live) -> Self {
        let list = |key| parent.annotation(key).unwrap_or_default().split(',').filter(|item| !item.is_empty());
        let of_kind = |(kind, hashes): (&str, &str)| {
            let hashes = hashes.as_bytes().chunks(HASH_LENGTH).map(|hash| String::from_utf8_lossy(hash).into_owned());
            (GroupKind::parse(kind), hashes.collect())
        };
        let mut outcomes = [SetOutcome::Applied, SetOutcome::Failed, SetOutcome::Unfinished].into_iter();
        Self {
            outcome: outcomes.find(|known| parent.annotation(OUTCOME) == Some(&known.to_string())).unwrap_or_default(),
            unfinished_stages: list(UNFINISHED_STAGES).map(str::to_owned).collect(),
            members: list(MEMBERS).filter_map(|item| item.split_once('=')).map(of_kind).collect(),
        }
    }

    /// The annotations of a merge patch that turns `before` into this. The list of members is sent only if it differs.
    pub(super) fn annotations(&self, before: &Self) -> Value {
        let joined = |items: Vec<String>| (!items.is_empty()).then(|| items.join(","));
        let outcome = (self.outcome != SetOutcome::Unknown).then(|| self.outcome.to_string());
        let stages = joined(self.unfinished_stages.iter().cloned().collect());
        let mut annotations = json!({ OUTCOME: outcome, UNFINISHED_STAGES: stages });
        if self.members != before.members {
            let (mut lists, mut room) = (Vec::new(), MOST_MEMBERS);
            for (kind, hashes) in self.members.iter().filter(|(_, hashes)| !hashes.is_empty()) {
                lists.push(format!("{kind}={}", hashes.iter().take(room).map(String::as_str).collect::<String>()));
                room = room.saturating_sub(hashes.len());
            }
            annotations[MEMBERS] = joined(lists).into();
        }
        annotations
    }

    pub(crate) fn count(&self) -> usize {
        self.members.values().map(BTreeSet::len).sum()
    }

    pub(crate) fn has(&self, id: &ObjectId) -> bool {
        self.members.get(&id.kind).is_some_and(|hashes| hashes.contains(&hash(id)))
    }

    pub(crate) fn add(&mut self, id: &ObjectId) {
        self.members.entry(id.kind.clone()).or_default().insert(hash(id));
    }

    pub(crate) fn without_members(self) -> Self {
        Self { members: BTreeMap::new(), ..self }
    }

    pub(crate) fn without_what_left(mut self, report: &Report) -> Self {
        for result in &report.results {
            let has_left =
                matches!(result.outcome, Outcome::Pruned | Outcome::Deleted | Outcome::Absent | Outcome::Released);
            if has_left && let Some(hashes) = self.members.get_mut(&result.object.kind) {
                hashes.remove(&hash(&result.object));
            }
        }
        self
    }

    /// How many recorded members of each kind are not among `live`.
    pub(crate) fn missing(&self, live: &[ObjectId]) -> Vec<(&GroupKind, usize)> {
        let live: HashSet<_> = live.iter().map(|id| (&id.kind, hash(id))).collect();
        let count =
            |kind, hashes: &BTreeSet<String>| hashes.iter().filter(|&own| !live.contains(&(kind, own.clone()))).count();
        self.members.iter().map(|(kind, hashes)| (kind, count(kind, hashes))).filter(|&(_, gone)| gone > 0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::{CONFIG_MAP, SECRET};

    /// As it is read back, and its size.
    fn stored(last: &LastApply) -> (LastApply, usize) {
        let mut annotations = last.annotations(&LastApply::default());
        annotations.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let size = annotations.to_string().len();
        (LastApply::of(&Live::parse(json!({ "metadata": { "annotations": annotations } })).unwrap()), size)
    }

    #[test]
    fn a_set_of_any_size_fits_and_one_of_20_000_misses_a_single_member() {
        let id = |index: usize| ObjectId::new([CONFIG_MAP, SECRET][index % 2], Some("shop"), &format!("{index:0>253}"));
        let ids: Vec<_> = (0..60_000).map(id).collect();
        let mut last = LastApply { outcome: SetOutcome::Failed, ..LastApply::default() };
        ids[..20_000].iter().for_each(|id| last.add(id));
        let (read, _) = stored(&last);
        assert!(read == last && read.missing(&ids).is_empty());
        assert_eq!(read.missing(&ids[1..20_000]), [(&ids[0].kind, 1)]);
        ids.iter().for_each(|id| last.add(id));
        assert!(stored(&last).1 < 210_000);
    }
}
