//! Applies a stage's patches and absent marks to the manifests of that stage.
//!
//! Such an overlay is used up here. One that finds no manifest is about a live object, and becomes a step of the plan.
//! An object's namespace may be known only late, so this is done on loading, on rendering a chart, and on planning.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};

use super::directives::{PATCH, Role};
use super::hooks::HookHandling;
use super::load::{Batch, Loader};
use super::model::Manifest;
use super::text::Text;
use crate::error::Problem;
use crate::id::ObjectId;
use crate::json::{Json, encode};
use crate::ssa::strategic::patched;

/// A stage, and an object as the caller places it.
type Target = (usize, ObjectId);

/// The overlays of each object, in input order.
pub(crate) struct Overlays<F> {
    by_target: HashMap<Target, Vec<Manifest>>,
    id_of: F,
}

impl<F: Fn(&Manifest) -> ObjectId> Overlays<F> {
    pub(crate) fn among<M: Borrow<Manifest>>(manifests: &[M], id_of: F) -> Self {
        let mut by_target = HashMap::<_, Vec<_>>::new();
        for overlay in manifests.iter().map(M::borrow).filter(|own| own.role().is_overlay()) {
            by_target.entry((overlay.stage, id_of(overlay))).or_default().push(overlay.clone());
        }
        Self { by_target, id_of }
    }

    /// Patches or drops each manifest that has an overlay, and drops those overlays. Returns their objects.
    pub(crate) fn apply<M>(&self, manifests: &mut Vec<M>, problems: &mut Vec<Problem>) -> HashSet<Target>
    where
        M: Borrow<Manifest> + From<Manifest>,
    {
        let mut found = HashSet::new();
        if self.by_target.is_empty() {
            return found;
        }
        let target = |manifest: &Manifest| (manifest.stage, (self.id_of)(manifest));
        for own in std::mem::take(manifests) {
            let manifest = own.borrow();
            match self.by_target.get(&target(manifest)).filter(|_| !manifest.role().is_overlay()) {
                None => manifests.push(own),
                Some(overlays) => {
                    found.insert(target(manifest));
                    let merge = |manifest, overlay| merge(manifest, overlay, problems);
                    manifests.extend(overlays.iter().try_fold(manifest.clone(), merge).map(M::from));
                }
            }
        }
        manifests.retain(|own| !own.borrow().role().is_overlay() || !found.contains(&target(own.borrow())));
        found
    }
}

/// None if the object is left out.
fn merge(manifest: Manifest, overlay: &Manifest, problems: &mut Vec<Problem>) -> Option<Manifest> {
    if overlay.role() == Role::Absent {
        return None;
    }
    let mut patch = overlay.body();
    patch.remove_annotation(PATCH);
    patch.take_metadata("namespace");
    patch["apiVersion"] = manifest.id.kind.api_version(&manifest.version).into();
    let mut found = Vec::new();
    let merged = match patched(&manifest.id, &manifest.body(), &patch, None) {
        Ok(body) => read_again(&manifest, encode(&body), &mut found),
        Err(problem) => {
            found.push(problem);
            None
        }
    };
    problems.extend(found.into_iter().map(|problem| problem.at(&overlay.source).about(&overlay.id)));
    let patched_at = [manifest.patched_at, vec![overlay.source.clone()]].concat();
    merged.map(|merged| Manifest { patched_at, ..merged })
}

/// A patch may have changed the annotations that steer bootapply, or made the object a hook.
fn read_again(before: &Manifest, json: String, problems: &mut Vec<Problem>) -> Option<Manifest> {
    let Manifest { id, source, stage, batch, has_variables, hooks, .. } = before.clone();
    let (name, texts) = (source.clone(), vec![Text::new(source.clone(), json)]);
    let text = Batch { name, position: batch, stage, is_rendered: true, has_variables: false, hooks, texts };
    let read = Loader::default().parse_batches(&[text], problems, &mut Vec::new()).pop()?;
    let mut merged = Manifest { id, source, has_variables, ..read };
    merged.directives.adopt_from = before.directives.adopt_from;
    match before.hook.as_ref().and_then(|hook| hook.due) {
        Some((timing, event)) if hooks == HookHandling::ByRelease => merged.due_at(timing, event),
        _ => Some(merged),
    }
}
