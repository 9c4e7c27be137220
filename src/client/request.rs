//! Requests as plain data, which can be sent again. Their methods, paths and parameters come from kube.

use bytes::Bytes;
use http::Method;
use kube::core::params::{
    DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions, ValidationDirective, WatchParams,
};
use kube::core::request::Error as BuildError;
use serde_json::{Value, json};

use super::resource::Resource;
use crate::error::Source;
use crate::id::ObjectId;
use crate::json::encode;
use crate::kinds::SECRET;
use crate::manifest::secret_values;

const JSON: &str = "application/json";

pub(crate) struct Request {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) query: Vec<(String, String)>,
    /// Why kube could not build the request. Sending then fails.
    pub(crate) defect: Option<Box<str>>,
    pub(crate) content_type: &'static str,
    pub(crate) accept: &'static str,
    pub(crate) body: Bytes,
    pub(crate) anonymous: bool,
    /// An urgent request does not queue behind other requests.
    pub(crate) urgent: bool,
    pub(crate) most_bytes: usize,
    /// Reading stops without a failure once the body is longer than this.
    pub(crate) cut_after: usize,
    pub(crate) reports_warnings: bool,
    pub(crate) secrets: Secrets,
    /// The object that the server's warnings are about.
    pub(crate) about: Option<Box<(ObjectId, Source)>>,
}

/// What to hide in the server's reply to one request. A webhook can say anything.
///
/// The run's masker knows the input's Secrets. A request that writes a Secret has its body's values as suspects, its
/// sender may add the live ones, and the transport adds the credential that it presented.
#[derive(Clone, Default)]
pub(crate) struct Secrets(pub Vec<Vec<u8>>);

impl Secrets {
    /// The values in these versions of an object, if it is a Secret.
    pub(crate) fn of<'a>(id: &ObjectId, versions: impl IntoIterator<Item = &'a Value>) -> Self {
        Self(versions.into_iter().filter(|_| id.is(SECRET)).flat_map(secret_values).collect())
    }
}

/// How much of each object a list or watch asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Detail {
    Whole,
    Metadata,
}

/// Part of a collection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Selection {
    /// None for all.
    pub namespace: Option<String>,
    pub labels: String,
    pub fields: String,
}

impl Selection {
    /// With more namespaces than this, one read of the whole cluster is tried before one of each namespace.
    pub(crate) const FEW_NAMESPACES: usize = 3;

    pub(crate) fn of(namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(str::to_owned), ..Self::default() }
    }

    /// A field selector's `KEY=VALUE`.
    pub(crate) fn field(key: &str, value: &str) -> String {
        format!("{key}={}", value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\="))
    }
}

