//! How the server stores a value at one place in an object.
//!
//! What is read back differs from what was sent: Go omits zero values, defaults appear, and a quantity takes its
//! shortest form. A CRD's schema tells this for a custom resource. For built-in kinds there are the tables below, and a
//! field that is missing from them only costs a write.

use serde_json::{Value, json};

use super::ApplyConfig;
use crate::json::Json;
use crate::kinds::{RBAC, is_built_in};

/// What is known about how the server treats values.
#[derive(Clone, Copy)]
enum Types<'a> {
    BuiltIn,
    /// With the schema at this place.
    Custom(&'a Value),
    /// Nothing is known, so only equality counts.
    Verbatim,
}

#[derive(Clone, Copy)]
pub(super) struct FieldPosition<'a> {
    parent: &'a str,
    name: &'a str,
    types: Types<'a>,
}

impl<'a> FieldPosition<'a> {
    pub(super) fn root(config: ApplyConfig<'a>) -> Self {
        let types = match config.schema {
            _ if is_built_in(&config.id.kind.group) => Types::BuiltIn,
            Some(schema) => Types::Custom(schema.root()),
            None => Types::Verbatim,
        };
        Self { parent: "", name: "", types }
    }

    pub(super) fn member(self, name: &'a str) -> Self {
        let types = match self.types {
            _ if self.name.is_empty() && name == "metadata" => Types::BuiltIn,
            Types::BuiltIn if is_verbatim(self.name) => Types::Verbatim,
            Types::Custom(schema) => {
                Types::Custom(schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]))
            }
            same => same,
        };
        Self { parent: self.name, name, types }
    }

    pub(super) fn item(self) -> Self {
        match self.types {
            Types::Custom(schema) => Self { types: Types::Custom(&schema["items"]), ..self },
            _ => self,
        }
    }

    /// The names of the field above this place, and of its own.
    pub(super) fn names(self) -> (&'a str, &'a str) {
        (self.parent, self.name)
    }

    pub(super) fn is_built_in(self) -> bool {
        matches!(self.types, Types::BuiltIn)
    }

    /// An empty list that is merged by key owns nothing and changes nothing.
    pub(super) fn is_empty_keyed_list(self, wanted: &Value, live: Option<&Value>) -> bool {
        wanted.as_array().is_some_and(Vec::is_empty)
            && match self.types {
                Types::BuiltIn => is_keyed_list(self.name),
                Types::Custom(schema) => {
                    live.is_some_and(Value::is_array)
                        && matches!(schema["x-kubernetes-list-type"].text(), "map" | "set")
                }
                Types::Verbatim => false,
            }
    }

    pub(super) fn is_atomic_map(self) -> bool {
        match self.types {
            Types::BuiltIn => is_atomic_map(self.parent, self.name),
            Types::Custom(schema) => schema["x-kubernetes-map-type"] == "atomic",
            Types::Verbatim => false,
        }
    }

    /// Whether storing `wanted` as a whole gives `live`.
    pub(super) fn stores_as(self, wanted: &Value, live: &Value) -> bool {
        match (wanted, live) {
            _ if wanted == live => true,
            (Value::Array(wanted), Value::Array(live)) => {
                wanted.len() == live.len()
                    && wanted.iter().zip(live).all(|(wanted, live)| self.item().stores_as(wanted, live))
            }
            (Value::Object(wanted), Value::Object(live)) => {
                let stored = wanted.iter().all(|(name, member)| match live.get(name) {
                    Some(live) => self.member(name).stores_as(member, live),
                    None => self.member(name).omits(member),
                });
                stored
                    && live
                        .iter()
                        .all(|(name, member)| wanted.contains_key(name) || self.member(name).defaults_to(member))
            }
            _ => self.is_built_in() && is_quantity(self.parent, self.name) && is_same_quantity(wanted, live),
        }
    }

    /// Whether this is a zero value that the server does not store.
    pub(super) fn omits(self, wanted: &Value) -> bool {
        self.is_built_in() && is_omitted(self.parent, self.name, wanted)
    }

    pub(super) fn defaults_to(self, live: &Value) -> bool {
        match self.types {
            Types::BuiltIn => is_default(self.parent, self.name, live),
            Types::Custom(schema) => schema.get("default").is_some_and(|default| self.stores_as(default, live)),
            Types::Verbatim => false,
        }
    }
}

/// Members of built-in kinds that hold the user's own keys or free-form JSON, where every byte counts.
pub(super) fn is_verbatim(member: &str) -> bool {
    matches!(
        member,
        "annotations"
            | "binaryData"
            | "data"
            | "default"
            | "enum"
            | "example"
            | "labels"
            | "matchLabels"
            | "nodeSelector"
            | "options"
            | "parameters"
            | "stringData"
            | "volumeAttributes"
    )
}

fn is_atomic_map(parent: &str, name: &str) -> bool {
    matches!((parent, name), ("service", "port") | ("backend" | "defaultBackend", "resource"))
        || matches!(
            name,
            "configMapKeyRef"
                | "dataSource"
                | "fieldRef"
                | "labelSelector"
                | "matchConstraints"
                | "matchResources"
                | "namespaceSelector"
                | "nodeSelector"
                | "objectSelector"
                | "paramKind"
                | "paramRef"
                | "podSelector"
                | "required"
                | "requiredDuringSchedulingIgnoredDuringExecution"
                | "resourceFieldRef"
                | "roleRef"
                | "scaleTargetRef"
                | "scopeSelector"
                | "secretKeyRef"
                | "secretRef"
                | "selector"
        )
}

