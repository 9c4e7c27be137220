//! Checksums as people write them.

use ring::digest::{SHA256, digest};

use crate::error::Problem;

/// In lower-case hexadecimal.
pub(crate) fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn is_sha256(hex: &str) -> bool {
    hex.len() == 64 && hex.chars().all(|c| c.is_ascii_hexdigit())
}

/// `expected` is in lower case.
pub(crate) fn verify(bytes: &[u8], expected: &str) -> Result<(), Problem> {
    let actual = sha256(bytes);
    if actual == expected {
        return Ok(());
    }
    Err(Problem::new(format!("the checksum is wrong: the content's sha256 is {actual}, not {expected}"))
        .remedy("find out why the content changed before you update the checksum"))
}
