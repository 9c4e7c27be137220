//! Checks and converts Secrets locally, because the server quotes values that it cannot read.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, PAD, STANDARD};
use serde_json::{Map, Value};

use super::tree::Node;
use crate::error::{Problem, Source};
use crate::json::Json;

/// How each value that sops encrypted starts.
pub(super) const SOPS_CIPHERTEXT: &str = "ENC[AES256_GCM,";
const DECRYPT_FIRST: &str = "decrypt it on the way in: give <(sops decrypt FILE) as a PATH, \
    or 'command: [sops, decrypt, FILE]' as a source in a bootstrap file";

/// As lenient as the server: line breaks and spare bits are ignored.
pub(crate) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose =
        GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
    LENIENT.decode(text.replace(['\r', '\n'], "")).ok()
}

/// Manifests often hold a line break, `Cg==`, in the place of a CA that is injected later.
pub(crate) fn is_blank_ca_bundle(ca_bundle: &Value) -> bool {
    decode_base64(ca_bundle.text()).is_some_and(|bundle| bundle.trim_ascii().is_empty())
}

/// A key that Kubernetes would refuse may be a value in the wrong place, so the problem does not show the key.
pub(super) fn check_keys(secret: &Node, file: &Source) -> Result<(), Problem> {
    let is_valid = |key: &str| {
        (1..=253).contains(&key.len()) && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let maps = [Some(secret), secret.get("data"), secret.get("stringData")];
    let mut members = maps.into_iter().flatten().flat_map(Node::entries);
    match members.find(|(key, _)| !is_valid(key)) {
        None => Ok(()),
        Some((_, value)) => Err(Problem::new("a key is not valid; it is not shown, since it may hold a value")
            .remedy("write 'KEY: VALUE', with only letters, digits, '-', '_' and '.' in the key")
            .at(&file.at_line(value.key_line))),
    }
}

/// Refuses a document that sops encrypted. The kinds of sops operators, such as SopsSecret, are applied encrypted.
pub(super) fn refuse_encrypted(document: &Node, file: &Source) -> Result<(), Problem> {
    let is_encrypted = document.get("sops").is_some_and(|sops| sops.get("mac").is_some());
    let is_for_operator = document.get("kind").and_then(Node::text).is_some_and(|kind| kind.starts_with("Sops"));
    if !is_encrypted || is_for_operator {
        return Ok(());
    }
    Err(Problem::new("this document is encrypted with sops").remedy(DECRYPT_FIRST).at(&file.at_line(document.line)))
}

/// A renderer that builds a Secret from an encrypted file drops the `sops` key, and may put the ciphertext in base64.
pub(super) fn refuse_encrypted_values(secret: &Node, file: &Source) -> Result<(), Problem> {
    for member in ["data", "stringData"] {
        for (key, value) in secret.get(member).into_iter().flat_map(Node::entries) {
            let text = value.text().unwrap_or_default();
            let decoded = decode_base64(text).unwrap_or_default();
            if text.contains(SOPS_CIPHERTEXT) || String::from_utf8_lossy(&decoded).contains(SOPS_CIPHERTEXT) {
                let problem = Problem::new(format!("{key:?} in {member} is encrypted with sops"));
                return Err(problem.remedy(DECRYPT_FIRST).at(&file.at_line(value.line)));
            }
        }
    }
    Ok(())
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

/// The values in `data` and `stringData`, decoded.
pub(crate) fn secret_values(secret: &Value) -> impl Iterator<Item = Vec<u8>> {
    let decoded = |text: &str| decode_base64(text).unwrap_or_else(|| text.into());
    let encoded = secret["data"].entries().map(move |(_, value)| decoded(value.text()));
    encoded.chain(secret["stringData"].entries().map(|(_, value)| value.text().into()))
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
