//! How kinds and objects are named.
//!
//! An `ObjectId` is a group, a kind, a namespace and a name. It has no API version, since all versions show one object.
//! Every layer uses it as its key, so an object of the input and one that the server lists compare equal.

use std::fmt;

use serde::Serialize;

/// A kind, whatever its API version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[non_exhaustive]
pub struct GroupKind {
    /// The API group; empty for the core group.
    pub group: String,
    /// The kind as manifests spell it, such as `Deployment`.
    pub kind: String,
}

impl GroupKind {
    pub(crate) fn new(group: &str, kind: &str) -> Self {
        Self { group: group.to_owned(), kind: kind.to_owned() }
    }

    /// The inverse of `Display`.
    pub(crate) fn parse(text: &str) -> Self {
        let (kind, group) = text.split_once('.').unwrap_or((text, ""));
        Self::new(group, kind)
    }

    /// For matching on.
    pub(crate) fn pair(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    pub(crate) fn api_version(&self, version: &str) -> String {
        match self.group.as_str() {
            "" => version.to_owned(),
            group => format!("{group}/{version}"),
        }
    }

    pub(crate) fn named(&self, namespace: Option<&str>, name: &str) -> ObjectId {
        ObjectId { kind: self.clone(), namespace: namespace.map(str::to_owned), name: name.to_owned() }
    }
}

/// `Deployment.apps`, or a bare `ConfigMap` in the core group.
impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.as_str() {
            "" => write!(f, "{}", self.kind),
            group => write!(f, "{}.{group}", self.kind),
        }
    }
}

/// Splits `apps/v1` into group and version.
pub(crate) fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// The identity of an object. The API version is no part of it: all versions show one object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[non_exhaustive]
pub struct ObjectId {
    /// Its kind.
    #[serde(flatten)]
    pub kind: GroupKind,
    /// Its namespace, unless it is cluster-scoped.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
}

impl ObjectId {
    pub(crate) fn new((group, kind): (&str, &str), namespace: Option<&str>, name: &str) -> Self {
        GroupKind::new(group, kind).named(namespace, name)
    }

    pub(crate) fn is(&self, kind: (&str, &str)) -> bool {
        self.kind.pair() == kind
    }

    /// Turns `PREFIX*` into a name, as the server does with a `generateName`.
    pub(crate) fn generate_name(&mut self) {
        const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        let prefix = self.name.trim_end_matches('*').chars().take(LONGEST_NAME_PREFIX);
        let suffix = (0..5).map(|_| char::from(ALPHABET[fastrand::usize(..ALPHABET.len())]));
        self.name = prefix.chain(suffix).collect();
    }

    /// The name that kubectl prints and accepts: `deployment.apps/web`.
    pub fn reference(&self) -> String {
        format!("{}/{}", self.kind.to_string().to_lowercase(), self.name)
    }
}

/// `deployment.apps/web (shop)`
impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} ({namespace})", self.reference()),
            None => f.write_str(&self.reference()),
        }
    }
}

/// The server cuts a `generateName` to this length before it adds five random characters.
pub(crate) const LONGEST_NAME_PREFIX: usize = 58;

/// Whether the text can be one segment of an API path, as every name must.
pub(crate) fn is_valid_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '%'])
}
