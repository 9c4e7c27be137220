//! The arguments that name and adapt the manifests.

use std::env;
use std::path::{Path, PathBuf};

use bootapply::{Error, LoadOptions, Sources};
use clap::Args;
use clap::builder::BoolishValueParser;

use super::usage;

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct ManifestArgs {
    /// A directory, a file, a bootstrap file, a URL (optionally with #sha256=HEX), or - for standard input
    #[arg(value_name = "PATH", help_heading = "Arguments")]
    paths: Vec<PathBuf>,
    /// The same as PATH
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    filenames: Vec<PathBuf>,
    /// Build this kustomization with kustomize, or else kubectl; repeatable
    #[arg(short = 'k', long = "kustomize", value_name = "DIR")]
    kustomizations: Vec<PathBuf>,
    /// Make each entry of DIR a stage, in name order; each starts when the one before it is ready
    #[arg(long, value_name = "DIR")]
    stages: Option<PathBuf>,
    /// Read only this stage; repeatable
    #[arg(long = "only", value_name = "STAGE")]
    only_stages: Vec<String>,
    /// Do not read this stage; repeatable
    #[arg(long = "skip", value_name = "STAGE")]
    skip_stages: Vec<String>,
    /// Leave out files and directories, by a pattern in gitignore syntax; repeatable
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Run the commands of the bootstrap file, and let kustomize inflate helmCharts
    #[arg(long)]
    allow_commands: bool,
    /// Has no effect: directories are always walked
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Accept input without any object
    #[arg(long, env = "BOOTAPPLY_ALLOW_EMPTY")]
    allow_empty: bool,
    /// Replace ${NAME}; without a VALUE, from the environment; repeatable
    #[arg(long = "var", value_name = "NAME[=VALUE]")]
    variables: Vec<String>,
    /// Read NAME=VALUE lines; repeatable
    #[arg(long = "var-file", env = "BOOTAPPLY_VAR_FILE", value_name = "FILE")]
    variable_files: Vec<PathBuf>,
    /// Replace ${NAME} with the text of FILE; repeatable
    #[arg(long = "var-from-file", value_name = "NAME=FILE", value_parser = pair)]
    variables_from_files: Vec<(String, String)>,
    /// Whether a ${NAME} without a value is an error [default: once any variable is given]
    #[arg(long, env = "BOOTAPPLY_STRICT_VARS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    strict_vars: Option<bool>,
    /// Rewrite an image repository, or with a trailing / a prefix; repeatable
    #[arg(long = "image", env = "BOOTAPPLY_IMAGE", value_name = "OLD=NEW", value_delimiter = ',', value_parser = pair)]
    images: Vec<(String, String)>,
    /// Add an image pull secret to every workload; repeatable
    #[arg(long = "image-pull-secret", env = "BOOTAPPLY_IMAGE_PULL_SECRET", value_name = "NAME", value_delimiter = ',')]
    image_pull_secrets: Vec<String>,
    /// Label every object, but no selector or pod template; repeatable
    #[arg(long = "label", env = "BOOTAPPLY_LABEL", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair)]
    labels: Vec<(String, String)>,
    /// Have every object deleted when this one is; it is looked up in the cluster
    #[arg(long, value_name = "KIND/NAME")]
    pub owner: Option<String>,
}

/// What charts see in a command that has no cluster.
#[derive(Args)]
#[command(next_help_heading = "Charts")]
pub struct AssumedCluster {
    /// The version of Kubernetes that charts see [default: Helm's own]
    #[arg(long, value_name = "VERSION")]
    pub kube_version: Option<String>,
    /// An API that charts see besides Helm's own, as GROUP/VERSION or GROUP/VERSION/KIND; repeatable
    #[arg(long, value_name = "API", value_delimiter = ',')]
    pub api_versions: Vec<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("it has no '='")
}

impl ManifestArgs {
    /// Every argument that names input. It is empty only when there is nothing to load.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.paths.iter().chain(&self.filenames).chain(&self.kustomizations).chain(&self.stages).cloned().collect()
    }

    /// Whether no argument names or narrows an input, so that `--applyset` stands for the whole set.
    pub fn are_absent(&self) -> bool {
        self.paths().is_empty() && self.only_stages.is_empty() && self.skip_stages.is_empty()
    }

    pub fn sources(&self) -> Sources {
        let sources = self.paths.iter().chain(&self.filenames).fold(Sources::new(), Sources::path);
        let sources = self.kustomizations.iter().fold(sources, Sources::kustomization);
        self.stages.iter().fold(sources, Sources::stages_in)
    }

    pub fn reads_stdin(&self) -> bool {
        let is_variable_value = self.variables_from_files.iter().any(|(_, file)| file == "-");
        is_variable_value || self.paths().iter().chain(&self.variable_files).any(|path| path == Path::new("-"))
    }

    pub fn options(&self) -> Result<LoadOptions, Error> {
        let variable = |text: &String| {
            // An argument that is not an upper-case name may be a secret value that a space split off, so it is not shown.
            let is_name = text.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
            let name = if is_name { text } else { "without a value" };
            pair(text).or_else(|_| match env::var(text) {
                // A secret that a CI system lacks often arrives as an empty variable.
                Ok(value) if value.trim().is_empty() => Err(usage(
                    format!("--var {text} is empty in the environment"),
                    "give it a value; if an empty one is meant, write --var NAME=",
                )),
                Ok(value) => Ok((text.clone(), value)),
                Err(_) => {
                    Err(usage(format!("--var {name} is not set in the environment"), "set it, or write NAME=VALUE"))
                }
            })
        };
        let mut options = LoadOptions::default();
        options.allow_empty = self.allow_empty;
        options.variables = self.variables.iter().map(variable).collect::<Result<_, _>>()?;
        options.secret_variables = self.variables.iter().filter(|text| !text.contains('=')).cloned().collect();
        options.variable_files = self.variable_files.clone();
        options.variables_from_files =
            self.variables_from_files.iter().map(|(name, file)| (name.clone(), file.into())).collect();
        options.strict_variables = self.strict_vars;
        options.exclude = self.exclude.clone();
        options.allow_commands = self.allow_commands;
        options.images = self.images.clone();
        options.image_pull_secrets = self.image_pull_secrets.clone();
        options.labels = self.labels.clone();
        options.only_stages = self.only_stages.clone();
        options.skip_stages = self.skip_stages.clone();
        Ok(options)
    }
}
