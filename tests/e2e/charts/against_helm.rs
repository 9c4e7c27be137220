//! Helm and bootapply take turns at random on one release, while Helm alone takes the same turns in another namespace.
//!
//! After each turn both must have the same exit code, objects, order of hooks and history, and no password may have two
//! values. [`allowed`] has every difference that may be, and the table in docs/charts.md is that list.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicUsize;

use base64::prelude::*;
use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;

use super::*;

const EVENTS: [&str; 8] = [
    "pre-install",
    "post-install",
    "pre-upgrade",
    "post-upgrade",
    "pre-delete",
    "post-delete",
    "pre-rollback",
    "post-rollback",
];
/// Under each of these Helm can run a hook again.
const POLICIES: [&str; 5] = [
    "",
    "before-hook-creation",
    "before-hook-creation,hook-succeeded",
    "before-hook-creation,hook-failed",
    "hook-succeeded,hook-failed",
];
const APIS: [&str; 6] =
    ["batch/v1", "batch/v1beta1", "apps/v1/Deployment", "apps/v1/Scale", "apps/v1/Absent", "absent.test/v1"];
/// The hooks that may fail.
const PRE: &str = "hook-m-pre";
const POST: &str = "hook-m-post";
/// It has the drawn password, runs first and stays.
const MIGRATION: &str = "hook-migration";

