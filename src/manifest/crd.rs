//! What a CustomResourceDefinition says about the kind that it defines.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Manifest;
use crate::id::GroupKind;
use crate::kinds::CRD;

/// Schemas are most of a CRD and are seldom needed, so they stay unparsed.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Definition {
    group: String,
    pub names: CrdNames,
    scope: String,
    preserve_unknown_fields: Option<bool>,
    #[serde(default)]
    versions: Vec<Version>,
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
    schema: Option<Box<RawValue>>,
}

impl Definition {
    /// None for other kinds, for a patch, and for a CRD so malformed that the server will refuse it.
    pub(crate) fn of(manifest: &Manifest) -> Option<Self> {
        if manifest.id.is(CRD) && !manifest.role().is_overlay() {
            Self::parse(manifest.json().as_bytes())
        } else {
            None
        }
    }

    pub(crate) fn parse(json: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Crd {
            spec: Definition,
        }
        serde_json::from_slice::<Crd>(json).ok().map(|crd| crd.spec)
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
        let raw = self.versions.iter().find(|found| found.name == version)?.schema.as_ref()?;
        serde_json::from_str::<Value>(raw.get()).ok()?.as_object_mut()?.remove("openAPIV3Schema")
    }
}
