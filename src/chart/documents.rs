//! Between Helm's texts and our manifests. No I/O.
//!
//! What we store is what we apply: the render after variables, overrides and carrying over. So a stored revision is read
//! without any of those, and Helm's own `rollback` and `get manifest` have the objects as they were.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::error::{Problem, Source};
use crate::json::Json;
use crate::kinds::SECRET;
use crate::manifest::hooks::{HOOK, HOOK_DELETE_POLICY, words};
use crate::manifest::{Batch, HookHandling, Loader, Manifest, Text, secret_values};

/// What Helm prints before each document, followed by the template's name.
const TEMPLATE_MARK: &str = "\n---\n# Source: ";

/// Cuts Helm's output into one text for each document, named after its template.
pub(super) fn split(output: &str) -> Vec<Text> {
    let content = format!("\n{output}");
    // What comes before the first mark is a notice of Helm's.
    let mut sections = content.split(TEMPLATE_MARK).skip(1).peekable();
    let mut texts = Vec::new();
    while let Some(section) = sections.next() {
        let (template, document) = section.split_once('\n').unwrap_or((section, ""));
        // The mark took the document's last line break, which a block scalar may keep.
        let line_break = if sections.peek().is_none() { "" } else { "\n" };
        texts.push(Text::new(Source::file(template), format!("{document}{line_break}")));
    }
    texts
}

/// Whether only Helm ever runs this hook of a release, at a test or a rollback.
fn is_helms_own(hook: &Value) -> bool {
    let is_run = |event: &Value| ["-install", "-upgrade", "-delete"].iter().any(|end| event.text().ends_with(end));
    !hook["events"].items().iter().any(is_run)
}

/// The documents of Helm's JSON of a release.
pub(super) fn texts_of(release: &Value) -> Vec<Text> {
    // A post-renderer's output may have no marks at all.
    let manifest = release["manifest"].text();
    let marked = if manifest.starts_with(&TEMPLATE_MARK[1..]) { "" } else { "---\n# Source: <release>\n" };
    let hooks = release["hooks"].items().iter().filter(|hook| !is_helms_own(hook)).map(|hook| {
        Text::new(Source::file(hook["path"].text()), format!("{}\n", hook["manifest"].text().trim_end_matches('\n')))
    });
    split(&format!("{marked}{manifest}")).into_iter().chain(hooks).collect()
}

/// The objects and hooks of a stored revision.
pub(super) fn stored(release: &Value, namespace: &str) -> (Vec<Manifest>, Vec<Problem>) {
    let (name, hooks, texts) = (Source::file("<release>"), HookHandling::ByRelease, texts_of(release));
    let batch = Batch { name, position: 0, stage: 0, is_rendered: true, has_variables: false, hooks, texts };
    let mut problems = Vec::new();
    let loader = Loader { is_stored: true, ..Loader::default() };
    let mut manifests = loader.parse_batches(&[batch], &mut problems, &mut Vec::new());
    place(&mut manifests, namespace);
    (manifests, problems)
}

/// Gives the release's namespace to the objects that name none. The plan drops it again if discovery says so.
pub(super) fn place(manifests: &mut [Manifest], namespace: &str) {
    manifests.iter_mut().for_each(|manifest| manifest.id = manifest.placed_in(Some(namespace)));
}

pub(super) fn secrets_in(manifests: &[Manifest]) -> Vec<Vec<u8>> {
    manifests
        .iter()
        .filter(|manifest| manifest.id.is(SECRET))
        .flat_map(|secret| Vec::from_iter(secret_values(&secret.body())))
        .collect()
}

/// The text of each object that is alone in its document, by the object's JSON. The loader must have changed nothing.
pub(super) fn originals(texts: &[Text], manifests: &[Manifest]) -> HashMap<String, String> {
    let (mut texts, mut originals) = (texts.iter(), HashMap::new());
    for objects in manifests.chunk_by(|a, b| Arc::ptr_eq(&a.source.file, &b.source.file)) {
        if let (Some(text), [object]) =
            (texts.find(|text| Arc::ptr_eq(&text.name.file, &objects[0].source.file)), objects)
        {
            originals.insert(object.json().to_owned(), text.content.clone());
        }
    }
    originals
}

/// Puts these objects and hooks into Helm's JSON of a release. One that is as Helm rendered it keeps its text.
pub(super) fn put(release: &mut Value, manifests: &[Manifest], originals: &HashMap<String, String>) {
    let mut hooks: Vec<Value> = release["hooks"].items().iter().filter(|hook| is_helms_own(hook)).cloned().collect();
    let mut objects = String::new();
    for manifest in manifests {
        let (path, text) =
            (&manifest.source.file, originals.get(manifest.json()).cloned().unwrap_or_else(|| manifest.yaml()));
        let Some(hook) = &manifest.hook else {
            objects += &format!("{}{path}\n{text}", &TEMPLATE_MARK[1..]);
            continue;
        };
        let body = manifest.body();
        let listed = |key| body.annotation(key).map(words);
        hooks.push(json!({
            "name": body.name(), "kind": manifest.id.kind.kind, "path": path, "manifest": text, "weight": hook.weight,
            "events": listed(HOOK), "delete_policies": listed(HOOK_DELETE_POLICY), "last_run": { "phase": "" },
        }));
    }
    (release["manifest"], release["hooks"]) = (objects.into(), hooks.into());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helms_output_is_named_by_template_without_its_notices() {
        let output = "Pulled: registry.test/web:1\nDigest: sha256:00\n---\n# Source: web/a.yaml\na: |+\n  1\n\n\
            ---\n# Source: web/b.yaml\nb: 2\n";
        let texts = split(output);
        let found: Vec<_> = texts.iter().map(|text| (&*text.name.file, text.content.as_str())).collect();
        assert_eq!(found, [("web/a.yaml", "a: |+\n  1\n\n"), ("web/b.yaml", "b: 2\n")]);
    }

    #[test]
    fn what_is_put_into_a_release_reads_back_and_helms_tests_stay() {
        let object = |name: &str, annotations: &str| {
            format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, annotations: {{{annotations}}}}}}}\n")
        };
        let hook = |events: &str| json!({ "path": "h.yaml", "events": [events], "manifest": object("h", &format!("{HOOK}: {events}")) });
        let mut release = json!({ "manifest": object("a", ""), "hooks": [hook("test"), hook("pre-delete")] });
        let (manifests, problems) = stored(&release, "shop");
        assert_eq!((manifests.len(), problems.len()), (2, 0));
        put(&mut release, &manifests, &HashMap::new());
        let again = stored(&release, "shop").0;
        assert!(again.iter().map(Manifest::json).eq(manifests.iter().map(Manifest::json)));
        assert_eq!([&release["hooks"][0], &release["hooks"][1]["events"]], [&hook("test"), &json!(["pre-delete"])]);
    }
}
