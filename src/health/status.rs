//! One look at the health of the input's objects.

use futures_util::future::join_all;

use super::cache::Cache;
use super::judgement::{Judgement, Outlook};
use super::options::WaitOptions;
use super::subject::Subject;
use super::wait::{Purpose, wait_until};
use crate::cluster::Cluster;
use crate::error::Error;
use crate::manifest::Input;
use crate::plan::{PlanOptions, Step};
use crate::report::{Health, Report};
use crate::resolve;

/// Reports the [`health`](Report::health) of each object of the input, in plan order.
///
/// # Errors
/// [`Error::Input`] and [`Error::Unreachable`]. An object that cannot be read is [`Health::Unknown`].
pub async fn status(cluster: &Cluster, input: &Input) -> Result<Report, Error> {
    status_with(cluster, input, &WaitOptions::default()).await
}

/// Like [`status`], with [`logs`](WaitOptions::logs). Nothing is awaited, so `ready_for` has no effect.
///
/// # Errors
/// As for [`status`].
pub async fn status_with(cluster: &Cluster, input: &Input, options: &WaitOptions) -> Result<Report, Error> {
    let plan = resolve::plan(cluster, input, &PlanOptions::default()).await?;
    let subject = async |step: &Step| match resolve::served(cluster, step).await {
        _ if step.manifest.directives.generated => Err(Health::Unknown.because("it has only a generateName")),
        Ok(Some(resource)) => {
            Ok(Subject::of(resource.place(&step.id, cluster.namespace()), resource, Some(&step.manifest)))
        }
        Ok(None) => Err(Health::Missing.because("the server does not have its kind")),
        Err(failure) => Err(Health::Unknown.because(format!("it cannot be read: {}", failure.message))),
    };
    let subjects = join_all(plan.steps.iter().map(subject)).await;
    let cache = Cache::new(cluster, Some(&plan), plan.steps.iter().map(|step| &step.id)).looking_once();
    let health = wait_until(&cache, Purpose::Readiness, options, |view| {
        let judge = |(step, subject): (&Step, &Result<Subject, _>)| {
            let mut judgement = match subject {
                Ok(subject) => subject.judge(view),
                Err(assessment) => Judgement::new(step.id.clone(), Clone::clone(assessment)),
            };
            judgement.entry.source = Some(step.manifest.source.clone());
            judgement
        };
        let mut judgements: Vec<_> = plan.steps.iter().zip(&subjects).map(judge).collect();
        presume_expired_jobs(&mut judgements);
        judgements
    });
    Ok(cluster.run().close(Report { health: health.await, stage_names: plan.stage_names(), ..Report::default() }))
}

/// A Job with a TTL leaves no trace once its events expire. If the rest of the input exists, the Job was applied too.
fn presume_expired_jobs(judgements: &mut [Judgement]) {
    let (untraced, others): (Vec<_>, Vec<_>) =
        judgements.iter_mut().partition(|judgement| judgement.outlook == Outlook::Untraced);
    if others.is_empty() || others.iter().any(|other| other.entry.health == Health::Missing) {
        return;
    }
    for job in untraced {
        job.entry.health = Health::Ready;
        job.entry.detail = "presumably removed by its TTL; how it ended is no longer on record".to_owned();
    }
}
