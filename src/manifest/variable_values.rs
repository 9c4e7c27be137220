//! What a variable's value means, by the place where it lands. No problem quotes the value.
//!
//! An unquoted placeholder is a string while its document is parsed, since only the whole document shows whether it is,
//! say, a ConfigMap's value.

use super::builder::Builder;
use super::scalar::{self, Plain};
use super::tree::{Data, Node, Written};
use crate::error::Problem;

/// Helm reads each number of its values as a float, and from here on prints that as `1e+06`.
const HELM_EXPONENT: f64 = 1e6;

/// What Kubernetes has at a place in an object.
#[derive(Clone, Copy, PartialEq)]
enum Place<'a> {
    Unknown,
    /// A string, or a collection of strings.
    Strings,
    Namespace,
    Metadata,
    ServiceSpec,
    /// A list of environment variables, or one of them.
    Env,
    /// The items of a typed List, which lends them this kind.
    Items(&'a str),
}

impl<'a> Place<'a> {
    fn of_member(self, holder: &'a Node, key: &str) -> Self {
        let lent = if let Self::Items(kind) = self { kind } else { "" };
        let kind = holder.get("kind").and_then(Node::text).unwrap_or(lent);
        match (self, kind, key) {
            (Self::Strings, ..)
            | (Self::Metadata, _, "name" | "labels" | "annotations")
            | (Self::Env, _, "value")
            | (_, "ConfigMap" | "Secret", "data" | "binaryData" | "stringData")
            | (_, _, "matchLabels" | "nodeSelector")
            | (Self::ServiceSpec, _, "selector") => Self::Strings,
            (_, "Service", "spec") => Self::ServiceSpec,
            // Of a bootstrap file's override.
            (_, _, "annotations") if holder.get("match").is_some() => Self::Strings,
            // Of a container.
            (_, _, "args" | "command") if holder.get("image").and_then(Node::text).is_some() => Self::Strings,
            (_, _, "namespace") => Self::Namespace,
            (_, _, "metadata") => Self::Metadata,
            (_, _, "env") => Self::Env,
            (_, _, "items") => kind.strip_suffix("List").map_or(Self::Unknown, Self::Items),
            _ => Self::Unknown,
        }
    }
}

/// Types the document's unquoted placeholders, and refuses a namespace that a variable has emptied.
pub(super) fn resolve(root: &Node, builder: &Builder<'_>) -> Result<Node, Problem> {
    resolve_at(root, Place::Unknown, builder)
}

fn resolve_at(node: &Node, place: Place<'_>, builder: &Builder<'_>) -> Result<Node, Problem> {
    let data = match &node.data {
        Data::List(items) => {
            Data::List(items.iter().map(|item| resolve_at(item, place, builder)).collect::<Result<_, _>>()?)
        }
        Data::Map(entries) => {
            let resolved = entries
                .iter()
                .map(|(key, member)| Ok((key.clone(), resolve_at(member, place.of_member(node, key), builder)?)));
            Data::Map(resolved.collect::<Result<_, Problem>>()?)
        }
        // The object would go to the default namespace, and the real one be pruned.
        Data::Text(text) if place == Place::Namespace && node.written != Written::Literally => {
            if scalar::resolve(text.trim()) == Plain::Null {
                let problem = Problem::new("a variable leaves this namespace empty");
                return Err(builder.locate(node.line, problem.remedy("give the variable a value, or remove this key")));
            }
            node.data.clone()
        }
        Data::Text(text) if place != Place::Strings && node.written == Written::AsUnquotedPlaceholder => {
            typed(text, builder).map_err(|problem| builder.locate(node.line, problem))?.unwrap_or(node.data.clone())
        }
        other => other.clone(),
    };
    Ok(Node { data, ..*node })
}

/// None for a value that stays a string.
fn typed(value: &str, builder: &Builder<'_>) -> Result<Option<Data>, Problem> {
    let meaning = scalar::resolve(value);
    let is_exact = meaning.prints_as(value);
    let number = match meaning {
        _ if builder.is_rendered && !is_exact => None,
        Plain::Null if is_exact || value.is_empty() => return Ok(Some(Data::Null)),
        Plain::Bool(truth) if meaning.prints_as(&value.to_ascii_lowercase()) => {
            return Ok(Some(Data::Bool { value: truth, is_canonical: is_exact }));
        }
        Plain::Bool(_) => {
            return Err(Problem::new(
                "this variable's value is a word like yes or off, which may be a string or a boolean",
            )
            .remedy("quote the placeholder for a string, or give the value as true or false"));
        }
        Plain::Integer(whole) if is_exact => scalar::integer_number(whole),
        Plain::Float(fraction) if is_exact => scalar::float_number(fraction),
        _ => None,
    };
    let helm_rewrites = |size: f64| builder.holds_chart_values && size.abs() >= HELM_EXPONENT;
    Ok(number.filter(|number| !number.as_f64().is_some_and(helm_rewrites)).map(Data::Number))
}
