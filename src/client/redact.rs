//! What to hide in the server's reply to one request. A webhook can say anything.
//!
//! The run's [`Masker`] knows the input's Secrets. A request that writes a Secret has its body's values as suspects, its
//! sender may add the live ones, and the transport adds the credential that it presented.

use serde_json::Value;

use crate::id::ObjectId;
use crate::kinds::SECRET;
use crate::manifest::secret_values;
use crate::mask::Masker;

/// The suspects of one request.
#[derive(Clone, Default)]
pub(crate) struct Secrets(pub(super) Vec<Vec<u8>>);

impl Secrets {
    /// The values in these versions of an object, if it is a Secret.
    pub(crate) fn of<'a>(id: &ObjectId, versions: impl IntoIterator<Item = &'a Value>) -> Self {
        Self(versions.into_iter().filter(|_| id.is(SECRET)).flat_map(secret_values).collect())
    }

    /// Also hides all that `masker` knows.
    pub(crate) fn redact(&self, masker: &Masker, message: &str, credential: Option<&str>) -> String {
        let suspects: Vec<_> = self.0.iter().cloned().chain(credential.map(Vec::from)).collect();
        masker.mask_with(message, &suspects)
    }
}

/// Hides a live Secret's values in all that the run says. The input does not have a value that is replaced or pruned.
pub(crate) fn hide_live_values(masker: &Masker, id: &ObjectId, object: &Value) {
    masker.add(Secrets::of(id, [object]).0);
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;
    use serde_json::json;

    use super::*;

    fn redact(value: &str, message: &str) -> String {
        Secrets::of(&ObjectId::new(SECRET, None, "s"), [&json!({ "data": { "key": BASE64_STANDARD.encode(value) } })])
            .redact(&Masker::default(), message, None)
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
