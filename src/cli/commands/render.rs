use bootapply::Error;
use clap::Args;

use crate::cli::args::{Manifests, YamlOrJson};
use crate::cli::output::Ending;
use crate::cli::session::Session;

#[derive(Args)]
#[command(after_help = "\
Its output holds the values of Secrets.

Examples:
  bootapply render manifests/ --var-file prod.env
  bootapply render manifests/ --image docker.io/=mirror.example.com/ -o json")]
pub struct Render {
    #[command(flatten)]
    format: YamlOrJson,
    #[command(flatten)]
    manifests: Manifests,
}

impl Render {
    pub async fn run(&self, session: &Session<'_>) -> Result<Ending, Error> {
        session.printer.manifests(&session.prepare_offline(&self.manifests).await?, self.format.is_json());
        Ok(Ending::done())
    }
}
