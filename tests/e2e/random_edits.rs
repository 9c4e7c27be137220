//! Random valid edits, applied by bootapply and by client-side `kubectl apply` side by side.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use testbed::Seen;

use crate::support::*;

const ROUNDS: usize = 5;
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// What the server allocates differs from one object to the next.
const ALLOCATED: [&str; 6] = ["clusterIP", "nodePort", "NodePort", "- 127.", "template.generation", "ipFamil"];

/// One kind: a base manifest, and for each choice the alternatives that may be merged into that.
struct Kind {
    base: Value,
    /// The path of its objects, with `$NS`.
    collection: String,
    choices: Vec<Vec<Value>>,
}

impl Kind {
    fn manifest(&self, name: &str, picks: &[usize]) -> Value {
        let mut manifest = self.base.clone();
        for (alternatives, &pick) in self.choices.iter().zip(picks) {
            // The pick past the last alternative leaves the choice out.
            alternatives.get(pick).into_iter().for_each(|alternative| merge(&mut manifest, alternative));
        }
        manifest["metadata"]["name"] = name.into();
        manifest
    }

    fn repick(&self, rng: &mut Rng, picks: &mut [usize]) {
        let choice = rng.usize(..picks.len());
        picks[choice] = rng.usize(..=self.choices[choice].len());
    }
}

/// Items of lists are merged by position.
fn merge(into: &mut Value, addition: &Value) {
    match (into, addition) {
        (Value::Object(members), Value::Object(more)) => {
            more.iter().for_each(|(name, member)| merge(members.entry(name).or_insert(Value::Null), member));
        }
        (Value::Array(items), Value::Array(more)) => {
            items.resize(items.len().max(more.len()), Value::Null);
            items.iter_mut().zip(more).for_each(|(item, addition)| merge(item, addition));
        }
        (into, _) => *into = addition.clone(),
    }
}

fn kinds(case: &Case) -> Vec<Kind> {
    case.write("choices.yaml", &std::fs::read_to_string(project("testdata/edit-choices.yaml")).unwrap());
    let file = case.run("render choices.yaml -o json").items().remove(0);
    let choices = |list: &Value| -> Vec<Vec<Value>> { serde_json::from_value(list.clone()).unwrap() };
    let kind = |entry: &Value| {
        let (mut base, mut all) =
            (entry["base"].clone(), [choices(&entry["choices"]), choices(&file["metadataChoices"])].concat());
        if let Some(path) = entry["pod"].as_str() {
            let nested = |value: Value| path.rsplit('.').fold(value, |value, name| json!({ name: value }));
            let in_container = |alternative| json!({ "containers": [alternative] });
            let of_container = choices(&file["containerChoices"])
                .into_iter()
                .map(|choice| choice.into_iter().map(in_container).collect());
            let of_pod = choices(&file["podChoices"]).into_iter().chain(of_container);
            all.extend(of_pod.map(|choice: Vec<Value>| choice.into_iter().map(nested).collect()));
            merge(&mut base, &nested(json!({ "containers": [{ "name": "app", "image": "app:1" }] })));
        }
        base["metadata"]["name"] = "a".into();
        let path = testbed::paths_of(case.api(), std::slice::from_ref(&base), "$NS").remove(0);
        Kind { base, collection: path.trim_end_matches("/a").to_owned(), choices: all }
    };
    file["kinds"].as_array().unwrap().iter().map(kind).collect()
}

/// An object as a diff shows it.
fn content(mut object: Value) -> Value {
    object.as_object_mut().unwrap().remove("status");
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata.retain(|key, _| ["name", "labels", "annotations"].contains(&key.as_str()));
    if let Some(copy) = metadata.get_mut("annotations").and_then(|annotations| annotations.get_mut(LAST_APPLIED)) {
        *copy = "***".into();
    }
    object
}

