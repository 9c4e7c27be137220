use bootapply::{Error, Health};
use clap::Args;

use crate::cli::args::{LogArgs, ManifestArgs, TextOrJson, usage};
use crate::cli::output::{Ending, Exit};
use crate::cli::session::Session;

#[derive(Args)]
#[command(after_help = "\
It exits 0 only when every object is ready. Without a PATH or a set, it only lists the sets of the namespace.

Examples:
  bootapply status manifests/ --timeout 10s
  bootapply status --applyset platform
  bootapply status -n kube-system")]
pub struct StatusArgs {
    /// Show the members of this set, in place of a PATH
    #[arg(long, value_name = "NAME")]
    applyset: Option<String>,
    #[command(flatten)]
    logs: LogArgs,
    #[command(flatten)]
    pub format: TextOrJson,
    #[command(flatten)]
    manifests: ManifestArgs,
}

impl StatusArgs {
    pub fn lists_sets(&self) -> bool {
        self.applyset.is_none() && self.manifests.are_absent()
    }

    pub async fn run(&self, session: &Session) -> Result<Ending, Error> {
        let report = match &self.applyset {
            Some(name) if self.manifests.are_absent() => {
                bootapply::applyset_status(&session.connect().await?, name, &self.logs.options()).await?
            }
            Some(_) => {
                let cause = "--applyset shows a whole set, so it does not go with a PATH, --only or --skip";
                return Err(usage(cause, "give either the set or the input"));
            }
            None if self.lists_sets() => bootapply::applysets(&session.connect().await?).await?,
            None => {
                let (input, cluster) = session.load_and_connect(&self.manifests).await?;
                bootapply::status_with(&cluster, &input, &self.logs.options()).await?
            }
        };
        let is_ready = report.problems.is_empty() && report.health.iter().all(|entry| entry.health == Health::Ready);
        Ok(Ending::reported(if is_ready { Exit::Done } else { Exit::of_shortfall(&report) }, report))
    }
}
