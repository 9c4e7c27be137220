//! Recognises a bootstrap file, and reads its stages and overrides.

use super::fields::Fields;
use super::order::{self, DeclaredStage};
use super::sources;
use crate::error::Problem;
use crate::manifest::builder::Builder;
use crate::manifest::directives::Directives;
use crate::manifest::document;
use crate::manifest::input::Stage;
use crate::manifest::limits::Budget;
use crate::manifest::options::LoadOptions;
use crate::manifest::overrides::{AnnotationRule, Variables};
use crate::manifest::text::Text;
use crate::manifest::tree::{Data, Node};

pub(crate) struct Bootstrap {
    /// Each stage follows all that it needs.
    pub stages: Vec<DeclaredStage>,
    pub overrides: Vec<AnnotationRule>,
    /// A frozen copy that was made with `--only` or `--skip` says so, since it holds only some of the stages.
    pub is_selection: bool,
}

impl Bootstrap {
    pub(crate) const API_VERSION: &str = "bootapply/v1";
    pub(crate) const KIND: &str = "Bootstrap";
    pub(crate) const FILE_NAME: &str = "bootapply.yaml";

    /// None when the text is not a bootstrap file.
    pub(crate) fn parse(
        text: &Text,
        variables: &Variables,
        options: &LoadOptions,
    ) -> Result<Option<Self>, Vec<Problem>> {
        // This spares manifests a second parse.
        if !text.content.contains("bootapply/v") {
            return Ok(None);
        }
        let budget = Budget::default();
        let mut builder = Builder::new(&text.name, variables, &budget);
        builder.holds_chart_values = true;
        let roots = document::roots(text, &mut builder).map_err(|problem| vec![problem])?;
        let api_version = |root: &Node| root.get("apiVersion").and_then(Node::text).unwrap_or_default().to_owned();
        let Some(root) = roots.iter().find(|root| api_version(root).starts_with("bootapply/")) else { return Ok(None) };

        // A repeated `sources` key would drop objects, so what is a warning in a manifest is an error here.
        let mut fields = Fields { file: &text.name, problems: builder.warnings };
        if let Some(second) = roots.get(1) {
            fields.refuse(
                second.line,
                "a bootstrap file holds only one document",
                "move the others to a 'path:' source",
            );
        }
        let bootstrap = read(&mut fields, root);
        forget_leftovers_of_unread_stages(root, variables, options);
        fields.problems.sort_by_key(|problem| problem.source.as_ref().and_then(|source| source.line));
        if fields.problems.is_empty() { Ok(Some(bootstrap)) } else { Err(fields.problems) }
    }
}

fn read(fields: &mut Fields<'_>, root: &Node) -> Bootstrap {
    fields.mapping(root, "the bootstrap file", &["apiVersion", "kind", "stages", "overrides", "selection"]);
    for (key, expected) in [("apiVersion", Bootstrap::API_VERSION), ("kind", Bootstrap::KIND)] {
        if root.get(key).and_then(Node::text) != Some(expected) {
            let line = root.member(key).unwrap_or(root).line;
            fields.refuse(
                line,
                format!("the bootstrap file's {key} is not {expected}"),
                format!("write '{key}: {expected}'"),
            );
        }
    }
    fields.require(root, "the bootstrap file", "stages");
    let declared = fields.list(root, "stages").iter().filter_map(|node| stage(fields, node)).collect();
    let overrides = fields.list(root, "overrides").iter().filter_map(|node| annotation_rule(fields, node)).collect();
    let is_selection = fields.boolean(root, "selection").unwrap_or(false);
    Bootstrap { stages: order::sort(fields, declared), overrides, is_selection }
}

