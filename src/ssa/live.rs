//! An object as the server returned it, with its metadata and `managedFields` parsed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::field_set::FieldSet;
use crate::json::Json;

#[derive(Clone)]
pub(crate) struct Live {
    pub meta: ObjectMeta,
    pub managers: Vec<ManagedFields>,
    /// The whole object, apart from `managedFields`.
    pub body: Value,
}

/// How a manager wrote its fields. The server treats one name under two operations as two managers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Operation {
    /// By server-side apply.
    Apply,
    /// By any other write.
    #[default]
    Update,
}

/// One entry of `managedFields`. It serialises as the server stores it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, tag = "fieldsType", rename = "FieldsV1", rename_all = "camelCase")]
pub(crate) struct ManagedFields {
    pub manager: String,
    pub operation: Operation,
    pub api_version: String,
    /// When the manager last changed a value, to the second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// Such as `status` or `scale`. It is empty for a write to the object itself.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subresource: String,
    #[serde(rename = "fieldsV1")]
    pub fields: FieldSet,
}

impl ManagedFields {
    /// Whether this is what `manager` has set on the object itself by server-side apply.
    pub(crate) fn is_applied_by(&self, manager: &str) -> bool {
        self.manager == manager && self.operation == Operation::Apply && self.subresource.is_empty()
    }

    pub(crate) fn with_fields(&self, fields: FieldSet) -> Self {
        Self { fields, ..self.clone() }
    }

    /// The server keeps one entry for each manager, operation, version and subresource.
    pub(crate) fn add_to(self, entries: &mut Vec<Self>) {
        let identity = |entry: &Self| {
            (entry.manager.clone(), entry.operation, entry.api_version.clone(), entry.subresource.clone())
        };
        match entries.iter_mut().find(|other| identity(other) == identity(&self)) {
            Some(same) => same.fields.unite(&self.fields),
            None => entries.push(self),
        }
    }
}

impl Live {
    /// None if the metadata is not what an API server sends.
    pub(crate) fn parse(mut body: Value) -> Option<Self> {
        let managers = body.take_metadata("managedFields").unwrap_or_default();
        let managers = Option::<Vec<ManagedFields>>::deserialize(managers).ok()?.unwrap_or_default();
        Some(Self { meta: ObjectMeta::deserialize(&body["metadata"]).ok()?, managers, body })
    }

    pub(crate) fn kind(&self) -> &str {
        self.body["kind"].text()
    }

    pub(crate) fn name(&self) -> &str {
        self.meta.name.as_deref().unwrap_or_default()
    }

    pub(crate) fn uid(&self) -> &str {
        self.meta.uid.as_deref().unwrap_or_default()
    }

    pub(crate) fn resource_version(&self) -> &str {
        self.meta.resource_version.as_deref().unwrap_or_default()
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.meta.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.meta.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }

    pub(crate) fn applied_by(&self, manager: &str) -> Option<&ManagedFields> {
        self.managers.iter().find(|entry| entry.is_applied_by(manager))
    }

    /// The entries of writes to the object itself, and not to a subresource.
    pub(crate) fn main_entries(&self) -> impl Iterator<Item = &ManagedFields> {
        self.managers.iter().filter(|entry| entry.subresource.is_empty())
    }

    /// An object with this content, and with an entry for each `(manager, operation, fields)`.
    #[cfg(test)]
    pub(crate) fn for_test(mut content: Value, owners: &[(&str, &str, Value)]) -> Self {
        let entry = |(manager, operation, fields): &(&str, &str, Value)| serde_json::json!({ "manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": fields });
        content["metadata"]["name"] = "a".into();
        content["metadata"]["managedFields"] = owners.iter().map(entry).collect();
        Self::parse(content).unwrap()
    }
}
