//! `delete` and `release`, the two ways for objects to leave our care.

use std::io::{IsTerminal, stderr, stdin};
use std::mem::take;

use bootapply::{DeleteOptions, Deletion, Error, FIELD_MANAGER, Outcome, Problem, Report};
use clap::Args;

use crate::cli::args::{DryRunArgs, ManifestArgs, TextOrJson, usage};
use crate::cli::output::{Ending, Exit};
use crate::cli::session::Session;

#[derive(Args)]
#[command(mut_arg("dry_run", |arg| arg.help(
    "Only list what would go; the server is not asked whether it would allow the deletions"
)))]
#[command(after_help = "\
Examples:
  bootapply delete manifests/ --dry-run
  bootapply delete --applyset platform --yes --wait")]
pub struct DeleteArgs {
    /// Without PATH, delete this set's members and then its parent; with PATH, the set that the objects are in
    #[arg(long, value_name = "NAME")]
    applyset: Option<String>,
    /// The field manager that applied the objects
    #[arg(long, env = "BOOTAPPLY_FIELD_MANAGER", value_name = "NAME", default_value = FIELD_MANAGER)]
    field_manager: String,
    /// Do not ask; needed where there is no terminal
    #[arg(short, long)]
    yes: bool,
    /// Wait until every object is gone
    #[arg(long, env = "BOOTAPPLY_WAIT")]
    wait: bool,
    #[command(flatten)]
    pub dry_run: DryRunArgs,
    #[command(flatten)]
    pub format: TextOrJson,
    #[command(flatten)]
    manifests: ManifestArgs,
}

impl DeleteArgs {
    pub async fn run(&self, session: &Session) -> Result<Ending, Error> {
        let must_ask = !self.yes && !self.dry_run.is_on();
        if must_ask && (!stdin().is_terminal() || !stderr().is_terminal() || self.manifests.reads_stdin()) {
            return Err(usage(
                "there is no terminal on which to confirm the deletion",
                "pass --yes, or --dry-run to see what would go",
            ));
        }
        let mut options = DeleteOptions::default();
        (options.field_manager, options.applyset) = (self.field_manager.clone(), self.applyset.clone());
        // Every stage is read, since one that is left out may hold the same objects.
        let mut loading = self.manifests.options()?;
        (options.only_stages, options.skip_stages) = (take(&mut loading.only_stages), take(&mut loading.skip_stages));
        let (input, cluster) = session.load_unless_whole_set(&self.manifests, loading, self.applyset.is_some()).await?;
        let deletion = Deletion::new(&cluster, input.as_ref(), &options).await?;
        let mut report = deletion.preview();
        if self.dry_run.is_on() {
            report.results.iter().for_each(|result| session.printer.result(result));
        } else if must_ask && report.count(Outcome::Deleted) > 0 && !confirm(session, &report).await {
            return Err(Error::Cluster(Problem::new("the deletion was not confirmed, so nothing is deleted")));
        } else {
            report = deletion.execute(self.wait).await?;
        }
        Ok(Ending::reported(Exit::of_report(&report), report))
    }
}

async fn confirm(session: &Session, preview: &Report) -> bool {
    let to_delete = preview.results.iter().filter(|result| result.outcome == Outcome::Deleted);
    for result in to_delete {
        let along = result.cause.as_ref().map(|cause| format!(", {cause}")).unwrap_or_default();
        session.printer.note(&format!("  {}{along}", result.object));
    }
    for hook in preview.results.iter().filter(|result| result.outcome == Outcome::Created) {
        session.printer.note(&format!("  the hook {} will run", hook.object));
    }
    session
        .printer
        .ask(&format!("Delete these {} objects, with all that they hold? [y/N] ", preview.count(Outcome::Deleted)));
    let answer = tokio::task::spawn_blocking(|| stdin().lines().next());
    let answer = tokio::time::timeout(session.connection.timeout, answer).await;
    matches!(answer, Ok(Ok(Some(Ok(line)))) if matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
}

#[derive(Args)]
#[command(after_help = "\
It takes the set's label, and the field manager's entry and owner references, off each object.
Every other value stays.
Drop the objects from the input afterwards, or the next apply takes them back.

Examples:
  bootapply release manifests/ingress/ --dry-run
  bootapply release --applyset platform")]
pub struct ReleaseArgs {
    /// Without PATH, release this set's members and delete its parent; with PATH, refuse other sets' members
    #[arg(long, value_name = "NAME")]
    applyset: Option<String>,
    /// The field manager that applied the objects
    #[arg(long, env = "BOOTAPPLY_FIELD_MANAGER", value_name = "NAME", default_value = FIELD_MANAGER)]
    field_manager: String,
    #[command(flatten)]
    pub dry_run: DryRunArgs,
    #[command(flatten)]
    pub format: TextOrJson,
    #[command(flatten)]
    manifests: ManifestArgs,
}

impl ReleaseArgs {
    pub async fn run(&self, session: &Session) -> Result<Ending, Error> {
        let mut options = DeleteOptions::default();
        (options.field_manager, options.applyset) = (self.field_manager.clone(), self.applyset.clone());
        let (input, cluster) =
            session.load_unless_whole_set(&self.manifests, self.manifests.options()?, self.applyset.is_some()).await?;
        let report = bootapply::release(&cluster, input.as_ref(), &options, self.dry_run.is_on()).await?;
        Ok(Ending::reported(Exit::of_report(&report), report))
    }
}
