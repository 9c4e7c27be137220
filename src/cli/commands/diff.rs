use bootapply::{Error, Outcome};
use clap::Args;

use crate::cli::args::{ManifestArgs, TextOrJson, WritingArgs};
use crate::cli::output::{Ending, Exit};
use crate::cli::session::Session;

#[derive(Args)]
#[command(after_help = "\
It exits 0 without differences, 1 with some, and 4 if an object could not be compared.

Examples:
  bootapply diff manifests/
  bootapply diff platform/ --stat
  bootapply diff manifests/ --applyset platform --prune
  bootapply diff manifests/ --read-only")]
pub struct DiffArgs {
    /// Need only get and list: compare with the fields that bootapply owns, without defaults or admission
    #[arg(long, env = "BOOTAPPLY_READ_ONLY")]
    read_only: bool,
    /// Print a line for each changed object, and one line for all that change only in labels
    #[arg(long)]
    pub stat: bool,
    #[command(flatten)]
    pub format: TextOrJson,
    #[command(flatten)]
    writing: WritingArgs,
    #[command(flatten)]
    manifests: ManifestArgs,
}

impl DiffArgs {
    pub async fn run(&self, session: &Session) -> Result<Ending, Error> {
        let mut options = self.writing.options(&self.manifests)?;
        options.read_only = self.read_only;
        let (input, cluster) = session
            .load_while_connecting(&self.manifests, self.manifests.options()?, options.applyset.is_none())
            .await?;
        let report = bootapply::diff(&cluster, &input, &options).await?;
        let differs = [Outcome::Created, Outcome::Configured, Outcome::Pruned, Outcome::Released]
            .into_iter()
            .any(|outcome| report.count(outcome) > 0);
        let exit = match Exit::of_report(&report) {
            Exit::Done if differs => Exit::NotAsAsked,
            Exit::NotAsAsked => Exit::Incomparable,
            exit => exit,
        };
        Ok(Ending::reported(exit, report))
    }
}