/// Each value of `tag` has an object `at-TAG`, and such a key in `plain`. `life` counts the installs, so that a stamp
/// names one revision for good.
fn generate(random: &mut Rng) -> Vec<String> {
    let mut templates = Vec::new();
    for (index, event) in EVENTS.into_iter().enumerate() {
        let name = format!("hook-{}-{index}", random.lowercase());
        let events: Vec<_> = EVENTS.into_iter().filter(|&other| other == event || random.u8(..8) == 0).collect();
        let object = if random.bool() { job(&name, "") } else { tagged(&name) };
        templates.push(weighted_hook(object, &events.join(","), random.choice(POLICIES).unwrap(), random.i32(-1..=1)));
    }
    let policy = if random.bool() { "hook-succeeded" } else { random.choice(POLICIES).unwrap() };
    templates.push(hook(job(PRE, ""), "pre-install,pre-upgrade", policy));
    templates.push(hook(job(POST, ""), "post-install,post-upgrade", random.choice(POLICIES).unwrap()));

    let env = |names: &[&str]| {
        let items: Vec<_> = names.iter().map(|name| format!("{{name: {name}, value: '{{{{ ${name} }}}}'}}")).collect();
        format!("env: [{}]", items.join(", "))
    };
    let migration = workload("Job", MIGRATION, "", "restartPolicy: Never", &env(&["stamp", "drawn"]));
    let facts = "stamp: '{{ $stamp }}', at-{{ .Values.tag }}: here, upgrade: '{{ .Release.IsUpgrade }}', \
        version: '{{ .Capabilities.KubeVersion }}'";
    let name = random.choice(["given", "absent"]).unwrap();
    let copy = format!(r#"v: '{{{{ dig "data" "v" "none" (lookup "v1" "ConfigMap" .Release.Namespace "{name}") }}}}'"#);
    templates.extend([
        weighted_hook(migration, "pre-install,pre-upgrade", "", -2),
        secret("drawn", "stamp: '{{ $stamp }}', drawn: '{{ $drawn }}'"),
        secret("kept", "stamp: '{{ $stamp }}', kept: '{{ $kept }}'"),
        workload("Deployment", "web", "", "", &env(&["stamp", "drawn", "kept"])),
        config_map("plain", facts),
        config_map("copy", &copy),
        tagged("at-{{ .Values.tag }}"),
    ]);
    for (index, api) in random.choose_multiple(APIS, 3).into_iter().enumerate() {
        let object = config_map(&format!("api-{index}"), &format!("api: {api}"));
        templates.push(format!("{{{{ if .Capabilities.APIVersions.Has \"{api}\" }}}}\n{object}{{{{ end }}}}\n"));
    }
    random.shuffle(&mut templates);
    let variables = r#"{{ $stamp := printf "%v/%d" .Values.life .Release.Revision }}{{ $drawn := randAlphaNum 16 }}
{{ $kept := dig "data" "kept" (randAlphaNum 16 | b64enc) (lookup "v1" "Secret" .Release.Namespace "kept") | b64dec }}
"#;
    templates.insert(0, variables.to_owned());
    templates
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Turn {
    /// `helm upgrade --install`, and the hook that fails, if any.
    HelmUpgrades(&'static str),
    HelmRollsBack,
    HelmUninstalls,
    WeApply(&'static str),
    WeApplyWithoutPruning,
    WeApplyAgain,
    /// A run is killed, and another follows it.
    WeApplyAfterKill,
    WeDelete,
    WeDeleteAfterKill,
}

use Turn::*;

/// Every game has all of these, in an order of its own.
const TURNS: [Turn; 16] = [
    HelmUpgrades(""),
    HelmUpgrades(""),
    HelmUpgrades(PRE),
    HelmUpgrades(POST),
    HelmRollsBack,
    HelmUninstalls,
    WeApply(""),
    WeApply(PRE),
    WeApply(POST),
    WeApplyWithoutPruning,
    WeApplyAgain,
    WeApplyAfterKill,
    WeApplyAfterKill,
    WeApplyAfterKill,
    WeDelete,
    WeDeleteAfterKill,
];

/// The differences from Helm. Most are steps that the test takes in Helm's namespace, after which the two are equal.
mod allowed {
    use super::*;

    /// We add labels and annotations, a set's parent and a lock.
    pub fn is_our_mark(name: &str) -> bool {
        name.starts_with("bootapply/") || ["applyset.kubernetes.io/part-of", "set", LOCK].contains(&name)
    }

    /// Unchanged input makes no revision and runs no hook.
    pub fn is_nothing_to_do(last: Option<&Value>, tag: u32) -> bool {
        // The revision that a rollback copies has another number, which this chart prints.
        last.is_some_and(|last| is_deployed(last, tag) && !description(last).starts_with("Rollback"))
    }

    /// We do a failed or pending revision again under its number, and so an install as an install.
    pub fn redo_in_place(alone: &Site, last: Option<&Value>) {
        if let Some(last) = last.filter(|last| last["info"]["status"] == "failed") {
            alone.delete(&format!("secrets/{REVISION}{}", last["version"]));
        }
    }

    /// Helm draws new values for each revision. We do so only to upgrade a deployed revision that we applied last, or to
    /// install where nothing holds the old ones.
    pub fn keeps_drawn_values(before: &State, is_ours: bool) -> bool {
        match before.history.last() {
            Some(last) => !is_ours || last["info"]["status"] != "deployed",
            None => before.objects.contains_key(MIGRATION),
        }
    }

    /// The description of a failed revision does not give the cause.
    pub fn without_cause(description: &str) -> &str {
        if description.contains("failed") { "failed" } else { description }
    }

    /// Helm cannot run a hook whose object has stayed, unless it has `before-hook-creation`. We replace the object.
    pub fn remove_hook_in_the_way(site: &Site) {
        let policy = |job: Value| job["metadata"]["annotations"]["helm.sh/hook-delete-policy"].clone();
        if site.find(&format!("jobs/{PRE}")).is_some_and(|job| policy(job) == "hook-succeeded") {
            remove(site, &format!("jobs/{PRE}"));
        }
    }

    /// Dropped objects go only with `--prune`, and only once the `post-upgrade` hooks have succeeded.
    pub fn keep_dropped_objects(alone: &Site, before: &State) {
        for (name, object) in before.objects.iter().filter(|(name, _)| name.starts_with("at-")) {
            if !alone.has(&format!("configmaps/{name}")) {
                let mut object = object.clone();
                object["metadata"]["resourceVersion"].take();
                alone.create("configmaps", object);
            }
        }
    }

    /// Helm forgets the objects and fields that only a failed revision had. We remove those too.
    pub fn remove_leftovers(alone: &Site, objects: &BTreeSet<String>, tag: u32) {
        let own = format!("at-{tag}");
        objects.iter().filter(|&name| *name != own).for_each(|name| remove(alone, &format!("configmaps/{name}")));
        if let Some(plain) = alone.find("configmaps/plain").filter(|plain| plain["data"][&own].is_string()) {
            for key in plain["data"].as_object().unwrap().keys().filter(|&key| key.starts_with("at-") && *key != own) {
                alone.merge("configmaps/plain", json!({ "data": { key: null } }));
            }
        }
    }

    /// Helm 4 patches on the client's side once we have written the release, as it does with a release of Helm 3's.
    pub fn apply_method(alone: &Site, have_we_written: bool) -> &'static str {
        let is_helm_4 = || alone.helm("version --short").exits(0).stdout.starts_with("v4");
        if have_we_written && is_helm_4() { "--server-side=false" } else { "" }
    }

    /// Helm's uninstall leaves the objects of install and upgrade hooks. We delete them with the chart.
    pub fn goes_with_the_chart(last: &Value, name: &str) -> bool {
        ["pre-install", "post-install", "pre-upgrade", "post-upgrade"]
            .iter()
            .any(|at| hooks_at(last, at).contains(&name))
    }

    /// A deletion that was cut short after its `pre-delete` hooks does not run them again.
    pub fn skip_pre_delete_hooks(order: &mut Vec<String>, last: &Value) {
        let creations: Vec<_> = (0..order.len()).filter(|&index| order[index].starts_with("create")).collect();
        order.drain(..creations[hooks_at(last, "pre-delete").len()]);
    }
}

const REVISION: &str = "sh.helm.release.v1.demo.v";
const LOCK: &str = "bootapply.lock.demo";

fn is_deployed(revision: &Value, tag: u32) -> bool {
    revision["info"]["status"] == "deployed" && revision["config"]["tag"] == tag
}

fn description(revision: &Value) -> &str {
    allowed::without_cause(revision["info"]["description"].as_str().unwrap())
}

fn hooks_at<'a>(revision: &'a Value, event: &str) -> Vec<&'a str> {
    let hooks = revision["hooks"].as_array().unwrap().iter();
    let due = hooks.filter(|hook| hook["events"].as_array().unwrap().contains(&event.into()));
    due.map(|hook| hook["name"].as_str().unwrap()).collect()
}

/// No garbage collector would end a deletion that orphans a Job's pods.
fn remove(site: &Site, short: &str) {
    if site.has(short) {
        site.delete(&format!("{short}?propagationPolicy=Background"));
    }
}

fn decoded(text: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap()
}

/// An object's data, or its container's environment.
fn fields(object: &Value) -> BTreeMap<String, String> {
    let text = |value: &Value| match object["type"].is_string() {
        true => String::from_utf8(decoded(value)).unwrap(),
        false => value.as_str().unwrap().to_owned(),
    };
    let data = object["data"].as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value)));
    let env = object["spec"]["template"]["spec"]["containers"][0]["env"].as_array().into_iter().flatten();
    data.chain(env.map(|item| (text(&item["name"]), text(&item["value"])))).collect()
}