impl Request {
    pub(crate) fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            query: Vec::new(),
            defect: None,
            content_type: JSON,
            accept: JSON,
            body: Bytes::new(),
            anonymous: false,
            urgent: false,
            most_bytes: 512 << 20,
            cut_after: usize::MAX,
            reports_warnings: true,
            secrets: Secrets::default(),
            about: None,
        }
    }

    fn built(built: Result<http::Request<Vec<u8>>, BuildError>) -> Self {
        let (head, body) = match built {
            Ok(request) => request.into_parts(),
            Err(error) => return Self { defect: Some(error.to_string().into()), ..Self::get("") },
        };
        let pairs = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned();
        let query = pairs.filter(|(_, value)| !value.is_empty()).collect();
        Self { method: head.method, query, body: body.into(), ..Self::get(head.uri.path()) }
    }

    /// The body is encoded here and not by kube, because the server reads an apply as YAML, which needs more escapes.
    fn carrying(self, content_type: &'static str, id: &ObjectId, body: &Value) -> Self {
        Self { content_type, body: encode(body).into(), secrets: Secrets::of(id, [body]), ..self }
    }

    pub(crate) fn collection(resource: &Resource, selection: &Selection) -> Self {
        let params = ListParams::default().labels(&selection.labels).fields(&selection.fields);
        Self::built(resource.requests(selection.namespace.as_deref()).list(&params))
    }

    pub(crate) fn watch(resource: &Resource, selection: &Selection, version: &str, seconds: u32) -> Self {
        let params = WatchParams::default().labels(&selection.labels).fields(&selection.fields).timeout(seconds);
        Self::built(resource.requests(selection.namespace.as_deref()).watch(&params, version))
    }

    pub(crate) fn apply(resource: &Resource, id: &ObjectId, body: &Value, manager: &str, force: bool) -> Self {
        // An apply refuses unknown fields regardless. `Ignore` spares the server a second parse to find repeated keys.
        let params =
            PatchParams { force, field_validation: Some(ValidationDirective::Ignore), ..PatchParams::apply(manager) };
        let built = resource.requests(id.namespace.as_deref()).patch(&id.name, &params, &Patch::Apply(()));
        Self::built(built).carrying("application/apply-patch+yaml", id, body)
    }

    pub(crate) fn create(resource: &Resource, id: &ObjectId, body: &Value, manager: &str) -> Self {
        let params = PostParams { field_manager: Some(manager.to_owned()), ..PostParams::default() };
        let built = resource.requests(id.namespace.as_deref()).create(&params, Vec::new());
        Self::built(built).carrying(JSON, id, body).with("fieldValidation", "Strict")
    }

    pub(crate) fn merge_patch(resource: &Resource, id: &ObjectId, patch: &Value, manager: &str) -> Self {
        let params = PatchParams { field_manager: Some(manager.to_owned()), ..PatchParams::default() };
        let built = resource.requests(id.namespace.as_deref()).patch(&id.name, &params, &Patch::Merge(()));
        Self::built(built).carrying("application/merge-patch+json", id, patch)
    }

    /// Deletes this very object and no successor of the same name. Without a policy, a Job's pods would be orphaned.
    pub(crate) fn delete(resource: &Resource, id: &ObjectId, uid: &str) -> Self {
        Self::delete_version(resource, id, uid, "")
    }

    /// Like `delete`, and only while the object has this resourceVersion, unless that is empty.
    pub(crate) fn delete_version(resource: &Resource, id: &ObjectId, uid: &str, version: &str) -> Self {
        Self::delete_as(DeleteParams::background(), resource, id, uid, version)
    }

    pub(crate) fn delete_as(how: DeleteParams, resource: &Resource, id: &ObjectId, uid: &str, version: &str) -> Self {
        let resource_version = (!version.is_empty()).then(|| version.to_owned());
        let params = how.preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version });
        Self::built(resource.requests(id.namespace.as_deref()).delete(&id.name, &params))
    }

    /// Sets a query parameter in place of any earlier value. An empty value changes nothing.
    pub(crate) fn with(mut self, name: &'static str, value: &str) -> Self {
        if !value.is_empty() {
            self.query.retain(|(earlier, _)| earlier != name);
            self.query.push((name.to_owned(), value.to_owned()));
        }
        self
    }

    pub(crate) fn dry_run(mut self, dry_run: bool) -> Self {
        if dry_run && self.method == Method::DELETE {
            // A deletion that has a body takes its options from there, and ignores the query.
            self.body = encode(&json!(DeleteParams::default().dry_run())).into();
        }
        self.with("dryRun", if dry_run { "All" } else { "" })
    }

    /// Asks for a reply with metadata only, which spares the server encoding the rest.
    pub(crate) fn metadata_only(self) -> Self {
        Self { accept: "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json", ..self }
    }

    /// Like `metadata_only`, for a list.
    pub(crate) fn metadata_list(self) -> Self {
        Self { accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json", ..self }
    }

    /// Drops the server's warnings, for a request that the user did not ask for.
    pub(crate) fn without_warnings(self) -> Self {
        Self { reports_warnings: false, ..self }
    }

    pub(crate) fn urgent(self) -> Self {
        Self { urgent: true, ..self }
    }

    pub(crate) fn reading_at_most(self, most_bytes: usize) -> Self {
        Self { most_bytes, ..self }
    }

    pub(crate) fn about(self, id: &ObjectId, source: &Source) -> Self {
        Self { about: Some(Box::new((id.clone(), source.clone()))), ..self }
    }

    /// Keeps these values out of whatever the server answers, as those of the body are.
    pub(crate) fn hiding(mut self, secrets: Secrets) -> Self {
        self.secrets.0.extend(secrets.0);
        self
    }

    pub(crate) fn path_and_query(&self) -> String {
        if self.query.is_empty() {
            return self.path.clone();
        }
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish();
        format!("{}?{query}", self.path)
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;

    use super::*;
    use crate::mask::Masker;

    fn redact(value: &str, message: &str) -> String {
        let secret = json!({ "data": { "key": BASE64_STANDARD.encode(value) } });
        Masker::default().mask_with(message, &Secrets::of(&ObjectId::new(SECRET, None, "s"), [&secret]).0)
    }

    #[test]
    fn values_go_in_every_spelling() {
        assert_eq!(redact("hunter2", "got hunter2 as aHVudGVyMg=="), "got *** as ***");
        assert_eq!(redact("first\nsecond<third", r#"got "first\nsecond\u003cthird""#), r#"got "***""#);
    }

    #[test]
    fn a_short_value_leaves_other_words_whole() {
        assert_eq!(redact("e", "denied: e"), "denied: ***");
    }
}
