use bootapply::Error;
use clap::Args;

use crate::cli::args::{ManifestArgs, WaitingArgs, WritingArgs, YamlOrJson};
use crate::cli::output::Ending;
use crate::cli::session::Session;

#[derive(Args)]
#[command(after_help = "\
Give it the options that apply will get: they decide what the account needs.

Example:
  bootapply rbac manifests/ --service-account kube-system/installer --wait | bootapply apply -")]
pub struct RbacArgs {
    /// The account that will apply the input
    #[arg(long, value_name = "NS/NAME")]
    service_account: String,
    /// Print what `diff --read-only` needs instead: only get and list
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    format: YamlOrJson,
    #[command(flatten)]
    waiting: WaitingArgs,
    #[command(flatten)]
    writing: WritingArgs,
    #[command(flatten)]
    manifests: ManifestArgs,
}

impl RbacArgs {
    pub async fn run(&self, session: &Session) -> Result<Ending, Error> {
        let mut options = self.writing.options(&self.manifests)?;
        self.waiting.add_to(&mut options);
        options.read_only = self.read_only;
        let (input, cluster) = session.load_and_connect(&self.manifests).await?;
        let objects = bootapply::rbac(&cluster, &input, &options, &self.service_account).await?;
        session.printer.manifests(&objects, self.format.is_json);
        Ok(Ending::done())
    }
}
