//! Shows from its metadata alone that a large object is as its manifest says.
//!
//! The digest shows what we sent. `managedFields` shows that nobody has changed or removed a field of ours since. What
//! the server or a webhook does to a write shows in neither, so the reply to each write is checked, and an object that
//! anyone else has written is read whole.

use super::api::ObjectApi;
use super::decide::Action;
use super::desired::Desired;
use super::write::{ObjectWrite, Sent};
use crate::apply::options::RunMode;
use crate::client::{Detail, Failure};
use crate::json::Json;
use crate::manifest::directives::DIGEST;
use crate::ssa::Live;
use crate::ssa::no_op::{is_no_op, owns_all};

/// Follows the digest of a manifest that was not stored as it is.
const ALTERED: &str = " altered";

/// `live` has only metadata.
pub(super) fn proves_unchanged(manifest: &Desired, live: &Live) -> bool {
    manifest.digest.is_some()
        && live.main_entries().all(|entry| entry.is_applied_by(&manifest.manager))
        && owns_all(manifest.config(), live)
}

/// A digest is no reason to write an object, so a new one comes only with another change.
pub(super) fn fit(write: &mut ObjectWrite<'_, impl ObjectApi>, live: &Live) {
    let Some(digest) = write.manifest.digest.clone().filter(|own| live.annotation(DIGEST) != Some(own)) else { return };
    match live.annotation(DIGEST) {
        Some(stored) => write.desired_mut().body.set_annotation(DIGEST, stored),
        None => write.desired_mut().body.remove_annotation(DIGEST),
    }
    let is_known_altered = live.annotation(DIGEST).is_some_and(|stored| stored.starts_with(&digest));
    if !is_known_altered && !matches!(write.decide(), Action::Nothing) {
        write.desired_mut().body.set_annotation(DIGEST, &digest);
    }
}

/// Voids the digest unless the object that was just written is as its manifest says.
pub(super) async fn confirm(write: &mut ObjectWrite<'_, impl ObjectApi>, stored: &Live) -> Result<(), Failure> {
    let Some(digest) = write.manifest.digest.clone().filter(|own| stored.annotation(DIGEST) == Some(own)) else {
        return Ok(());
    };
    let has_other_values = write.state.caveat.is_some() || write.state.body_before_webhook_values.is_some();
    let is_exact = !has_other_values && is_no_op(write.desired.config(), stored, false);
    // Such an object cannot be applied to, and is never proved unchanged.
    if is_exact || write.settings.mode != RunMode::Apply || write.desired.has_repeated_ports() {
        return Ok(());
    }
    write.note(Sent::MayHaveLanded);
    write.desired_mut().body.set_annotation(DIGEST, &format!("{digest}{ALTERED}"));
    write.apply(Detail::Metadata).await.map(drop)
}
