//! Seeded pruning while other actors create, edit and take over objects.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

/// Each with the field that holds its values.
const KINDS: [(&str, &str, &str); 3] =
    [("v1", "ConfigMap", "data"), ("v1", "Secret", "data"), ("$NS.example.com/v1", "Widget", "spec")];
/// Valid as base64 too.
const VALUES: [&str; 3] = ["AAAA", "BBBB", "CCCC"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    kind: usize,
    index: u8,
}

impl Slot {
    fn random(rng: &mut Rng) -> Self {
        Self { kind: rng.usize(..KINDS.len()), index: rng.u8(..4) }
    }

    fn plural(self) -> String {
        format!("{}s", KINDS[self.kind].1.to_lowercase())
    }

    fn path(self) -> String {
        format!("{}/object-{}", self.plural(), self.index)
    }

    fn manifest(self, case: &Case, key: &str, value: &str) -> Value {
        let (version, kind, field) = KINDS[self.kind];
        let metadata = json!({ "name": format!("object-{}", self.index) });
        json!({ "apiVersion": case.expand(version), "kind": kind, "metadata": metadata, field: { key: value } })
    }
}

/// What must be true of an object that exists.
struct Expected {
    uid: Value,
    /// Another actor made it or took it over.
    is_foreign: bool,
    has_their_key: bool,
}

struct World {
    case: Case,
    input: BTreeMap<Slot, &'static str>,
    objects: BTreeMap<Slot, Expected>,
}

impl World {
    fn act(&mut self, rng: &mut Rng) {
        let (case, slot) = (&self.case, Slot::random(rng));
        let (path, theirs) = (slot.path(), slot.manifest(case, "theirs", VALUES[0]));
        let Some(expected) = self.objects.get_mut(&slot) else {
            let way = rng.u8(..5);
            let (mut marked, mut bare) = (theirs.clone(), theirs.clone());
            bare.as_object_mut().unwrap().remove(KINDS[slot.kind].2);
            match way {
                0 => drop(case.create(&slot.plural(), theirs)),
                1 => write_as(case, "installer", APPLY, &path, &theirs),
                2 => write_as(case, "installer", APPLY, &path, &bare),
                3 => {
                    marked["metadata"]["annotations"] = json!({ "config.k8s.io/owning-inventory": "shop" });
                    write_as(case, "kubectl", APPLY, &path, &marked);
                }
                _ => {
                    marked["metadata"]["labels"] = json!({ "addonmanager.kubernetes.io/mode": "Reconcile" });
                    case.write("addon.json", &marked.to_string());
                    case.kubectl("apply -f addon.json").exits(0);
                }
            }
            self.objects.insert(slot, Expected { uid: case.uid(&path), is_foreign: true, has_their_key: way != 2 });
            return;
        };
        let Some(ours) = self.input.get(&slot) else { return };
        let action = rng.u8(..8);
        match action {
            0 => write_as(case, "controller", APPLY, &path, &theirs),
            1 => write_as(case, "controller", MERGE, &path, &theirs),
            2 => write_as(case, "kubectl-patch", MERGE, &path, &theirs),
            3 => write_as(case, "flux", MERGE, &path, &theirs),
            4 => write_as(case, "argocd-application-controller", MERGE, &path, &theirs),
            5 => write_as(case, "ci", APPLY, &path, &slot.manifest(case, "ours", ours)),
            6 => write_as(case, "kustomize-controller", APPLY, &path, &slot.manifest(case, "ours", ours)),
            _ => write_as(
                case,
                "helm",
                MERGE,
                &path,
                &json!({ "metadata": { "annotations": { "meta.helm.sh/release-name": "web" } } }),
            ),
        }
        expected.has_their_key |= action < 5;
        expected.is_foreign |= action >= 5;
    }

    fn edit_input_and_prune(&mut self, rng: &mut Rng) {
        self.input.retain(|_, _| rng.u8(..3) > 0);
        for _ in 0..4 {
            let slot = Slot::random(rng);
            // A new value would conflict with the applier that shares the old value.
            let current = self.case.find(&slot.path()).filter(|_| self.objects[&slot].is_foreign);
            let shared =
                current.and_then(|live| VALUES.into_iter().find(|value| live[KINDS[slot.kind].2]["ours"] == *value));
            self.input.insert(slot, shared.unwrap_or(VALUES[rng.usize(..VALUES.len())]));
        }
        let documents =
            self.input.iter().map(|(slot, value)| format!("---\n{}\n", slot.manifest(&self.case, "ours", value)));
        self.case.apply(&documents.chain([stay()]).collect::<Vec<_>>(), PRUNE).exits(0);
    }

    fn check(&mut self) {
        for slot in self.input.keys() {
            let uid = self.case.uid(&slot.path());
            self.objects.entry(*slot).or_insert(Expected { uid, is_foreign: false, has_their_key: false });
        }
        self.objects.retain(|slot, expected| {
            let (path, live) = (slot.path(), self.case.find(&slot.path()));
            let must_stay = expected.is_foreign || self.input.contains_key(slot);
            assert_eq!(live.is_some(), must_stay, "{path}: {live:?}");
            let Some(live) = live else { return false };
            assert_eq!(live["metadata"]["uid"], expected.uid, "{path}");
            assert_eq!(live[KINDS[slot.kind].2]["theirs"].is_string(), expected.has_their_key, "{live}");
            assert_eq!(live["metadata"]["labels"][PART_OF].is_string(), self.input.contains_key(slot), "{live}");
            true
        });
    }
}

#[test]
fn what_other_actors_made_or_took_survives_random_pruning_and_what_is_ours_goes() {
    for mut rng in seeds() {
        let mut world = World { case: Case::shared(), input: BTreeMap::new(), objects: BTreeMap::new() };
        world.case.apply(&[crd(FREE_FORM)], "--wait").exits(0);
        for _ in 0..12 {
            world.act(&mut rng);
            world.act(&mut rng);
            world.edit_input_and_prune(&mut rng);
            world.check();
        }
    }
}
