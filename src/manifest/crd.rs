//! What a CustomResourceDefinition says about the kind that it defines.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Manifest;
use crate::id::GroupKind;
use crate::kinds::CRD;

/// Schemas are most of a CRD and are seldom needed, so they stay in its text.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Definition {
    group: String,
    pub names: CrdNames,
    scope: String,
    preserve_unknown_fields: Option<bool>,
    #[serde(default)]
    versions: Vec<Version>,
    #[serde(skip)]
    json: Arc<str>,
}

#[derive(Deserialize)]
struct Crd<S> {
    spec: S,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CrdNames {
    pub kind: String,
    pub plural: String,
    pub short_names: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
struct Version {
    name: String,
    served: Option<bool>,
    #[serde(default)]
    subresources: Value,
}

impl Definition {
    /// None for other kinds, for a patch, and for a CRD so malformed that the server will refuse it.
    pub(crate) fn of(manifest: &Manifest) -> Option<Self> {
        if manifest.id.is(CRD) && !manifest.role().is_overlay() { Self::parse(manifest.json.clone()) } else { None }
    }

    pub(crate) fn parse(json: Arc<str>) -> Option<Self> {
        let Crd { spec } = serde_json::from_str::<Crd<Self>>(&json).ok()?;
        Some(Self { json, ..spec })
    }

    pub(crate) fn kind(&self) -> GroupKind {
        GroupKind::new(&self.group, &self.names.kind)
    }

    pub(crate) fn namespaced(&self) -> bool {
        self.scope == "Namespaced"
    }

    /// Only a CRD that was first made through the beta API can keep every unknown field.
    pub(crate) fn prunes(&self) -> bool {
        self.preserve_unknown_fields != Some(true)
    }

    pub(crate) fn served(&self) -> impl Iterator<Item = &str> {
        self.versions.iter().filter(|version| version.served == Some(true)).map(|version| version.name.as_str())
    }

    pub(crate) fn has_status(&self, version: &str) -> bool {
        self.versions.iter().any(|found| found.name == version && found.subresources["status"].is_object())
    }

    pub(crate) fn schema(&self, version: &str) -> Option<Value> {
        #[derive(Deserialize)]
        struct Spec<'a> {
            #[serde(borrow)]
            versions: Vec<WithSchema<'a>>,
        }
        #[derive(Deserialize)]
        struct WithSchema<'a> {
            name: String,
            #[serde(borrow)]
            schema: Option<&'a RawValue>,
        }
        let Crd { spec } = serde_json::from_str::<Crd<Spec<'_>>>(&self.json).ok()?;
        let raw = spec.versions.iter().find(|found| found.name == version)?.schema?;
        serde_json::from_str::<Value>(raw.get()).ok()?.as_object_mut()?.remove("openAPIV3Schema")
    }
}
