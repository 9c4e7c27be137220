//! One attempt at making one object as its manifest says: prepare, decide, and carry out.

use super::change::{Change, Effect};
use super::decide::{self, Action};
use super::path::Path;
use super::prior::Prior;
use super::result::Applied;
use super::target::{Sent, Target, Trail};
use super::writer::{Way, Writer};
use super::{admitted, compare, perform, preflight, prepare, preview, recreate};
use crate::apply::options::Validation;
use crate::client::failure::Refusal;
use crate::client::{Failure, Reason};
use crate::diff;
use crate::error::Problem;
use crate::health::Written;
use crate::manifest::directives::OnConflict;
use crate::plan::Step;
use crate::report::Outcome;

/// What is remembered from one attempt at an object to the next.
pub(super) struct Attempts<'a> {
    writer: &'a Writer<'a>,
    step: &'a Step,
    trail: &'a Trail,
    /// The object before this run. It is read once, so that a write whose reply was lost is still reported as a change.
    prior: Prior,
    /// Whether the object was read again after a conflict that the first read did not show.
    has_reread: bool,
    /// What a conflict keeps from being applied.
    pub conflict_diff: Option<String>,
}

impl<'a> Attempts<'a> {
    pub(super) fn new(writer: &'a Writer<'a>, step: &'a Step, trail: &'a Trail, prior: Prior) -> Self {
        let directives = &step.manifest.directives;
        // While the step waited for a stage or a dependency, a controller may have created the object.
        let has_waited = writer.way == Way::Write
            && (!step.depends_on.is_empty() || step.needs().any(|need| writer.plan.steps[need].phase != step.phase));
        let is_new =
            directives.generated || writer.progress.is_in_new_container(step) && !directives.patch && !has_waited;
        Self {
            writer,
            step,
            trail,
            prior: if is_new { Prior::Absent } else { prior },
            has_reread: false,
            conflict_diff: None,
        }
    }

    pub(super) async fn attempt(&mut self) -> Result<Applied, Failure> {
        let mut target = prepare::target(self.writer, self.step, self.trail, &mut self.prior).await?;
        let result = async {
            prepare::check_standing(&target, &self.prior).await?;
            let caveat = prepare::fit(&mut target, &mut self.prior).await?;
            let change = converge(&mut target, &self.prior).await?;
            if let Some(live) = self.prior.live().filter(|_| change.effect == Effect::Updated) {
                target.warn_of_other_applier(live);
            }
            Ok(Change { caveat: change.caveat.or(caveat), ..change })
        };
        match result.await {
            Ok(change) => Ok(self.applied(&target, change)),
            Err(failure) => Err(self.after_failure(target, failure).await),
        }
    }

    fn applied(&self, target: &Target<'_>, change: Change) -> Applied {
        let (desired, sent) = (&target.desired, self.trail.sent());
        let outcome = change.outcome(&target.resource, desired.role, &self.prior, sent);
        let after = self.prior.live().filter(|_| change.effect == Effect::None).unwrap_or(&change.after);
        let has_diff = self.writer.with_diffs && outcome != Outcome::Unchanged;
        let is_recreated = change.effect == Effect::Recreated || sent == Sent::Deleted;
        Applied {
            id: desired.id.clone(),
            outcome,
            resource: target.resource.clone(),
            written: Written::of(after),
            diff: has_diff.then(|| diff::unified(&target.resource, &desired.id, self.prior.live(), Some(after))),
            caveat: if is_recreated { Some("recreated".to_owned()) } else { change.caveat },
        }
    }

