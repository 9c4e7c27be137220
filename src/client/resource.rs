//! Where a kind is served.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::manifest::Definition;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Resource {
    pub kind: GroupKind,
    pub version: String,
    pub plural: String,
    pub namespaced: bool,
    /// It has a status subresource, so writes to the object ignore `status`.
    pub has_status: bool,
    pub short_names: Vec<String>,
}

impl Resource {
    pub(crate) fn defined_by(definition: &Definition, version: &str) -> Self {
        Self {
            kind: definition.kind(),
            version: version.to_owned(),
            plural: definition.names.plural.clone(),
            namespaced: definition.namespaced(),
            has_status: definition.has_status(version),
            short_names: definition.names.short_names.clone().unwrap_or_default(),
        }
    }

    /// A built-in kind, without asking discovery.
    pub(crate) fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self::new(GroupKind::new(&K::group(&()), &K::kind(&())), &K::version(&()), &K::plural(&()))
    }

    /// The kind is taken to be namespaced, unless it is a built-in one that is not.
    pub(crate) fn new(kind: GroupKind, version: &str, plural: &str) -> Self {
        let namespaced = !crate::kinds::is_cluster_scoped(&kind);
        Self {
            kind,
            version: version.into(),
            plural: plural.into(),
            namespaced,
            has_status: true,
            short_names: Vec::new(),
        }
    }

    /// The identity of an object of this kind.
    pub(crate) fn id_of(&self, object: &Value) -> ObjectId {
        self.kind.named(object.namespace(), object.name())
    }

    pub(crate) fn api_version(&self) -> String {
        self.kind.api_version(&self.version)
    }

    /// A kind is taken to be namespaced until it is served, so this drops the namespace if it is not.
    pub(crate) fn scoped(&self, id: &ObjectId) -> ObjectId {
        self.kind.named(id.namespace.as_deref().filter(|_| self.namespaced), &id.name)
    }

    pub(crate) fn collection_path(&self, namespace: Option<&str>) -> String {
        // These names may come from a CRD in the input, so each is escaped.
        let (api, plural) = (api_path(&self.kind.group, &self.version), segment(&self.plural));
        match namespace.filter(|_| self.namespaced) {
            Some(namespace) => format!("{api}/namespaces/{}/{plural}", segment(namespace)),
            None => format!("{api}/{plural}"),
        }
    }

    /// kube's builder of requests to this collection.
    pub(super) fn requests(&self, namespace: Option<&str>) -> kube::core::Request {
        kube::core::Request::new(self.collection_path(namespace))
    }

    pub(crate) fn object_path(&self, id: &ObjectId) -> String {
        format!("{}/{}", self.collection_path(id.namespace.as_deref()), segment(&id.name))
    }
}

pub(crate) fn api_path(group: &str, version: &str) -> String {
    match group {
        "" => format!("/api/{}", segment(version)),
        group => format!("/apis/{}/{}", segment(group), segment(version)),
    }
}

pub(crate) fn segment(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
    utf8_percent_encode(text, RESERVED)
}
