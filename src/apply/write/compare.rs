//! Carries an action out without any request, by comparing the manifest with the fields that we own.

use super::change::{Change, Effect};
use super::decide::{Action, refuse_conflicts};
use super::merge;
use super::path::Path;
use super::prior::Prior;
use super::target::Target;
use crate::client::{Failure, Reason};
use crate::ownership::adoption::{Adoption, last_applied};
use crate::ownership::field_set;

pub(super) fn carry_out(target: &Target<'_>, prior: &Prior, action: Action) -> Result<Change, Failure> {
    let in_the_way = match action {
        Action::Nothing => return Ok(Change::none()),
        Action::Refuse(failure)
            if failure.reason == Reason::Missing && target.writer.progress.is_in_new_container(target.step) =>
        {
            return Ok(Change { effect: Effect::Updated, ..predicted(target, prior, &[]) });
        }
        Action::Refuse(failure) => return Err(failure),
        Action::Recreate => return Ok(Change { effect: Effect::Recreated, ..predicted(target, prior, &[]) }),
        Action::Repair(in_the_way) => in_the_way,
        Action::Create | Action::Apply | Action::Adopt => Vec::new(),
    };
    if let Some(live) = prior.live() {
        refuse_conflicts(&target.desired, live)?;
    }
    Ok(predicted(target, prior, &in_the_way))
}

/// The change as far as it can be told without the server.
pub(super) fn predicted(target: &Target<'_>, prior: &Prior, in_the_way: &[Path]) -> Change {
    let desired = &target.desired;
    let Some(live) = prior.live() else { return Change::new(Effect::Created, desired.body.clone()) };
    let mut ownership = Adoption::of(live, desired.applier());
    let earlier_manifest = last_applied(&desired.id, live);
    if ownership.is_due() && !earlier_manifest.is_null() {
        // kubectl owns the defaults too. The server would put those back, so their removal is not shown.
        ownership.ours = field_set::split(&ownership.ours, &[&earlier_manifest]).0;
    }
    let mut after = merge::merged(desired, live, &ownership, None);
    for path in in_the_way {
        path.remove_from(&mut after);
    }
    Change::new(Effect::Updated, after)
}