/// What a namespace holds.
struct State {
    objects: BTreeMap<String, Value>,
    /// Helm's JSON of each revision, oldest first.
    history: Vec<Value>,
    time: Timestamp,
}

impl State {
    fn of(site: &Site) -> Self {
        let (mut objects, mut history) = (BTreeMap::new(), Vec::<Value>::new());
        let plurals = ["configmaps", "secrets", "jobs", "deployments"];
        for object in plurals.into_iter().flat_map(|plural| site.api().list(&site.path(plural))) {
            let name = object["metadata"]["name"].as_str().unwrap().to_owned();
            if name.starts_with(REVISION) {
                let gzip = BASE64_STANDARD.decode(decoded(&object["data"]["release"])).unwrap();
                let revision: Value = serde_json::from_reader(flate2::read::GzDecoder::new(&gzip[..])).unwrap();
                assert_eq!(object["metadata"]["labels"]["status"], revision["info"]["status"]);
                history.push(revision);
            } else if !allowed::is_our_mark(&name) {
                objects.insert(name, object);
            }
        }
        history.sort_by_key(|revision| revision["version"].as_u64());
        Self { objects, history, time: Timestamp::now() }
    }

    /// A line for each object and each revision, without what is random or names the namespace.
    fn lines(&self, site: &Site) -> BTreeSet<String> {
        let objects = self.objects.iter().map(|(name, object)| {
            let (mut fields, metadata) = (fields(object), &object["metadata"]);
            fields
                .iter_mut()
                .filter(|(key, _)| ["drawn", "kept"].contains(&key.as_str()))
                .for_each(|own| own.1.clear());
            let marks = ["labels", "annotations"].into_iter().filter_map(|key| metadata[key].as_object()).flatten();
            // The server gives a Job that has no labels those of its pods.
            let is_default = |key: &str| key == "app" || key.ends_with("controller-uid") || key.ends_with("job-name");
            let marks: BTreeMap<_, _> =
                marks.filter(|(key, _)| !allowed::is_our_mark(key) && !is_default(key)).collect();
            format!("{name}: {fields:?} {}", json!(marks)).replace(&site.ns, "NS")
        });
        let history = self.history.iter().map(|own| {
            let (info, chart) = (&own["info"], &own["chart"]["metadata"]);
            format!("revision {}: {} {} {} {chart}", own["version"], info["status"], description(own), own["config"])
        });
        objects.chain(history).collect()
    }

