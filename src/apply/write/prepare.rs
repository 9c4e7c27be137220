//! Reads what one attempt needs, and builds the object that it is to write.

use serde_json::json;

use super::adjust::{self, Rescale};
use super::body;
use super::decide::{self, Action};
use super::desired::{Desired, Role};
use super::lookups::Known;
use super::prior::Prior;
use super::target::{Target, Trail, listed};
use super::writer::{Way, Writer};
use crate::client::{Failure, Reason, Secrets};
use crate::error::Problem;
use crate::json::Json;
use crate::kinds::NAMESPACE;
use crate::manifest::directives::OnConflict;
use crate::ownership::managed_fields::entries;
use crate::ownership::marks::PART_OF;
use crate::ownership::predecessors::patch_manager;
use crate::plan::Step;
use crate::resolve;

/// Builds the object to write. It also reads the live object into `prior`.
pub(super) async fn target<'a>(
    writer: &'a Writer<'a>,
    step: &'a Step,
    trail: &'a Trail,
    prior: &mut Prior,
) -> Result<Target<'a>, Failure> {
    let (options, directives) = (writer.options, &step.manifest.directives);
    let resource = resolve::resource(writer.cluster, writer.plan, step).await?;
    let id = resource.place(&step.id, writer.cluster.namespace());
    prior.read(writer.cluster, &resource, &id).await?;

    let role = match (directives.patch, options.creates_only(step)) {
        (true, true) if prior.live().is_some() => Role::CreateOnly,
        (true, _) => Role::Patch,
        (false, true) => Role::CreateOnly,
        (false, false) => Role::Whole,
    };
    let schema = writer.schema(step);
    let (mut body, warnings) = body::prepare(&step.manifest, &id, resource.has_status, schema.as_deref())?;
    if let Some(set) = writer.set_of(step) {
        set.label(&mut body);
    }
    let secrets = Secrets::of(&id, prior.live().into_iter().chain([&body]));
    let desired = Desired {
        id,
        body,
        schema,
        role,
        manager: if directives.patch { patch_manager(&options.field_manager) } else { options.field_manager.clone() },
        adopt_from: options.adopt_from.clone(),
        on_conflict: options.on_conflict_of(step),
        may_recreate: directives.recreate,
    };
    let target = Target { writer, step, trail, resource, desired, secrets };
    warnings.into_iter().for_each(|warning| target.warn(warning));
    Ok(target)
}

/// Checks that the object may be written by this run at all.
pub(super) async fn check_standing(target: &Target<'_>, prior: &Prior) -> Result<(), Failure> {
    let (writer, step) = (target.writer, target.step);
    let set = writer.set_of(step);
    let live = match prior {
        Prior::Present(live) => live,
        Prior::Unreadable if set.is_some() => {
            return Err(Failure::new(Reason::Denied, "it cannot be read, so it may belong to another set")
                .remedy("allow 'get' on it"));
        }
        Prior::Unreadable if writer.with_diffs && target.desired.role == Role::Whole => {
            return Err(decide::unreadable("compared"));
        }
        _ => return Ok(()),
    };
    let is_namespace_in_input = step.needs().any(|need| writer.plan.steps[need].id.is(NAMESPACE));
    if let Some(namespace) =
        target.desired.id.namespace.as_deref().filter(|_| !is_namespace_in_input && !live.is_terminating())
    {
        writer.lookups.check_namespace(namespace).await?;
    }
    match set {
        Some(set) => set.admit(writer.cluster, live).await?,
        // If the label stayed, an object that was moved to another input would be pruned from under that input.
        None if target.desired.role == Role::Whole && live.label(PART_OF).is_some() => {
            let problem = Problem::new("it is a member of a set, and an apply without --applyset takes it out of that");
            target.warn_once_a_run(problem.remedy("to put it back, apply the whole set with --applyset"));
        }
        None => {}
    }
    Ok(())
}

/// Fits the manifest to the live object. Returns a caveat for the result.
pub(super) async fn fit(target: &mut Target<'_>, prior: &mut Prior) -> Result<Option<String>, Failure> {
    adjust::mark_digest(&mut target.desired, prior);
    if target.desired.role == Role::CreateOnly {
        return Ok(None);
    }
    reveal_ownership(target, prior).await?;
    let Some(live) = prior.live() else { return Ok(None) };
    let mut caveat = None;
    if let Some(rescale) = adjust::rescale(&target.desired, live) {
        let reason = match target.writer.lookups.is_autoscaled(&target.desired.id).await? {
            Known::As(is_autoscaled) => is_autoscaled.then_some("replicas left to its autoscaler"),
            Known::Hidden if adjust::was_autoscaled(live) => Some("replicas left to its autoscaler"),
            Known::Hidden => {
                (rescale == Rescale::ToDefault).then_some("replicas kept, since its autoscalers cannot be listed")
            }
        };
        if let Some(reason) = reason {
            adjust::keep_replicas(&mut target.desired, live);
            caveat = Some(reason.to_owned());
        }
    }
    if target.desired.on_conflict == OnConflict::Yield {
        let yielded = adjust::yield_conflicts(&mut target.desired, live);
        if !yielded.is_empty() {
            let cause = format!("it yields {}", listed(&yielded));
            target.warn(
                Problem::new(cause)
                    .remedy("the other manager's value stays; to silence this, drop the field from the manifest"),
            );
        }
    }
    adjust::mark_maker(&mut target.desired, prior);
    Ok(caveat)
}

/// An object without `managedFields` has them made up by the first apply. A dry run that sets nothing shows them.
async fn reveal_ownership(target: &Target<'_>, prior: &mut Prior) -> Result<(), Failure> {
    let desired = &target.desired;
    let is_untracked = prior.live().is_some_and(|live| entries(live).next().is_none());
    if !is_untracked
        || desired.role != Role::Whole
        || target.writer.way == Way::Compare
        || matches!(decide::decide(desired, prior), Action::Nothing | Action::Refuse(_))
    {
        return Ok(());
    }
    let empty = json!({ "apiVersion": desired.body["apiVersion"], "kind": desired.body["kind"], "metadata": { "name": desired.id.name } });
    match (target.dry_run(target.apply_of(&empty, false).metadata_only().without_warnings()).await, prior) {
        (Ok(reply), Prior::Present(live)) => {
            live.set_metadata("managedFields", reply.object()?["metadata"]["managedFields"].take())
        }
        // The write itself will meet this refusal, or mend its cause.
        (Err(failure), _) if failure.retry != crate::client::RetryPolicy::Never => return Err(failure),
        _ => {}
    }
    Ok(())
}