fn is_keyed_list(name: &str) -> bool {
    matches!(
        name,
        "env"
            | "finalizers"
            | "hostAliases"
            | "initContainers"
            | "secrets"
            | "topologySpreadConstraints"
            | "volumeMounts"
            | "volumes"
            | "webhooks"
    )
}

fn is_quantity(parent: &str, name: &str) -> bool {
    matches!(
        (parent, name),
        ("capacity" | "hard" | "limits" | "requests", _)
            | ("emptyDir", "sizeLimit")
            | ("target", "averageValue" | "value")
            | ("resourceFieldRef", "divisor")
    )
}

/// Zero values that the server does not store. Not any `false` or `0`: for most fields that differs from unset.
fn is_omitted(parent: &str, name: &str, wanted: &Value) -> bool {
    match wanted {
        // In a CRD's schema, these two hold any JSON.
        Value::Array(items) => items.is_empty() && !matches!(name, "default" | "example"),
        Value::Bool(false) => matches!(
            (parent, name),
            (
                "spec",
                "hostIPC"
                    | "hostNetwork"
                    | "hostPID"
                    | "paused"
                    | "preserveUnknownFields"
                    | "publishNotReadyAddresses"
                    | "insecureSkipTLSVerify"
            ) | ("volumeMounts" | "persistentVolumeClaim", "readOnly")
                | ("containers" | "initContainers", "stdin" | "tty")
                | ("versions", "deprecated")
                | ("", "globalDefault")
        ),
        Value::Number(number) => {
            let field = (parent, name);
            number.as_i64() == Some(0)
                && matches!(
                    field,
                    ("livenessProbe" | "readinessProbe" | "startupProbe", "initialDelaySeconds")
                        | ("spec", "minReadySeconds")
                        | ("additionalPrinterColumns", "priority")
                )
        }
        Value::String(text) => {
            text.is_empty()
                && matches!(
                    (parent, name),
                    ("env" | "tolerations", "value")
                        | ("subjects", "apiGroup")
                        | ("volumeMounts", "subPath")
                        | ("emptyDir", "medium")
                        | ("spec", "priorityClassName")
                )
        }
        _ => false,
    }
}

/// What the server fills in inside values that are replaced as a whole.
fn is_default(parent: &str, name: &str, live: &Value) -> bool {
    match (parent, name) {
        ("fieldRef" | "volumeClaimTemplates", "apiVersion") => live == "v1",
        ("resourceFieldRef", "divisor") => live == "0",
        ("rules" | "resourceRules" | "excludeResourceRules", "scope") => live == "*",
        ("roleRef" | "subjects", "apiGroup") => live == RBAC,
        ("serviceAccountToken", "expirationSeconds") => live == 3600,
        ("ports", "protocol") => live == "TCP",
        ("matchConstraints" | "matchResources", "matchPolicy") => live == "Equivalent",
        ("matchConstraints" | "matchResources", "namespaceSelector" | "objectSelector") => *live == json!({}),
        ("volumeClaimTemplates", "kind") => live == "PersistentVolumeClaim",
        ("volumeClaimTemplates", "status") => *live == json!({ "phase": "Pending" }),
        ("spec", "volumeMode") => live == "Filesystem",
        ("metadata", "creationTimestamp") | ("dataSource" | "resource", "apiGroup") => live.is_null(),
        _ => false,
    }
}

/// The server stores `0.5` as `500m`, and `1024Mi` as `1Gi`.
/// Equal amounts have one form only within one family of suffixes: `1Ki` and `1024` both stay.
fn is_same_quantity(wanted: &Value, live: &Value) -> bool {
    let wanted = wanted.as_str().map_or_else(|| wanted.to_string(), str::to_owned);
    let stored = live.as_str().and_then(|text| parse_quantity(text).filter(|&amount| is_shortest(text, amount)));
    stored.is_some() && parse_quantity(&wanted) == stored
}

/// The server leaves a few other spellings, such as `01`, as they came.
fn is_shortest(text: &str, (milli, _): (u128, bool)) -> bool {
    !text.contains('.') && (milli == 0 || !text.starts_with('0'))
}

/// Thousandths, and whether the suffix is binary. None for rare forms and for what the server rounds.
fn parse_quantity(text: &str) -> Option<(u128, bool)> {
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix).map(|power| power as u32);
    let (scale, binary) = match position(&["m", "", "k", "M", "G", "T", "P"]) {
        Some(power) => (1000u128.pow(power), false),
        None => (1000 * 1024u128.pow(position(&["Ki", "Mi", "Gi", "Ti", "Pi"])? + 1), true),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    // The server keeps `1.500` and `007` as written.
    if fraction.len() >= 3 && fraction.len().is_multiple_of(3) && whole != "0"
        || whole.len() > 1 && whole.starts_with('0')
        || number.ends_with('.')
    {
        return None;
    }
    let scaled = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(scale)?;
    let divisor = 10u128.checked_pow(fraction.len() as u32)?;
    scaled.is_multiple_of(divisor).then_some((scaled / divisor, binary))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_spelling_of_the_same_amount_matches() {
        for (wanted, live) in [
            (json!(0.5), "500m"),
            (json!(2), "2"),
            (json!("1000m"), "1"),
            (json!("1024Mi"), "1Gi"),
            (json!("1.5Gi"), "1536Mi"),
        ] {
            assert!(is_same_quantity(&wanted, &json!(live)), "{wanted}");
        }
        for (wanted, live) in [
            (json!("1Ki"), "1024"),
            (json!("1G"), "1Gi"),
            (json!("1e3"), "1k"),
            (json!("0.0001"), "1m"),
            (json!("x"), "y"),
        ] {
            assert!(!is_same_quantity(&wanted, &json!(live)), "{wanted}");
        }
    }
}