    fn drawn(&self) -> impl Iterator<Item = String> {
        self.objects.values().filter_map(|object| fields(object).remove("drawn"))
    }

    fn plain(&self) -> Option<&Value> {
        self.objects.get("plain").map(|plain| &plain["data"])
    }
}

/// The creations and deletions of hooks from the audit log, with the write of `plain` between them.
fn hook_order(site: &Site, since: Timestamp) -> Vec<String> {
    let mut order: Vec<String> = Vec::new();
    for write in site.writes() {
        let name = write["objectRef"]["name"].as_str().unwrap_or_default();
        let time: Timestamp = write["requestReceivedTimestamp"].as_str().unwrap().parse().unwrap();
        match (write["verb"].as_str().unwrap(), write["responseStatus"]["code"].as_u64().unwrap()) {
            _ if time < since || write["requestURI"].as_str().unwrap().contains("dryRun") => {}
            (_, 200 | 201) if name == "plain" => order.push("write plain".to_owned()),
            _ if !name.starts_with("hook-") => {}
            (_, 201) => {
                // Whether there was an object to replace has been compared already, unless a killed run left it.
                order.pop_if(|last| *last == format!("delete {name}"));
                order.push(format!("create {name}"));
            }
            ("delete", 200) => order.push(format!("delete {name}")),
            _ => {}
        }
    }
    order.dedup_by(|a, b| a == b && a == "write plain");
    // Deletions that follow each other have no order that a chart could rely on.
    order.chunk_by_mut(|a, b| a.starts_with("delete") && b.starts_with("delete")).for_each(<[String]>::sort);
    order
}

struct Side {
    stand_in: StandIn,
    site: Site,
    /// Every value that the drawn password has had at the end of a turn.
    drawn: BTreeSet<String>,
}

impl Side {
    fn new(templates: &[String]) -> Self {
        let site = Site::new(templates);
        site.create("configmaps", json!({ "metadata": { "name": "given" }, "data": { "v": "found" } }));
        Self { stand_in: site.stand_in(), site, drawn: BTreeSet::new() }
    }

    fn has_drawn(&mut self, state: &State) -> bool {
        let known = self.drawn.len();
        self.drawn.extend(state.drawn());
        self.drawn.len() > known
    }
}

