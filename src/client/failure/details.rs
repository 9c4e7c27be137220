//! What a failure is about, as data. Code decides by this, and never by a failure's message.

#[derive(Clone, Debug, Default)]
pub(crate) struct Details {
    /// The fields that the server refused.
    pub fields: Vec<RefusedField>,
    /// The other managers in a conflict.
    pub managers: Vec<ConflictingManager>,
    /// The object that does not exist, or the quota that is exceeded.
    pub blamed: Option<Blamed>,
    /// The user may not impersonate whom the request names.
    pub is_about_impersonation: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RefusedField {
    /// As the server spells it, without a leading dot: `spec.ports[0].name` or `spec.containers[name="web"].image`.
    pub path: String,
    pub reason: Refusal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// The schema has no such field.
    Unknown,
    Null,
    Immutable,
    /// The value is not allowed there. It may be allowed in a new object, or without some other field.
    NotAllowed,
    /// The field is missing, too long or repeated, or it names something that is not there.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ConflictingManager {
    pub manager: String,
    pub subresource: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Blamed {
    /// The end of its kind: `Role` stands for ClusterRole too.
    pub kind: &'static str,
    pub name: String,
}

impl Details {
    pub(crate) fn paths(&self, reason: Refusal) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(move |field| field.reason == reason).map(|field| field.path.as_str())
    }
}
