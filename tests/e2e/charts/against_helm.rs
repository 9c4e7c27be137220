//! Generated charts go through an install, a failed upgrade, its retry and a deletion, with Helm and with bootapply.
//!
//! After each step the two namespaces must hold the same objects, and the audit log must show the same hooks in the
//! same order. The differences that docs/charts.md states are set aside where this file says so.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

const EVENTS: [&str; 6] = ["pre-install", "post-install", "pre-upgrade", "post-upgrade", "pre-delete", "post-delete"];
/// Under each of these Helm can run a hook again. Under the others it fails on the old object, which we replace.
const POLICIES: [&str; 5] = [
    "",
    "before-hook-creation",
    "before-hook-creation,hook-succeeded",
    "before-hook-creation,hook-failed",
    "hook-succeeded,hook-failed",
];
const APIS: [&str; 6] =
    ["batch/v1", "batch/v1beta1", "apps/v1/Deployment", "apps/v1/Scale", "apps/v1/Absent", "absent.test/v1"];
const FAILING: &str = "hook-m-failing";

fn generate(random: &mut Rng) -> Vec<String> {
    let mut templates = Vec::new();
    for index in 0..7 {
        let name = format!("hook-{}-{index}", random.lowercase());
        let mut events: Vec<_> = EVENTS.into_iter().filter(|_| random.u8(..10) < 3).collect();
        events.push(EVENTS[index % EVENTS.len()]);
        events.sort();
        events.dedup();
        let object = if random.bool() { job(&name, "") } else { tagged(&name) };
        templates.push(weighted_hook(object, &events.join(","), random.choice(POLICIES).unwrap(), random.i32(-1..=1)));
    }
    let event = random.choice(["pre-upgrade", "post-upgrade"]).unwrap();
    templates.push(hook(job(FAILING, ""), event, random.choice(POLICIES).unwrap()));

    let facts =
        "tag: '{{ .Values.tag }}', upgrade: '{{ .Release.IsUpgrade }}', version: '{{ .Capabilities.KubeVersion }}'";
    templates.push(config_map("plain", facts));
    for (index, api) in random.choose_multiple(APIS, 4).into_iter().enumerate() {
        let object = config_map(&format!("api-{index}"), &format!("api: {api}"));
        templates.push(format!("{{{{ if .Capabilities.APIVersions.Has \"{api}\" }}}}\n{object}{{{{ end }}}}\n"));
    }
    let first = r#"tag: '{{ dig "data" "tag" .Values.tag (lookup "v1" "ConfigMap" .Release.Namespace "first") }}'"#;
    let name = random.choice(["given", "absent"]).unwrap();
    let copy = format!(r#"v: '{{{{ dig "data" "v" "none" (lookup "v1" "ConfigMap" .Release.Namespace "{name}") }}}}'"#);
    let at_tag =
        |tag: u8| format!("{{{{ if eq (int .Values.tag) {tag} }}}}\n{}{{{{ end }}}}\n", tagged(&format!("at-{tag}")));
    templates.extend([config_map("first", first), config_map("copy", &copy), at_tag(1), at_tag(2)]);
    random.shuffle(&mut templates);
    templates
}

/// Each object's data, or its pod's containers. Each tool has a record and marks of its own, which are left out.
fn objects(site: &Site) -> BTreeMap<String, Value> {
    let mut objects = BTreeMap::new();
    for object in ["configmaps", "jobs"].into_iter().flat_map(|plural| site.api().list(&site.path(plural))) {
        let mut annotations = object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        annotations.retain(|key, _| !key.starts_with("bootapply/") && !key.starts_with("meta.helm.sh/"));
        let content = json!([object["data"], object["spec"]["template"]["spec"], annotations]);
        objects.insert(object["metadata"]["name"].as_str().unwrap().to_owned(), content);
    }
    objects.remove("set");
    objects
}

/// The creations and deletions of hooks after the first `skipped` writes, with the deletion of `plain` between them.
fn hook_order(site: &Site, skipped: usize) -> Vec<String> {
    let mut order = Vec::new();
    for write in &site.writes()[skipped..] {
        let name = write["objectRef"]["name"].as_str().unwrap_or_default();
        match (write["verb"].as_str().unwrap(), write["responseStatus"]["code"].as_u64().unwrap()) {
            _ if !name.starts_with("hook-") && name != "plain" => {}
            (_, 201) => order.push(format!("create {name}")),
            ("delete", 200) => order.push(format!("delete {name}")),
            _ => {}
        }
    }
    // Deletions that follow each other have no order that a chart could rely on.
    order.chunk_by_mut(|a, b| a.starts_with("delete") && b.starts_with("delete")).for_each(<[String]>::sort);
    order
}

struct Side {
    site: Site,
    stand_in: StandIn,
}

impl Side {
    fn new(templates: &[String]) -> Self {
        let site = Site::new(templates);
        site.create("configmaps", json!({ "metadata": { "name": "given" }, "data": { "v": "found" } }));
        Self { stand_in: site.stand_in(), site }
    }

    fn step(&self, tag: u32, failing: &str, act: impl Fn(&Site) -> Ran) -> (Vec<String>, BTreeMap<String, Value>) {
        self.stand_in.fail(failing);
        let before = self.site.writes().len();
        act(self.site.tag(tag)).exits(i32::from(!failing.is_empty()));
        (hook_order(&self.site, before), objects(&self.site))
    }
}

#[test]
fn generated_charts_give_the_objects_and_the_order_of_hooks_that_helm_gives() {
    for mut random in seeds() {
        let templates = generate(&mut random);
        println!("{}", templates.concat());
        let (theirs, ours) = (Side::new(&templates), Side::new(&templates));
        for (tag, failing) in [(1, ""), (2, FAILING), (2, "")] {
            let expected =
                theirs.step(tag, failing, |site| site.helm("upgrade --install demo p/chart -f p/values.yaml"));
            let mut found = ours.step(tag, failing, |site| site.run(&format!("apply p --wait {PRUNE}")));
            // A run that fails prunes nothing, while Helm has pruned by the time that a post-upgrade hook fails.
            if !failing.is_empty() && !expected.1.contains_key("at-1") {
                assert!(found.1.remove("at-1").is_some());
            }
            assert_eq!(found, expected, "with tag {tag}, failing {failing:?}");
        }

        let (expected, mut left) = theirs.step(2, "", |site| site.helm("uninstall demo"));
        let (found, remaining) = ours.step(2, "", |site| site.run("delete p --yes"));
        // Helm leaves what install and upgrade hooks have made. We delete it with the chart's other objects.
        let creations = |order: &[String]| {
            order.iter().filter(|line| !line.starts_with("delete hook")).cloned().collect::<Vec<_>>()
        };
        assert_eq!(creations(&found), creations(&expected));
        left.retain(|name, content| {
            let events = content[2]["helm.sh/hook"].as_str().unwrap_or_default();
            let is_also_a_members = events.contains("install") || events.contains("upgrade");
            events.contains("post-delete") || !is_also_a_members || remaining.contains_key(name)
        });
        assert_eq!(remaining, left);
    }
}