fn stage(fields: &mut Fields<'_>, node: &Node) -> Option<DeclaredStage> {
    fields.mapping(
        node,
        "a stage",
        &["name", "enabled", "needs", "namespace", "createNamespace", "wait", "createOnly", "sources"],
    )?;
    fields.require(node, "the stage", "name");
    fields.require(node, "the stage", "sources");
    let mut stage = Stage::new(fields.string(node, "name")?);
    stage.namespace = fields.string(node, "namespace");
    stage.create_namespace = fields.boolean(node, "createNamespace").unwrap_or(false);
    stage.wait = fields.boolean(node, "wait").unwrap_or(true);
    stage.create_only = fields.boolean(node, "createOnly").unwrap_or(false);
    if let Some(problem) = stage.namespace_problem() {
        fields.problems.push(problem.at(&fields.file.at_line(node.member("namespace").unwrap_or(node).line)));
    }

    let mut needs = Vec::new();
    for item in fields.list(node, "needs") {
        needs.extend(fields.text(item, "needs").map(|name| (name, item.line)));
    }
    let sources = fields.list(node, "sources").iter();
    let sources = sources.filter_map(|source| sources::read(fields, source, &stage.name)).collect();
    let enabled = is_enabled(node).unwrap_or_else(|| {
        let line = node.member("enabled").unwrap_or(node).line;
        let remedy = "write one of those two words; if it is a placeholder, give it a value with --var";
        fields.refuse(line, "'enabled' is neither true nor false", remedy);
        true
    });
    Some(DeclaredStage { line: node.line, stage, enabled, needs: node.member("needs").map(|_| needs), sources })
}

/// None for any value but the two words, since a guess could prune the stage. A placeholder needs quotes in JSON and
/// between braces, so the words may be strings.
fn is_enabled(stage: &Node) -> Option<bool> {
    match stage.member("enabled").map(|node| &node.data) {
        None => Some(true),
        Some(Data::Bool { value, is_canonical: true }) => Some(*value),
        Some(Data::Text(word)) => word.parse().ok(),
        Some(_) => None,
    }
}

/// A stage that is not read needs no values for its placeholders.
fn forget_leftovers_of_unread_stages(root: &Node, variables: &Variables, options: &LoadOptions) {
    let Some(Node { data: Data::List(stages), .. }) = root.get("stages") else { return };
    let is_read = |stage: &&Node| {
        let name = stage.get("name").and_then(Node::text).unwrap_or_default();
        options.selects(name) && is_enabled(stage) != Some(false)
    };
    let in_use: Vec<&Node> = stages.iter().filter(is_read).chain(root.get("overrides")).collect();
    if in_use.len() < stages.len() + usize::from(root.get("overrides").is_some()) {
        variables.retain_leftovers(|name| in_use.iter().any(|node| node.mentions(&format!("${{{name}"))));
    }
}

fn annotation_rule(fields: &mut Fields<'_>, node: &Node) -> Option<AnnotationRule> {
    fields.mapping(node, "an override", &["match", "annotations"])?;
    fields.require(node, "the override", "match");
    fields.require(node, "the override", "annotations");
    let (criteria, given) = (node.member("match")?, node.member("annotations")?);
    fields.mapping(criteria, "'match'", &["group", "kind", "namespace", "name"])?;
    if !matches!(given.data, Data::Map(_)) {
        fields.refuse(given.key_line, "'annotations' is not a mapping", "write it as annotations: {KEY: \"VALUE\"}");
    }
    let mut annotations = Vec::new();
    for (key, value) in given.entries() {
        annotations.extend(fields.text(value, key).map(|value| (key.to_string(), value)));
    }
    // A mistaken directive is reported here, and not at each object that the override matches.
    Directives::read(Some(node), false, fields.file, &mut fields.problems);
    let criteria = [
        // The core group is the empty string.
        criteria.member("group").and_then(|group| fields.text(group, "group")),
        fields.string(criteria, "kind"),
        fields.string(criteria, "namespace"),
        fields.string(criteria, "name"),
    ];
    Some(AnnotationRule { place: fields.file.at_line(node.line), criteria, annotations })
}