/// Each value with its path. An item with a name is found by that, and the order of such items is a value too.
fn flatten(value: &Value, path: String, found: &mut BTreeSet<(String, String)>) {
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(name, member)| flatten(member, format!("{path}.{name}"), found))
        }
        Value::Array(items) => {
            let keys: Vec<_> = items
                .iter()
                .enumerate()
                .map(|(index, item)| item["name"].as_str().map_or(index.to_string(), str::to_owned))
                .collect();
            found.insert((path.clone(), keys.join(",")));
            items.iter().zip(keys).for_each(|(item, key)| flatten(item, format!("{path}[{key}]"), found));
        }
        Value::Null => {}
        _ => drop(found.insert((path, value.to_string()))),
    }
}

fn values(object: &Value) -> BTreeSet<(String, String)> {
    let mut found = BTreeSet::new();
    flatten(&content(object.clone()), String::new(), &mut found);
    found.retain(|(path, _)| !ALLOCATED.iter().any(|word| path.contains(word)));
    found
}

/// How many more of each line there are afterwards.
fn net_lines<'a>(
    removed: impl Iterator<Item = &'a str>,
    added: impl Iterator<Item = &'a str>,
) -> BTreeMap<&'a str, i32> {
    let mut counts = BTreeMap::new();
    for (line, step) in removed.map(|line| (line, -1)).chain(added.map(|line| (line, 1))) {
        *counts.entry(line.trim_start_matches([' ', '-'])).or_default() +=
            step * i32::from(!ALLOCATED.iter().any(|word| line.contains(word)));
    }
    counts.retain(|_, count| *count != 0);
    counts
}

struct Subject<'a> {
    kind: &'a Kind,
    name: String,
    picks: Vec<usize>,
    /// What a creation of an earlier manifest had, and that manifest did not name.
    earlier_defaults: BTreeSet<(String, String)>,
}

impl Subject<'_> {
    fn manifest(&self) -> Value {
        self.kind.manifest(&self.name, &self.picks)
    }

    fn path(&self, case: &Case) -> String {
        format!("{}/{}", case.expand(&self.kind.collection), self.name)
    }

    /// None if the manifest is not valid.
    fn created(&self, empty: &Case) -> Option<Value> {
        let collection = format!("{}?dryRun=All", empty.expand(&self.kind.collection));
        let (status, created) = empty.api().send("POST", &collection, "application/json", &self.manifest());
        (status == 201).then_some(created)
    }

    fn edit(&mut self, rng: &mut Rng, count: usize, empty: &Case) {
        let before = self.picks.clone();
        loop {
            (0..count).for_each(|_| self.kind.repick(rng, &mut self.picks));
            if self.created(empty).is_some() {
                return;
            }
            self.picks.clone_from(&before);
        }
    }

    fn note_defaults(&mut self, empty: &Case) {
        self.earlier_defaults.extend(&values(&self.created(empty).unwrap()) - &values(&self.manifest()));
    }

    /// The object is as a creation would make it, but for defaults that it has kept.
    fn assert_like_new(&self, live: &Value, empty: &Case) {
        let (stored, fresh, named) = (values(live), values(&self.created(empty).unwrap()), values(&self.manifest()));
        let is_expected =
            |value: &(String, String)| value.0.ends_with("bootapply/made-by") || self.earlier_defaults.contains(value);
        let stale: Vec<_> = stored.difference(&fresh).filter(|&value| !is_expected(value)).collect();
        let is_kept_default = |path: &String| {
            stored.iter().any(|(other, _)| other == path) && named.iter().all(|(other, _)| other != path)
        };
        let lacking: Vec<_> = fresh.difference(&stored).filter(|(path, _)| !is_kept_default(path)).collect();
        assert!(
            stale.is_empty() && lacking.is_empty(),
            "{} has {stale:?} and lacks {lacking:?}:\n{}",
            self.name,
            self.manifest()
        );
    }
}

fn write_input<'a>(case: &Case, subjects: impl IntoIterator<Item = &'a Subject<'a>>) {
    let items: Vec<_> = subjects.into_iter().map(Subject::manifest).collect();
    case.write("in.json", &json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string());
}

fn as_yaml(case: &Case, objects: &[Value]) -> Vec<String> {
    case.write("live.json", &json!(objects.iter().cloned().map(content).collect::<Vec<_>>()).to_string());
    case.run("render live.json").exits(0).stdout.split("---\n").skip(1).map(str::to_owned).collect()
}

