//! The options of loading.

use std::fmt;
use std::path::PathBuf;

use super::bootstrap::suggestion;
use crate::error::Problem;

/// How to read and adapt manifests.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Accept input without a single object.
    pub allow_empty: bool,
    /// A path that does not exist is only a warning.
    pub allow_missing: bool,
    /// Names and values: `${NAME}` is replaced within scalars. The last value of a name wins.
    pub variables: Vec<(String, String)>,
    /// The names among `variables` whose values are masked as a Secret's are. Those of `variables_from_files` always are.
    pub secret_variables: Vec<String>,
    /// Files of `NAME=VALUE` lines, which `variables` override.
    pub variable_files: Vec<PathBuf>,
    /// Names, each with a file whose whole text is the value. `variables` override these too.
    pub variables_from_files: Vec<(String, PathBuf)>,
    /// Whether a `${NAME}` without a value is an error. By default it is once any variable is given, and otherwise only
    /// as the whole of a Secret's value.
    pub strict_variables: Option<bool>,
    /// Patterns in gitignore syntax for files and directories to leave out.
    pub exclude: Vec<String>,
    /// Run the commands of a bootstrap file, and let kustomize run Helm for `helmCharts`.
    pub allow_commands: bool,
    /// The release namespace of a chart whose stage names none. By default it is the connection's.
    pub namespace: Option<String>,
    /// Old and new image repositories; with a trailing `/`, prefixes.
    pub images: Vec<(String, String)>,
    /// Secrets to add to each workload's `imagePullSecrets`.
    pub image_pull_secrets: Vec<String>,
    /// Labels to set on each object's own metadata.
    pub labels: Vec<(String, String)>,
    /// Read only the stages with these names; all of them when it is empty. An apply of such an input refuses to prune.
    pub only_stages: Vec<String>,
    /// Do not read the stages with these names. An apply of such an input refuses to prune.
    pub skip_stages: Vec<String>,
    /// Read charts without rendering them, so that [`Input::manifests`](crate::Input::manifests) lacks their objects.
    /// Whatever takes a cluster renders them for that cluster either way. This spares a render, and lets a chart load
    /// that cannot be rendered without its cluster.
    pub defer_charts: bool,
    /// The version of Kubernetes that charts see where there is no cluster. By default Helm chooses it.
    pub kube_version: Option<String>,
    /// The APIs that charts see besides Helm's own where there is no cluster, as `GROUP/VERSION` or `GROUP/VERSION/KIND`.
    pub api_versions: Vec<String>,
}

impl LoadOptions {
    pub(crate) fn has_selection(&self) -> bool {
        !self.only_stages.is_empty() || !self.skip_stages.is_empty()
    }

    /// A problem for each name in `only_stages` and `skip_stages` that is not among `known`.
    pub(crate) fn unknown_stages(&self, known: &[&str]) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (flag, names) in [("--only", &self.only_stages), ("--skip", &self.skip_stages)] {
            for name in names.iter().filter(|name| !known.contains(&name.as_str())) {
                let remedy = if known.is_empty() {
                    "the input has no stages; give a bootstrap file, or --stages DIR".to_owned()
                } else {
                    suggestion(name, known)
                };
                problems.push(Problem::new(format!("{flag} names no stage: {name:?}")).remedy(remedy));
            }
        }
        problems
    }

    /// Whether `only_stages` and `skip_stages` let this stage be read.
    pub(crate) fn selects(&self, stage: &str) -> bool {
        let is_among = |names: &[String]| names.iter().any(|name| name == stage);
        (self.only_stages.is_empty() || is_among(&self.only_stages)) && !is_among(&self.skip_stages)
    }
}

/// Leaves out variables, which often carry secrets.
impl fmt::Debug for LoadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadOptions").field("allow_empty", &self.allow_empty).finish_non_exhaustive()
    }
}