struct Game {
    random: Rng,
    mixed: Side,
    alone: Side,
    tag: u32,
    life: u32,
    /// Whether the last turn was ours, and whether any was since the install.
    is_ours: bool,
    have_we_written: bool,
    /// The objects of the revisions that we have followed since Helm's last turn.
    followed: BTreeSet<String>,
    /// The drawn password of each revision, and the kept one of each install.
    passwords: BTreeMap<String, String>,
}

impl Game {
    fn new(mut random: Rng) -> Self {
        let templates = generate(&mut random);
        println!("{}", templates.concat());
        let (mixed, alone) = (Side::new(&templates), Side::new(&templates));
        let (is_ours, have_we_written, followed, passwords) = Default::default();
        Self { random, mixed, alone, tag: 0, life: 1, is_ours, have_we_written, followed, passwords }
    }

    fn change_values(&mut self) {
        self.tag += 1;
        for side in [&self.mixed, &self.alone] {
            side.site.write("p/values.yaml", &format!("tag: {}\nlife: {}\n", self.tag, self.life));
        }
    }

    fn rollback_targets(history: &[Value]) -> Vec<&Value> {
        let earlier = history.iter().rev().skip(1);
        earlier.filter(|own| description(own) != "failed").map(|own| &own["version"]).collect()
    }

    fn can_take(&self, turn: Turn) -> bool {
        let history = State::of(&self.alone.site).history;
        match turn {
            HelmRollsBack => Self::rollback_targets(&history).len() > 1,
            HelmUninstalls => history.len() > 1,
            WeApplyAgain => allowed::is_nothing_to_do(history.last(), self.tag),
            // A release that Helm wrote last is not ours to delete.
            WeDelete | WeDeleteAfterKill => self.is_ours && !history.is_empty(),
            _ => true,
        }
    }

    /// Reads the shared namespace, in which each password must have the one value that it ever had.
    fn look(&mut self) -> State {
        let state = State::of(&self.mixed.site);
        for (name, fields) in state.objects.iter().map(|(name, object)| (name, fields(object))) {
            for (key, value) in fields.iter().filter(|(key, _)| ["drawn", "kept"].contains(&key.as_str())) {
                let stamp = &fields["stamp"];
                let password =
                    format!("{key} {}", if key == "kept" { stamp.split('/').next().unwrap() } else { stamp });
                let first = self.passwords.entry(password.clone()).or_insert_with(|| value.clone());
                assert_eq!(value, first, "{name} has a second value of the password {password}");
            }
        }
        state
    }

    /// Kills a run at one of its writes, which may have landed. A kill at a read leaves the same as one at the next write.
    fn kill(&mut self, words: &str) -> State {
        let (site, fatal, lands) = (&self.mixed.site, self.random.usize(2..32), self.random.bool());
        let writes = Arc::new(AtomicUsize::new(0));
        let count = writes.clone();
        let relay = site.relay(move |seen| match seen.is_write().then(|| count.fetch_add(1, Ordering::SeqCst)) {
            Some(index) if index == fatal && lands => Action::Stall,
            Some(index) if index >= fatal => Action::ResetBefore,
            _ => Action::Pass,
        });
        let mut running = Running::start(&mut site.command(words));
        eventually("the point of the kill", || {
            let landed = relay.seen().iter().filter(|seen| seen.is_write() && seen.status.is_some()).count();
            let is_reached = writes.load(Ordering::SeqCst) > fatal && landed == fatal + usize::from(lands);
            (is_reached || running.has_ended()).then_some(())
        });
        if running.has_ended() {
            running.finish().exits(0);
        } else {
            drop(running);
            let last = relay.seen().into_iter().filter(|seen| seen.is_write()).nth(fatal).unwrap();
            println!("  killed at write {fatal}, {} {}, landed: {lands}", last.method, last.path);
        }
        site.edit_kubeconfig(|_| ());
        // The next run would only wait for these leases to expire.
        for lease in ["configmaps/set", &format!("secrets/{LOCK}")].into_iter().filter(|lease| site.has(lease)) {
            site.merge(lease, json!({ "metadata": { "annotations": { "bootapply/holder": null } } }));
        }
        self.look()
    }

