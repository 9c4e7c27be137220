//! From documents to manifests: expands Lists and checks each object's identity.

use super::directives::Directives;
use super::hooks::{self, HookHandling, HookVerdict};
use super::input::Stage;
use super::limits::{self, Budget};
use super::load::Batch;
use super::model::Manifest;
use super::overrides::{Overrides, Variables};
use super::secret;
use super::tree::{Data, Node};
use crate::error::{Problem, Source};
use crate::id::{ObjectId, is_valid_name, split_api_version};
use crate::json::{Json, encode};
use crate::kinds::SECRET;

#[derive(Default)]
pub(super) struct Objects {
    pub manifests: Vec<Manifest>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

pub(super) struct ObjectCollector<'a> {
    pub file: &'a Source,
    pub batch: &'a Batch,
    /// None in an input without stages.
    pub stage: Option<&'a Stage>,
    pub variables: &'a Variables,
    pub overrides: &'a Overrides,
    pub budget: &'a Budget,
    pub found: Objects,
    /// The annotations of the List that is being read, if they make it a hook with all its items.
    pub of_list: Option<Node>,
}

/// The `apiVersion` and `kind` that a typed List, such as a `RoleList`, lends its items.
type Inherited<'a> = Option<(&'a str, &'a str)>;

impl ObjectCollector<'_> {
    pub(super) fn add_document(&mut self, root: &Node) {
        let annotations = root.get("metadata").and_then(|metadata| metadata.get("annotations"));
        self.of_list = annotations.filter(|all| is_list(root) && all.get(hooks::HOOK).is_some()).cloned();
        self.add_all(std::slice::from_ref(root), None);
    }

    fn add_all(&mut self, nodes: &[Node], inherited: Inherited<'_>) {
        if nodes.len() > limits::OBJECTS {
            return self.found.problems.push(limits::too_many_objects().at(&self.file.at_line(nodes[0].line)));
        }
        for node in nodes {
            if let Err(problem) = self.add(node, inherited) {
                self.found.problems.push(problem);
            }
            if self.budget.is_spent() {
                return;
            }
        }
    }

    fn add(&mut self, node: &Node, inherited: Inherited<'_>) -> Result<(), Problem> {
        secret::refuse_encrypted(node, self.file)?;
        match &node.data {
            Data::Null => {}
            Data::List(items) => self.add_all(items, None),
            Data::Map(entries) if entries.is_empty() => {}
            Data::Map(_) if is_list(node) => self.add_list(node)?,
            _ => {
                self.budget.add_objects(1).map_err(|problem| problem.at(&self.file.at_line(node.line)))?;
                self.add_object(node, inherited)?;
            }
        }
        Ok(())
    }

    fn add_list(&mut self, list: &Node) -> Result<(), Problem> {
        let known = ["apiVersion", "items", "kind", "metadata"];
        if let (None, Some((key, node))) =
            (list.get("items"), list.entries().iter().find(|(key, _)| !known.contains(&&**key)))
        {
            return Err(self.refuse(node, format!("a List has {key:?} and no items"), "put its objects under 'items'"));
        }
        let item_kind =
            self.string(list, "kind")?.and_then(|kind| kind.strip_suffix("List")).filter(|kind| !kind.is_empty());
        let inherited = self.string(list, "apiVersion")?.zip(item_kind);
        match list.get("items") {
            None => {}
            Some(Node { data: Data::List(items), .. }) => self.add_all(items, inherited),
            Some(other) => return Err(self.mistyped(other, "'items'", "a list")),
        }
        Ok(())
    }

    fn add_object(&mut self, node: &Node, inherited: Inherited<'_>) -> Result<(), Problem> {
        if !matches!(node.data, Data::Map(_)) {
            let cause = format!("expected a Kubernetes object, but found {}", node.type_name());
            return Err(self.refuse(node, cause, "remove it, or make it a comment with '#'"));
        }
        let source = self.file.at_line(node.line);
        let stage_namespace = self.stage.and_then(|stage| stage.namespace.as_deref());
        let locate = |problem: Problem| problem.at(&source);
        let annotated =
            self.overrides.annotations.apply(node, inherited, stage_namespace, self.budget).map_err(locate)?;
        let node = annotated.as_ref().unwrap_or(node);
        let annotations = node.get("metadata").and_then(|metadata| metadata.get("annotations"));
        let (verdict, notice) = hooks::verdict(self.of_list.as_ref().or(annotations), self.batch.hooks);
        self.found.warnings.extend(notice.map(|notice| notice.at(&source)));
        let HookVerdict::Apply(hook) = verdict else { return Ok(()) };
        let (api_version, kind) = self.type_of(node, inherited)?;
        let (group, version) = split_api_version(api_version);
        let (id, generated) = self.identity(node, (group, kind))?;
        if node.size().values > limits::OBJECT_VALUES {
            return Err(limits::too_many_values("object", limits::OBJECT_VALUES).at(&source).about(&id));
        }

        let mut problems = Vec::new();
        for member in ["labels", "annotations"] {
            problems.extend(self.string_map(node.get("metadata").and_then(|metadata| metadata.get(member)), member));
        }
        if id.is(SECRET) {
            secret::check_keys(node, self.file).map_err(|problem| problem.about(&id))?;
            secret::refuse_encrypted_values(node, self.file).map_err(|problem| problem.about(&id))?;
            for member in ["data", "stringData"] {
                problems.extend(self.string_map(node.get(member), member));
            }
            problems.extend(secret::check_base64(node, self.file));
        }
        let directives = Directives::read(node.get("metadata"), generated, self.file, &mut problems);
        if !problems.is_empty() {
            self.found.problems.extend(problems.into_iter().map(|problem| problem.about(&id)));
            return Ok(());
        }

        let mut body = node.to_value();
        body["apiVersion"] = api_version.into();
        body["kind"] = kind.into();
        if id.is(SECRET) {
            secret::secret_values(&body).for_each(|value| self.variables.note_secret_value(&value, &source));
        }
        // An export's owners have other UIDs wherever it is restored, so the garbage collector would delete it.
        if !body.uid().is_empty() {
            body.take_metadata("ownerReferences");
        }
        self.overrides.rewrite_images(&id.kind, &mut body, self.budget).map_err(locate)?;
        // A patch changes only the fields that it names.
        if !directives.role.is_overlay() {
            self.overrides.add_labels_and_pull_secrets(&id.kind, &mut body, self.budget).map_err(locate)?;
        }
        for (key, value) in self.of_list.iter().flat_map(Node::entries).filter(|(key, _)| key.starts_with(hooks::HOOK))
        {
            body.set_annotation(key, value.text().unwrap_or_default());
        }
        let manifest = Manifest {
            id,
            version: version.to_owned(),
            source,
            patched_at: Vec::new(),
            directives,
            stage: self.batch.stage,
            batch: self.batch.position,
            has_variables: self.batch.has_variables,
            hook: None,
            hooks: self.batch.hooks,
            json: encode(&body).into(),
        };
        let may_recreate = self.batch.hooks == HookHandling::EveryRun
            && annotations.is_none_or(|all| all.get("bootapply/recreate").is_none());
        self.found.manifests.push(match hook {
            Some(hook) => manifest.with_hook(hook, may_recreate),
            None => manifest,
        });
        Ok(())
    }

    fn type_of<'n>(&self, node: &'n Node, inherited: Inherited<'n>) -> Result<(&'n str, &'n str), Problem> {
        let api_version = self.string(node, "apiVersion")?.or(inherited.map(|(api_version, _)| api_version));
        let kind = self.string(node, "kind")?.or(inherited.map(|(_, kind)| kind));
        let (api_version, kind) = match (api_version, kind) {
            (Some(api_version), Some(kind)) => (api_version, kind),
            (Some(_), None) => {
                return Err(self.refuse(node, "the object has no kind", "add one, such as 'kind: ConfigMap'"));
            }
            (None, Some(_)) => {
                return Err(self.refuse(
                    node,
                    "the object has no apiVersion",
                    "add one, such as 'apiVersion: apps/v1'",
                ));
            }
            (None, None) => {
                let remedy = "add them, or leave out a file that is not a manifest with --exclude";
                return Err(self.refuse(node, "the document has no apiVersion and no kind", remedy));
            }
        };
        let is_word = |word: &str| {
            is_valid_name(word) && word.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-'))
        };
        if !api_version.splitn(2, '/').all(is_word) {
            let place = node.get("apiVersion").unwrap_or(node);
            return Err(self.refuse(place, "the apiVersion is malformed", "write it as VERSION or GROUP/VERSION"));
        }
        if !is_word(kind) {
            let place = node.get("kind").unwrap_or(node);
            return Err(self.refuse(place, "the kind is malformed", "write it as one word, such as ConfigMap"));
        }
        if api_version.starts_with("kustomize.config.k8s.io/") {
            let remedy = "give its directory with -k DIR, or as a 'kustomize:' source in a bootstrap file";
            return Err(self.refuse(node, "this is a kustomization, not a manifest", remedy));
        }
        if api_version.starts_with("bootapply/") {
            let remedy = "give it as the only PATH, as a file and not through a pipe, a URL or another stage";
            return Err(self.refuse(node, "this is a bootstrap file, not a manifest", remedy));
        }
        Ok((api_version, kind))
    }

    /// Also tells whether the object has only a `generateName`.
    fn identity(&self, node: &Node, kind: (&str, &str)) -> Result<(ObjectId, bool), Problem> {
        let metadata = match node.get("metadata") {
            Some(metadata @ Node { data: Data::Map(_), .. }) => metadata,
            Some(other) => return Err(self.mistyped(other, "'metadata'", "a mapping")),
            None => return Err(self.refuse(node, format!("the {} has no metadata", kind.1), "add metadata.name")),
        };
        let name = |key: &str| match self.string(metadata, key)? {
            Some(name) if !is_valid_name(name) => {
                let remedy = "names cannot contain '/' or '%', or be '.' or '..'";
                Err(self.refuse(metadata.get(key).unwrap_or(node), format!("the {key} {name:?} is not valid"), remedy))
            }
            name => Ok(name),
        };
        match (name("namespace")?, name("name")?, name("generateName")?) {
            (namespace, Some(name), _) => Ok((ObjectId::new(kind, namespace, name), false)),
            (namespace, None, Some(prefix)) => Ok((ObjectId::new(kind, namespace, &format!("{prefix}*")), true)),
            _ => Err(self.refuse(metadata, format!("the {} has no name", kind.1), "add metadata.name")),
        }
    }

    /// An empty string counts as absent.
    fn string<'n>(&self, map: &'n Node, key: &str) -> Result<Option<&'n str>, Problem> {
        let Some(node) = map.get(key) else { return Ok(None) };
        let text = node.text().ok_or_else(|| self.mistyped(node, &format!("'{key}'"), "a string"))?;
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    fn string_map(&self, map: Option<&Node>, member: &str) -> Vec<Problem> {
        match map {
            None => Vec::new(),
            Some(Node { data: Data::Map(entries), .. }) => entries
                .iter()
                .filter(|(_, value)| !matches!(value.data, Data::Text(_) | Data::Null))
                .map(|(key, value)| self.mistyped(value, &format!("{key:?} in {member}"), "a string"))
                .collect(),
            Some(other) => vec![self.mistyped(other, &format!("'{member}'"), "a mapping")],
        }
    }

    fn mistyped(&self, node: &Node, what: &str, wanted: &str) -> Problem {
        let remedy =
            if wanted == "a string" { "put the value in quotes" } else { "check its indentation, dashes and colons" };
        self.refuse(node, format!("{what} is {}, not {wanted}", node.type_name()), remedy)
    }

    fn refuse(&self, node: &Node, cause: impl Into<String>, remedy: &str) -> Problem {
        Problem::new(cause).remedy(remedy).at(&self.file.at_line(node.line))
    }
}

/// A named object is a resource in its own right, even with `items` or a kind that ends in `List`.
fn is_list(node: &Node) -> bool {
    let text = |key| node.get(key).and_then(Node::text).unwrap_or_default();
    let named =
        node.get("metadata").is_some_and(|metadata| metadata.get("name").or(metadata.get("generateName")).is_some());
    let plain = text("kind") == "List";
    plain && text("apiVersion") == "v1"
        || !named && (plain || text("kind").ends_with("List") && node.member("items").is_some())
}
