//! Reads the input that the arguments name, within the deadline.

use bootapply::{Error, Input, LoadOptions};

use super::args::{Manifests, usage};
use super::session::Session;

impl Session<'_> {
    pub async fn load(&self, manifests: &Manifests, mut options: LoadOptions) -> Result<Input, Error> {
        if manifests.paths().is_empty() {
            return Err(usage("no PATH was given", "name a directory, a file, or - for standard input"));
        }
        options.namespace = options.namespace.or(self.connection.options().namespace);
        let input = bootapply::load_sources(manifests.sources(), &options, &self.run).await?;
        input.warnings().iter().for_each(|warning| self.printer.warn(warning));
        match input.skipped_files() {
            [] => {}
            files if self.verbosity.verbose > 0 => {
                files.iter().for_each(|file| self.printer.note(&format!("skipped {}", file.display())))
            }
            files => self
                .printer
                .note(&format!("files skipped for not ending in .yaml, .yml or .json: {}; -v lists them", files.len())),
        }
        Ok(input)
    }
}
