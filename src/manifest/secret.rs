//! Checks and converts Secrets locally, because the server quotes values that it cannot read.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, PAD, STANDARD};
use serde_json::{Map, Value};

use super::tree::Node;
use crate::error::{Problem, Source};
use crate::json::Json;

/// As lenient as the server: line breaks and spare bits are ignored.
pub(crate) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose =
        GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
    LENIENT.decode(text.replace(['\r', '\n'], "")).ok()
}

pub(super) fn check_base64(secret: &Node, file: &Source) -> Vec<Problem> {
    let entries = secret.get("data").map_or(&[][..], Node::entries).iter();
    entries
        .filter(|(_, value)| value.text().is_some_and(|text| decode_base64(text).is_none()))
        .map(|(key, value)| {
            Problem::new(format!("{key:?} in data is not base64"))
                .remedy("encode it, or move it to stringData")
                .at(&file.at_line(value.line))
        })
        .collect()
}

/// Leaves all values in `data`, spelt as the server returns them. The server records no owner for
/// keys that arrive through `stringData`, so it would never remove one that the manifest drops.
pub(crate) fn move_string_data(secret: &mut Value) {
    let encoded = secret["data"].entries().map(|(key, value)| (key, decode_base64(value.text()).unwrap_or_default()));
    let plain = secret["stringData"].entries().map(|(key, value)| (key, value.text().as_bytes().to_vec()));
    let data: Map<_, _> =
        encoded.chain(plain).map(|(key, bytes)| (key.clone(), STANDARD.encode(bytes).into())).collect();
    if let Some(members) = secret.as_object_mut() {
        members.remove("stringData");
        members.remove("data");
        if !data.is_empty() {
            members.insert("data".to_owned(), data.into());
        }
    }
}
