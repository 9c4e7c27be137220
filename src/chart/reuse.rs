//! Decides whether a chart's generated values stay as they are live, or are all made anew.
//!
//! They stay while the input is unchanged and every object that holds one exists. They belong together, as a
//! certificate and its CA do, so if one is missing, all are written as rendered. A chart whose lookups failed is the
//! exception: it might have kept any of them, so each one that is live stays.

use serde_json::Value;

use super::generated;
use super::live::read_all;
use super::model::{Chart, Generated};
use super::release::{Release, Work};
use crate::client::Failure;
use crate::cluster::{Cluster, Read};
use crate::error::Problem;
use crate::kinds::{CONFIG_MAP, SECRET, runs_to_completion};
use crate::manifest::{Hook, HookEvent, Manifest};

/// `fresh` are the generated fields that this run has found. An upgrade makes new values, as in Helm.
pub(super) async fn keep_generated_values(
    cluster: &Cluster,
    chart: &Chart,
    release: &mut Release,
    fresh: &[Generated],
) -> Result<(), Failure> {
    let stored = release.stored.as_ref().filter(|stored| stored.digest == chart.release.digest);
    let must_keep = release.lookups.failure.is_some() || release.work == Work::Unrecorded;
    if stored.is_none() && release.work == Work::Hooks && !must_keep {
        return Ok(());
    }
    let recorded = stored.map_or(&[][..], |stored| &stored.generated);
    let located = generated::locate(&release.manifests, recorded.iter().chain(fresh));
    let in_run: Vec<_> =
        located.iter().filter(|(index, _)| release.keeps_values_of(&release.manifests[*index])).collect();
    let named: Vec<_> = in_run
        .iter()
        .map(|(index, entry)| generated::with_live_values(&release.manifests[*index], entry, &Value::Null).0)
        .collect();
    let found = read_all(cluster, release, named.iter()).await?;

    let (mut kept, mut missing) = (Vec::new(), None);
    for ((index, entry), found) in in_run.into_iter().zip(&found) {
        let live = found.found().map_or(&Value::Null, |live| &live.body);
        let (mut manifest, has_all) = generated::with_live_values(&release.manifests[*index], entry, live);
        let has_lost_a_key = !has_all && (manifest.id.is(SECRET) || manifest.id.is(CONFIG_MAP));
        match found {
            Read::Denied(_) => manifest.directives.role = manifest.role().creating_only(),
            // A Job goes by itself when its time to live is over.
            _ if runs_to_completion(&manifest.id) => {}
            Read::Found(_) if !has_lost_a_key => {}
            _ => missing = Some(release.place(&manifest.id)),
        }
        kept.push((*index, manifest));
    }
    if let (Some(missing), false) = (missing, must_keep) {
        if release.work == Work::Nothing {
            let cause = format!(
                "{missing} is missing or incomplete, so all generated values of {} are made anew",
                chart.source
            );
            cluster.run().warn(Problem::new(cause));
        }
        release.regenerate(located);
        return Ok(());
    }
    let has_kept = kept.iter().any(|(index, manifest)| manifest.json() != release.manifests[*index].json());
    if let (Some(failure), true) = (&release.lookups.failure, has_kept) {
        let cause = format!(
            "the generated values of {} stay as they are live, since it cannot look anything up: {failure}",
            chart.source
        );
        cluster.run().warn(Problem::new(cause).remedy("to have a value made anew, delete its object"));
    } else if let (Some(failure), Some(_)) = (&release.lookups.failure, chart.templates()) {
        cluster
            .run()
            .warn(Problem::new(format!("a lookup of {} cannot be done, and finds nothing: {failure}", chart.source)));
    }
    if release.work == Work::Hooks {
        release.record.generated = located.iter().map(|(_, entry)| entry.clone()).collect();
    }
    kept.into_iter().for_each(|(index, manifest)| release.manifests[index] = manifest);
    Ok(())
}

impl Release {
    /// Whether this run writes the manifest onto an object that stays. A Job that runs afresh has no use for old values.
    fn keeps_values_of(&self, manifest: &Manifest) -> bool {
        match (&manifest.hook, self.work) {
            (None, _) => true,
            (Some(_), Work::Nothing) => false,
            (Some(hook), Work::Unrecorded) => hook.has_event(HookEvent::Install),
            (Some(hook), Work::Hooks) => {
                hook.has_event(self.record.operation.event()) && !runs_to_completion(&manifest.id)
            }
        }
    }

    /// Lets the rendered values stand, so that a certificate still matches its CA. That includes a hook which an upgrade
    /// would write too, and not one that holds what an install makes once.
    fn regenerate(&mut self, located: Vec<(usize, Generated)>) {
        for (index, entry) in &located {
            let manifest = &mut self.manifests[*index];
            let stays_after_upgrades = |hook: &Hook| hook.has_event(HookEvent::Upgrade) && !hook.is_deleted_on_success;
            if self.work == Work::Nothing && !runs_to_completion(&manifest.id) {
                manifest.hook.take_if(|hook| stays_after_upgrades(hook));
            }
            let is_same =
                |recorded: &&mut Generated| (&recorded.kind, recorded.position) == (&entry.kind, entry.position);
            if let Some(recorded) = self.record.generated.iter_mut().find(is_same) {
                recorded.name.clone_from(&manifest.id.name);
            }
        }
    }
}
