//! What to hide in the server's reply to one request. A webhook can say anything.
//!
//! The run's [`Masker`] knows the input's Secrets. A request about a Secret adds that Secret's values as suspects, the
//! live ones too, and the transport adds the credential that it presented.

use serde_json::Value;

use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::SECRET;
use crate::manifest::decode_base64;
use crate::mask::Masker;

#[derive(Clone, Default)]
pub(crate) struct Secrets {
    /// As they stand in a Secret's `data`. They are decoded only when there is a message.
    encoded: Vec<String>,
    masker: Option<Masker>,
}

impl Secrets {
    /// The values in these versions of an object, if it is a Secret.
    pub(crate) fn of<'a>(id: &ObjectId, versions: impl IntoIterator<Item = &'a Value>) -> Self {
        if !id.is(SECRET) {
            return Self::default();
        }
        let values = versions.into_iter().flat_map(|secret| secret["data"].entries());
        Self { encoded: values.map(|(_, value)| value.text().to_owned()).collect(), masker: None }
    }

    /// Also hides all that the run's masker knows.
    pub(crate) fn include(&mut self, masker: &Masker) {
        self.masker = Some(masker.clone());
    }

    pub(crate) fn redact(&self, message: &str, credential: Option<&str>) -> String {
        let values = self.encoded.iter().map(|text| decode_base64(text).unwrap_or_else(|| text.clone().into_bytes()));
        let suspects: Vec<_> = values.chain(credential.map(Vec::from)).collect();
        self.masker.clone().unwrap_or_default().mask_with(message, &suspects)
    }
}

/// Hides a live Secret's values in all that the run says. The input does not have a value that is replaced or pruned.
pub(crate) fn hide_live_values(masker: &Masker, id: &ObjectId, object: &Value) {
    if id.is(SECRET) {
        masker.add(object["data"].entries().filter_map(|(_, value)| decode_base64(value.text())));
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;
    use serde_json::json;

    use super::*;

    fn redact(value: &str, message: &str) -> String {
        Secrets::of(&ObjectId::new(SECRET, None, "s"), [&json!({ "data": { "key": BASE64_STANDARD.encode(value) } })])
            .redact(message, None)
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
