use std::path::PathBuf;

use bootapply::Error;
use clap::Args;

use crate::cli::args::{AssumedCluster, ManifestArgs, YamlOrJson, usage};
use crate::cli::output::Ending;
use crate::cli::session::Session;

#[derive(Args)]
#[command(after_help = "\
Its output holds the values of Secrets.

Examples:
  bootapply render manifests/ --var-file prod.env
  bootapply render manifests/ --image docker.io/=mirror.example.com/ -o json
  bootapply render platform/ --output-dir frozen/")]
pub struct RenderArgs {
    /// Write plain files and a bootstrap file, which apply without Helm, kustomize or a network, into a new directory
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    #[command(flatten)]
    format: YamlOrJson,
    #[command(flatten)]
    manifests: ManifestArgs,
    #[command(flatten)]
    assumed: AssumedCluster,
}

impl RenderArgs {
    pub async fn run(&self, session: &Session) -> Result<Ending, Error> {
        if self.output_dir.is_some() && self.format.is_json {
            return Err(usage("--output-dir writes YAML files", "drop -o json"));
        }
        let input = session.prepare_offline(&self.manifests, &self.assumed).await?;
        match &self.output_dir {
            Some(directory) => {
                bootapply::freeze_within(&input, directory, &session.run).await?;
                session.printer.note(&format!(
                    "objects written to {}: {}",
                    directory.display(),
                    input.manifests().len()
                ));
            }
            None => session.printer.manifests(&input, self.format.is_json),
        }
        Ok(Ending::done())
    }
}
