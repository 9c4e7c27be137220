use bootapply::{Error, FIELD_MANAGER, ReleaseOptions};
use clap::Args;

use crate::cli::args::{DryRunArgs, ManifestArgs, TextOrJson};
use crate::cli::output::{Ending, Exit};
use crate::cli::session::Session;

#[derive(Args)]
#[command(after_help = "\
It takes the set's label and the field manager's entry off each object. Every value stays.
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
        let mut options = ReleaseOptions::default();
        options.field_manager = self.field_manager.clone();
        options.applyset = self.applyset.clone();
        options.dry_run = self.dry_run.is_on();
        let (input, cluster) = session.load_unless_whole_set(&self.manifests, self.applyset.is_some()).await?;
        let report = bootapply::release(&cluster, input.as_ref(), &options).await?;
        Ok(Ending::reported(Exit::of_report(&report), report))
    }
}