    fn helm_alone(&self, words: &str) -> Ran {
        let site = &self.alone.site;
        site.helm(&format!("{words} {}", allowed::apply_method(site, self.have_we_written && words != UNINSTALL)))
    }

    fn take(&mut self, turn: Turn) {
        let failing = if let HelmUpgrades(hook) | WeApply(hook) = turn { hook } else { "" };
        let is_our_apply = matches!(turn, WeApply(_) | WeApplyWithoutPruning | WeApplyAgain | WeApplyAfterKill);
        [&self.mixed, &self.alone].iter().for_each(|side| side.stand_in.fail(failing));
        allowed::remove_hook_in_the_way(&self.alone.site);
        if !is_our_apply {
            allowed::remove_hook_in_the_way(&self.mixed.site);
        }
        let (before, alone_before) = (self.look(), State::of(&self.alone.site));
        let is_retry =
            before.history.last().is_some_and(|last| last["info"]["status"] == "failed") && self.random.bool();
        if !is_retry && turn != WeApplyAgain && (is_our_apply || matches!(turn, HelmUpgrades(_))) {
            self.change_values();
        }
        println!("{turn:?} with tag {}", self.tag);
        let keeps_drawn_values = is_our_apply && allowed::keeps_drawn_values(&before, self.is_ours);
        let (start, [mut order, mut expected]) = match turn {
            HelmUpgrades(_) | HelmRollsBack | HelmUninstalls => self.helms_turn(turn, before),
            WeDelete | WeDeleteAfterKill => self.delete(turn, before),
            _ => self.apply(turn, before, &alone_before),
        };

        let (ours, helms) = (self.look(), State::of(&self.alone.site));
        let (lines, helms_lines) = (ours.lines(&self.mixed.site), helms.lines(&self.alone.site));
        assert!(
            lines == helms_lines,
            "only with us: {:#?}\nonly with Helm: {:#?}",
            &lines - &helms_lines,
            &helms_lines - &lines
        );
        // Either tool may skip a write that changes nothing.
        if start.plain() == ours.plain() {
            [&mut order, &mut expected].into_iter().for_each(|order| order.retain(|line| line != "write plain"));
        }
        assert_eq!(order, expected);
        let has_helm_drawn = self.alone.has_drawn(&helms);
        assert_eq!(self.mixed.has_drawn(&ours), has_helm_drawn && !keeps_drawn_values, "whether the password is new");
        if let (HelmUpgrades(_), _) | (_, true) = (turn, is_our_apply) {
            assert_eq!(is_deployed(ours.history.last().unwrap(), self.tag), failing.is_empty());
        }

        self.is_ours = is_our_apply;
        if !is_our_apply {
            self.followed.clear();
        }
        if ours.history.is_empty() {
            (self.life, self.have_we_written) = (self.life + 1, false);
        }
    }

    fn orders(&self, start: &State) -> [Vec<String>; 2] {
        [&self.mixed, &self.alone].map(|side| hook_order(&side.site, start.time))
    }

    /// This and the other turns return the state before the run that counts, and both orders of hooks.
    fn helms_turn(&mut self, turn: Turn, before: State) -> (State, [Vec<String>; 2]) {
        let words = match turn {
            HelmUpgrades(_) => UPGRADE.to_owned(),
            HelmUninstalls => UNINSTALL.to_owned(),
            _ => format!("rollback demo {}", self.random.choice(Self::rollback_targets(&before.history)).unwrap()),
        };
        println!("  helm {words}");
        self.mixed.site.helm(&words).exits(self.helm_alone(&words).code.unwrap());
        let orders = self.orders(&before);
        (before, orders)
    }