    async fn after_failure(&mut self, mut target: Target<'_>, failure: Failure) -> Failure {
        let may_give_way = target.desired.on_conflict == OnConflict::Yield
            || failure.details.managers.iter().any(|rival| rival.subresource.as_deref() == Some("scale"));
        match failure.reason {
            // The other manager may have written since the object was read.
            Reason::Conflict if may_give_way && !self.has_reread => {
                (self.prior, self.has_reread) = (Prior::Unread, true);
                failure.reclassified(Reason::Outdated)
            }
            Reason::Conflict if self.writer.with_diffs => {
                target.desired.on_conflict = OnConflict::Force;
                let forced = converge(&mut target, &self.prior).await;
                self.conflict_diff = forced.ok().and_then(|change| self.applied(&target, change).diff);
                failure
            }
            Reason::Denied
                if self.writer.with_diffs
                    && self.writer.way == Way::Preview
                    && !matches!(self.prior, Prior::Unreadable) =>
            {
                failure.remedy(
                    "a diff asks the server for a dry run of each write; with --read-only it needs only get and list",
                )
            }
            Reason::Outdated | Reason::Terminating => {
                self.prior = Prior::Unread;
                failure
            }
            Reason::NotFound => {
                self.prior = Prior::Unread;
                failure.reclassified(Reason::Outdated)
            }
            Reason::Throttled(_) => failure,
            // Someone else may create the object before the next attempt.
            _ if matches!(self.prior, Prior::Absent) && self.trail.sent() < Sent::MayHaveLanded => {
                self.prior = Prior::Unread;
                failure
            }
            _ => failure,
        }
    }
}

/// Updates the object, or recreates it where that is the only way and its manifest allows it.
async fn converge(target: &mut Target<'_>, prior: &Prior) -> Result<Change, Failure> {
    let (refusal, live) = match (update(target, prior).await, prior.live()) {
        (Err(failure), Some(live)) if decide::may_be_about_the_change(&failure) => (failure, live),
        (result, _) => return result,
    };
    let immutable = recreate::confirm_immutable(target, live, refusal).await?;
    if target.writer.way != Way::Compare
        && let Some(body) = admitted::as_admitted(target, live).await?
    {
        let mut as_admitted = target.clone();
        as_admitted.desired.body = body;
        match update(&mut as_admitted, prior).await {
            Err(failure) if decide::may_be_about_the_change(&failure) => {}
            result => return result,
        }
    }
    carry_out(target, prior, decide::decide_replacement(&target.desired, live, immutable)).await
}

async fn update(target: &mut Target<'_>, prior: &Prior) -> Result<Change, Failure> {
    loop {
        let action = decide::decide(&target.desired, prior);
        let may_repair = matches!(action, Action::Apply) && prior.live().is_some();
        let failure = match checked(target, prior, action).await {
            Ok(change) => return Ok(change),
            Err(failure) => failure,
        };
        if leave_out_refused(target, &failure) {
            continue;
        }
        if may_repair && decide::calls_for_repair(&failure) {
            return carry_out(target, prior, Action::Repair(Vec::new())).await;
        }
        return Err(failure);
    }
}

async fn checked(target: &Target<'_>, prior: &Prior, action: Action) -> Result<Change, Failure> {
    if !matches!(action, Action::Nothing | Action::Refuse(_)) {
        preflight::check(target).await?;
    }
    carry_out(target, prior, action).await
}

async fn carry_out(target: &Target<'_>, prior: &Prior, action: Action) -> Result<Change, Failure> {
    // Boxed, or each of thousands of waiting objects would carry the state of the rarest path.
    match target.writer.way {
        Way::Write => Box::pin(perform::carry_out(target, prior, action)).await,
        Way::Preview => Box::pin(preview::carry_out(target, prior, action)).await,
        Way::Compare => compare::carry_out(target, prior, action),
    }
}

/// Removes the nulls that the server refused, which a creation would ignore, and with `--validate warn` the unknown
/// fields. Returns whether the manifest lost any.
fn leave_out_refused(target: &mut Target<'_>, failure: &Failure) -> bool {
    let mut has_shrunk = false;
    for field in &failure.details.fields {
        let Some(path) = Path::resolve(&target.desired.body, &field.path) else { continue };
        let is_null = path.get(&target.desired.body).is_some_and(serde_json::Value::is_null);
        if field.reason == Refusal::Null && is_null {
            has_shrunk |= path.remove_from(&mut target.desired.body);
        } else if field.reason == Refusal::Unknown && target.writer.options.validation == Validation::Warn {
            has_shrunk |= path.remove_from(&mut target.desired.body);
            let cause = format!("the unknown field {path} is left out");
            target.warn(Problem::new(cause).remedy("check the field's spelling and indentation"));
        }
    }
    has_shrunk
}
