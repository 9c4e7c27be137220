//! Where a kind is served.

use kube::core::{ApiResource, DynamicObject, Resource as _};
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
        let known = ApiResource::erase::<K>(&());
        Self::new(GroupKind::new(&known.group, &known.kind), &known.version, &known.plural)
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
        // These names may come from a CRD in the input, and kube puts them into the path as they are.
        let mut escaped = ApiResource::from(self);
        for name in [&mut escaped.group, &mut escaped.version, &mut escaped.plural] {
            let text = segment(name).to_string();
            *name = text;
        }
        escaped.api_version = GroupKind::new(&escaped.group, &escaped.kind).api_version(&escaped.version);
        let namespace = if self.namespaced { namespace.map(|namespace| segment(namespace).to_string()) } else { None };
        DynamicObject::url_path(&escaped, namespace.as_deref())
    }

    /// kube's builder of requests to this collection.
    pub(super) fn requests(&self, namespace: Option<&str>) -> kube::core::Request {
        kube::core::Request::new(self.collection_path(namespace))
    }

    pub(crate) fn object_path(&self, id: &ObjectId) -> String {
        format!("{}/{}", self.collection_path(id.namespace.as_deref()), segment(&id.name))
    }
}

impl From<&Resource> for ApiResource {
    fn from(resource: &Resource) -> Self {
        Self {
            group: resource.kind.group.clone(),
            version: resource.version.clone(),
            api_version: resource.api_version(),
            kind: resource.kind.kind.clone(),
            plural: resource.plural.clone(),
        }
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