    fn apply(&mut self, turn: Turn, before: State, alone_before: &State) -> (State, [Vec<String>; 2]) {
        let words = format!("apply p {}", if turn == WeApplyWithoutPruning { "--applyset set" } else { PRUNE });
        let code = i32::from(matches!(turn, WeApply(PRE | POST)));
        let deployed = before.history.iter().rposition(|own| own["info"]["status"] == "deployed").unwrap_or(0);
        self.followed.extend(before.history[deployed..].iter().map(|own| format!("at-{}", own["config"]["tag"])));
        let members = before.objects.iter().filter(|(name, object)| {
            name.starts_with("at-") && object["metadata"]["labels"]["applyset.kubernetes.io/part-of"].is_string()
        });
        let mut leftovers = &self.followed | &members.map(|(name, _)| name.clone()).collect();

        let mut start = before;
        if turn == WeApplyAfterKill {
            let left = self.kill(&words);
            // Unless the killed run had finished, the next one does everything, and may have other values.
            if !left.history.last().is_some_and(|last| is_deployed(last, self.tag)) {
                start = left;
                if self.random.bool() {
                    self.change_values();
                    println!("  then with tag {}", self.tag);
                }
            }
        }
        self.mixed.site.run(&words).exits(code);
        self.have_we_written = true;

        let (alone, last) = (&self.alone.site, alone_before.history.last());
        if !allowed::is_nothing_to_do(last, self.tag) {
            allowed::redo_in_place(alone, last);
            self.helm_alone(UPGRADE).exits(code);
        }
        let orders = self.orders(&start);
        if code != 0 || turn == WeApplyWithoutPruning {
            allowed::keep_dropped_objects(alone, alone_before);
            leftovers.clear();
        }
        if turn != WeApply(PRE) {
            allowed::remove_leftovers(alone, &leftovers, self.tag);
        }
        (start, orders)
    }

    fn delete(&mut self, turn: Turn, before: State) -> (State, [Vec<String>; 2]) {
        let words = self.random.choice(["delete p --yes", "delete --applyset set --yes"]).unwrap();
        println!("  {words}");
        let (last, mut start) = (before.history.last().unwrap().clone(), before);
        let left = (turn == WeDeleteAfterKill).then(|| self.kill(words));
        if left.as_ref().is_none_or(|left| !left.history.is_empty()) {
            start = left.unwrap_or(start);
            self.mixed.site.run(words).exits(0);
        }
        self.helm_alone(UNINSTALL).exits(0);

        let [mut order, mut expected] = self.orders(&start);
        if start.history.last().unwrap()["info"]["status"] == "uninstalling" {
            allowed::skip_pre_delete_hooks(&mut expected, &last);
            order.retain(|line| line != "write plain");
        }
        let goes = |name: &str| allowed::goes_with_the_chart(&last, name);
        for order in [&mut order, &mut expected] {
            order.retain(|line| !line.strip_prefix("delete ").is_some_and(goes));
        }
        let (alone, ours) = (&self.alone.site, State::of(&self.mixed.site).objects);
        assert!(!ours.contains_key(MIGRATION) || words.contains("--applyset"));
        let gone: BTreeSet<_> = State::of(alone).objects.into_keys().filter(|name| !ours.contains_key(name)).collect();
        for name in gone.iter().filter(|name| goes(name) && !hooks_at(&last, "post-delete").contains(&name.as_str())) {
            ["jobs", "configmaps"].iter().for_each(|plural| remove(alone, &format!("{plural}/{name}")));
        }
        let is_leftover = |name: &String| name.starts_with("at-");
        allowed::remove_leftovers(alone, &gone.into_iter().filter(is_leftover).collect(), 0);
        (start, [order, expected])
    }
}

const UPGRADE: &str = "upgrade --install demo p/chart -f p/values.yaml";
const UNINSTALL: &str = "uninstall demo";

#[test]
fn turns_with_helm_give_the_objects_hooks_and_history_of_helm_alone() {
    for random in seeds() {
        let (mut game, mut turns) = (Game::new(random), TURNS.to_vec());
        game.random.shuffle(&mut turns);
        while !turns.is_empty() {
            let turn = match turns.iter().position(|&turn| game.can_take(turn)) {
                Some(index) => turns.remove(index),
                None => WeApply(""),
            };
            game.take(turn);
        }
    }
}
