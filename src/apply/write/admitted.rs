//! Tells an immutable field that the manifest changed from one that a webhook rewrote when the object was created.
//! Without this, such an object would fail, or be recreated, on every run.

use serde_json::Value;

use super::addresses;
use super::desired::Role;
use super::target::Target;
use crate::client::{Failure, RetryPolicy};
use crate::json::Json;
use crate::manifest::directives::DIGEST;
use crate::ownership::adoption::Adoption;
use crate::ownership::field_set::{self, is_leaf};

/// The manifest with the live values of the fields that admission rewrites. None if there are no such fields.
pub(super) async fn as_admitted(target: &Target<'_>, live: &Value) -> Result<Option<Value>, Failure> {
    let desired = &target.desired;
    if desired.role == Role::Patch {
        return Ok(None);
    }
    let is_same_manifest =
        live.annotation(DIGEST).is_some() && live.annotation(DIGEST) == desired.body.annotation(DIGEST);
    let admitted = if is_same_manifest { Some(live.clone()) } else { trial_twin(target, live).await? };
    let Some(admitted) = admitted else { return Ok(None) };
    let mut body = desired.body.clone();
    take_admitted(&mut body, live, &admitted, &Adoption::of(live, desired.applier()).ours);
    Ok((body != desired.body).then_some(body))
}

/// What the server would make of the manifest now. A trial under the object's own name would only be refused.
async fn trial_twin(target: &Target<'_>, live: &Value) -> Result<Option<Value>, Failure> {
    const LONGEST_STEM: usize = 40;
    let mut twin = addresses::without_held(&target.desired, live);
    let stem: String = target.desired.id.name.chars().take(LONGEST_STEM).collect();
    twin.set_metadata("name", format!("{stem}{:05}", fastrand::u32(..100_000)).into());
    match target.dry_run(target.create(&twin).without_warnings()).await {
        Ok(reply) => reply.object().map(Some),
        Err(failure) if failure.retry == RetryPolicy::UntilDeadline => Err(failure),
        Err(_) => Ok(None),
    }
}

/// Copies into `wanted` each live value that a dry-run creation also yields, since admission set that value.
fn take_admitted(wanted: &mut Value, live: &Value, admitted: &Value, ours: &Value) {
    for (_, selector, below) in field_set::children(ours) {
        let (stored, fresh) = (selector.find(live), selector.find(admitted));
        let Some(value) = selector.find_mut(wanted) else { continue };
        let is_empty_map = value.as_object().is_some_and(|members| members.is_empty());
        match (stored, fresh) {
            (Some(stored), Some(fresh)) if !is_leaf(below) => take_admitted(value, stored, fresh, below),
            (Some(stored), Some(fresh)) if stored == fresh && !is_empty_map => value.clone_from(stored),
            (None, None) => selector.remove(wanted),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_value_that_a_creation_would_give_again_is_kept() {
        let ours = json!({ "f:same": {}, "f:edited": {}, "f:stripped": {} });
        let mut wanted = json!({ "same": "app:1", "edited": "app:2", "stripped": true, "new": 1 });
        let live = json!({ "same": "mirror/app:1", "edited": "mirror/app:1" });
        take_admitted(
            &mut wanted,
            &live,
            &json!({ "same": "mirror/app:1", "edited": "mirror/app:2", "new": 1 }),
            &ours,
        );
        assert_eq!(wanted, json!({ "same": "mirror/app:1", "edited": "app:2", "new": 1 }));
    }
}
