//! One entry of a stage's `sources`.

use std::collections::HashSet;

use serde_json::Value;

use super::fields::Fields;
use crate::checksum;
use crate::error::Source;
use crate::manifest::tree::{Data, Node};
use crate::manifest::values::to_values;

/// Each kind of source, first, with the keys that go with it.
const SOURCE_KEYS: [&[&str]; 6] = [
    &["path", "variables"],
    &["url", "sha256", "variables"],
    &["kustomize", "variables"],
    &["chart", "release", "repo", "plainHttp", "version", "sha256", "crds", "values", "variables"],
    &["command", "variables"],
    &["frozen", "upgrade", "release", "variables"],
];

pub(crate) struct DeclaredSource {
    pub place: Source,
    pub kind: SourceKind,
    /// Whether `${...}` is replaced in the source's objects, if the entry says.
    pub variables: Option<bool>,
}

/// Paths are as written, relative to the bootstrap file.
pub(crate) enum SourceKind {
    Path(String),
    Url { url: String, sha256: Option<String> },
    Kustomize(String),
    Chart(DeclaredChart),
    Command(CommandLine),
    Frozen(FrozenFiles),
}

pub(crate) struct CommandLine {
    pub program: String,
    pub arguments: Vec<String>,
    pub place: Source,
}

pub(crate) struct DeclaredChart {
    pub chart: String,
    pub release: String,
    pub repo: Option<String>,
    pub is_plain_http: bool,
    pub version: Option<String>,
    /// In lower-case hexadecimal.
    pub sha256: Option<String>,
    /// Whether the files in `crds/` are applied.
    pub has_crds: bool,
    pub values: Vec<DeclaredValues>,
}

pub(crate) enum DeclaredValues {
    /// A path or a URL.
    File(String),
    Map(Value),
    Command(CommandLine),
}

/// What `freeze` writes where `path` would treat hooks in another way than the original did.
pub(crate) struct FrozenFiles {
    pub objects: Vec<String>,
    /// A chart's objects in an upgrade, if they are not those of an install.
    pub upgrade: Vec<String>,
    /// The file that describes a chart's release. Without one, the objects come from an input without stages.
    pub release: Option<String>,
}

pub(super) fn read(fields: &mut Fields<'_>, node: &Node, stage: &str) -> Option<DeclaredSource> {
    let present: Vec<_> = SOURCE_KEYS.into_iter().filter(|keys| node.member(keys[0]).is_some()).collect();
    let [keys] = present[..] else {
        let (mut known, mut seen) = (SOURCE_KEYS.concat(), HashSet::new());
        known.retain(|&key| seen.insert(key));
        fields.mapping(node, "a source", &known)?;
        let cause = "a source needs exactly one of path, url, kustomize, chart and command";
        fields.refuse(node.line, cause, "start each source with a '- ' of its own");
        return None;
    };
    fields.mapping(node, &format!("a {} source", keys[0]), keys)?;
    let kind = match keys[0] {
        "path" => SourceKind::Path(fields.string(node, "path")?),
        "url" => SourceKind::Url { url: fields.string(node, "url")?, sha256: fields.string(node, "sha256") },
        "kustomize" => SourceKind::Kustomize(fields.string(node, "kustomize")?),
        "chart" => SourceKind::Chart(chart(fields, node, stage)?),
        "command" => SourceKind::Command(command(fields, node)?),
        _ => SourceKind::Frozen(FrozenFiles {
            objects: fields.strings(node, "frozen"),
            upgrade: fields.strings(node, "upgrade"),
            release: fields.string(node, "release"),
        }),
    };
    Some(DeclaredSource { place: fields.file.at_line(node.line), kind, variables: fields.boolean(node, "variables") })
}

fn chart(fields: &mut Fields<'_>, node: &Node, stage: &str) -> Option<DeclaredChart> {
    let sha256 = fields.string(node, "sha256").map(|hex| hex.to_ascii_lowercase());
    if sha256.as_deref().is_some_and(|hex| !checksum::is_sha256(hex)) {
        let line = node.member("sha256").unwrap_or(node).line;
        fields.refuse(line, "the checksum is malformed", "give the 64 digits that sha256sum prints for the archive");
    }
    let (mut chart, mut repo) = (fields.string(node, "chart")?, fields.string(node, "repo"));
    // A registry has no index, so Helm takes its charts only by their whole reference.
    if let Some(registry) = repo.take_if(|url| url.starts_with("oci://")) {
        chart = format!("{}/{chart}", registry.trim_end_matches('/'));
    }
    Some(DeclaredChart {
        chart,
        release: fields.string(node, "release").unwrap_or_else(|| stage.to_owned()),
        repo,
        is_plain_http: fields.boolean(node, "plainHttp").unwrap_or(false),
        version: fields.string(node, "version"),
        sha256,
        has_crds: fields.boolean(node, "crds").unwrap_or(true),
        values: fields.list(node, "values").iter().filter_map(|entry| values(fields, entry)).collect(),
    })
}

/// Many charts have a value named `command`, so only a map with that key alone is a command.
fn values(fields: &mut Fields<'_>, entry: &Node) -> Option<DeclaredValues> {
    match &entry.data {
        Data::Text(file) => Some(DeclaredValues::File(file.to_string())),
        Data::Map(keys) if keys.len() == 1 && entry.member("command").is_some() => {
            command(fields, entry).map(DeclaredValues::Command)
        }
        Data::Map(_) => match to_values(entry, fields.file) {
            Ok(values) => Some(DeclaredValues::Map(values)),
            Err(problem) => {
                fields.problems.push(problem);
                None
            }
        },
        _ => {
            let remedy = "list a file, a map of values, or 'command: [PROGRAM, ARGUMENT, ...]'";
            fields.refuse(entry.line, format!("'values' has {}", entry.type_name()), remedy);
            None
        }
    }
}

fn command(fields: &mut Fields<'_>, node: &Node) -> Option<CommandLine> {
    let problems_before = fields.problems.len();
    let mut words = fields.strings(node, "command").into_iter();
    let program = words.next().filter(|program| !program.is_empty());
    if program.is_none() && fields.problems.len() == problems_before {
        fields.refuse(node.line, "'command' names no program", "write it as command: [PROGRAM, ARGUMENT, ...]");
    }
    Some(CommandLine { program: program?, arguments: words.collect(), place: fields.file.at_line(node.line) })
}