#[test]
fn whatever_kubectl_can_apply_arrives_as_foretold_and_is_then_left_alone() {
    for mut rng in seeds() {
        let (ours, kubectls, empty) = (Case::shared(), Case::shared(), Case::shared());
        let kinds = kinds(&ours);
        let mut subjects = Vec::new();
        for (index, kind) in kinds.iter().flat_map(|kind| [kind, kind]).enumerate() {
            let picks = kind.choices.iter().map(Vec::len).collect();
            let mut subject =
                Subject { kind, name: format!("edited-{index}"), picks, earlier_defaults: BTreeSet::new() };
            subject.edit(&mut rng, kind.choices.len(), &empty);
            subject.note_defaults(&empty);
            subjects.push(subject);
        }
        write_input(&kubectls, &subjects);
        kubectls.kubectl("apply --validate=false -f in.json").exits(0);
        write_input(&ours, subjects.iter().step_by(2));
        ours.kubectl("apply --validate=false -f in.json").exits(0);
        write_input(&ours, subjects.iter().skip(1).step_by(2));
        ours.run("apply in.json").exits(0);

        let mut configured = 0;
        for _ in 0..ROUNDS {
            let earlier: Vec<_> = subjects.iter().map(|subject| subject.picks.clone()).collect();
            subjects.iter_mut().for_each(|subject| subject.edit(&mut rng, 1 + subject.picks.len() / 4, &empty));
            write_input(&kubectls, &subjects);
            let by_kubectl = kubectls.kubectl("apply --validate=false -f in.json").stdout;
            for (subject, earlier) in subjects.iter_mut().zip(earlier) {
                if !by_kubectl.contains(&format!("/{} ", subject.name)) {
                    subject.picks = earlier;
                }
            }
            configured += apply_and_check(&ours, &empty, &subjects);
            subjects.iter_mut().for_each(|subject| subject.note_defaults(&empty));
        }
        assert!(configured > ROUNDS * subjects.len() / 3, "{configured} changes prove little");
    }
}

/// Returns how many objects changed.
fn apply_and_check(case: &Case, empty: &Case, subjects: &[Subject<'_>]) -> usize {
    let read = || subjects.iter().map(|subject| case.api().get(&subject.path(case))).collect::<Vec<_>>();
    write_input(case, subjects);
    let before = read();
    let foretold = case.run("diff in.json -o json").events();
    let applied = case.run("apply in.json -o json").exits(0).events();
    let after = read();
    let [old_texts, new_texts] = [&before, &after].map(|objects| as_yaml(case, objects));
    for (index, subject) in subjects.iter().enumerate() {
        subject.assert_like_new(&after[index], empty);
        let is_its_result = |event: &&Value| event["event"] == "object" && event["object"]["name"] == *subject.name;
        let [foretold, applied] = [&foretold, &applied].map(|events| events.iter().find(is_its_result).unwrap());
        assert_eq!(foretold["outcome"], applied["outcome"], "{foretold}");
        // A Secret's values are masked in a diff.
        if after[index]["kind"] != "Secret" {
            let lines = |sign| {
                foretold["diff"]
                    .as_str()
                    .unwrap_or_default()
                    .lines()
                    .skip(2)
                    .filter_map(move |line| line.strip_prefix(sign))
            };
            assert_eq!(
                net_lines(lines('-'), lines('+')),
                net_lines(old_texts[index].lines(), new_texts[index].lines()),
                "{foretold}"
            );
        }
    }
    let relay = case.relay(|_| Action::Pass);
    case.run("apply in.json").exits(0);
    let writes: Vec<_> = relay.seen().into_iter().filter(Seen::is_write).collect();
    let written: Vec<_> = subjects
        .iter()
        .filter(|subject| writes.iter().any(|seen| seen.path.contains(&format!("/{}?", subject.name))))
        .collect();
    assert!(writes.is_empty(), "{writes:?}\n{}", written.iter().map(|subject| subject.manifest()).collect::<Value>());
    case.edit_kubeconfig(|_| ());
    applied.iter().filter(|event| event["outcome"] == "configured").count()
}
