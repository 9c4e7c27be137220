//! The result of loading: objects in load order, and the stages that they belong to.
//!
//! An input also knows whether it may be incomplete. Pruning deletes whatever the input lacks, so it asks first.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use super::model::Manifest;
use super::secret::secret_values;
use crate::chart::{Chart, Charts};
use crate::error::{Error, Problem, Source};
use crate::kinds::SECRET;

/// All that [`load`](crate::load) read.
#[derive(Clone, Debug, Default)]
pub struct Input {
    pub(crate) manifests: Vec<Arc<Manifest>>,
    /// Empty for an input without stages.
    pub(crate) stages: Vec<Stage>,
    /// The names of the stages with `enabled: false`, which are not among `stages`.
    pub(crate) disabled_stages: Vec<String>,
    pub(crate) warnings: Vec<Problem>,
    pub(crate) skipped_files: Vec<PathBuf>,
    /// A PATH or source that gave no object, or a blank file, as a failed mount or renderer leaves. It stops pruning.
    pub(crate) path_without_objects: Option<Source>,
    /// A pipe, which cannot tell that its writer failed halfway.
    pub(crate) pipe: Option<Source>,
    /// Stages were chosen by name, so an object that is not here may still belong to the platform.
    pub(crate) is_selection: bool,
    /// None without charts. Their objects are among the manifests as they were last rendered, if they were.
    pub(crate) charts: Option<Arc<Charts>>,
    /// Whether the warnings of rendering have been given.
    pub(crate) has_rendered_charts: bool,
    /// The owner reference that the objects were given, which a chart's objects keep when it is rendered again.
    pub(crate) owner: Option<Value>,
    pub(crate) secret_variables: SecretValues,
}

#[derive(Clone, Default)]
pub(crate) struct SecretValues(pub Vec<Vec<u8>>);

impl fmt::Debug for SecretValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SecretValues").finish_non_exhaustive()
    }
}

impl Input {
    pub(crate) fn of(manifests: Vec<Manifest>) -> Self {
        Self { manifests: manifests.into_iter().map(Arc::new).collect(), ..Self::default() }
    }

    pub(crate) fn charts(&self) -> &[Chart] {
        self.charts.as_ref().map_or(&[], |charts| &charts.list)
    }

    /// The objects of all sources but the charts.
    pub(crate) fn plain_manifests(&self) -> impl Iterator<Item = &Arc<Manifest>> {
        self.manifests.iter().filter(|manifest| self.charts().iter().all(|chart| chart.batch != manifest.batch))
    }

    /// The values of all Secrets and secret variables, and what values commands printed, for the run's masker.
    pub(crate) fn secret_values(&self) -> Vec<Vec<u8>> {
        let mut values = self.secret_variables.0.clone();
        for secret in self.manifests().filter(|manifest| manifest.id.is(SECRET)) {
            values.extend(secret_values(&secret.body()));
        }
        for templates in self.charts().iter().filter_map(Chart::templates) {
            values.extend(templates.secret_values.iter().cloned());
        }
        values
    }

    /// Why objects that are not in this input may still be wanted.
    pub(crate) fn reason_not_to_prune(&self) -> Option<String> {
        if self.manifests.is_empty() && self.charts.is_none() {
            Some("the input is empty".to_owned())
        } else {
            self.path_without_objects.as_ref().map(|path| format!("{path} gave no object"))
        }
    }

    /// Pruning to a part of the input would delete the rest.
    pub(crate) fn check_prunable(&self) -> Result<(), Error> {
        if let Some(pipe) = &self.pipe {
            let problem =
                Problem::new("--prune does not go with a pipe, which cannot tell that its writer failed halfway")
                    .remedy("use -k DIR for a kustomization, a 'command:' source of a bootstrap file, or a file");
            return Err(Error::input(problem.at(pipe)));
        }
        if !self.is_selection {
            return Ok(());
        }
        let cause = "--prune needs every stage, so it does not go with --only, --skip or a copy frozen with them";
        let problem = Problem::new(cause).remedy(
            "drop --prune; to remove a stage's objects, give the stage 'enabled: false' and prune with all stages",
        );
        Err(Error::input(problem))
    }

    /// The objects, in load order. A chart's are those of an install, rendered without a cluster.
    pub fn manifests(&self) -> impl ExactSizeIterator<Item = &Manifest> {
        self.manifests.iter().map(AsRef::as_ref)
    }

    /// The stages, each after all that it needs. An input without stages has none.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// What was read in a way that its author may not have meant.
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }

    /// Files that were passed over because of their extension.
    pub fn skipped_files(&self) -> &[PathBuf] {
        &self.skipped_files
    }
}

/// One stage of a staged input.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stage {
    /// Unique within the input.
    pub name: String,
    /// The stages that must be ready first, as indices of earlier stages.
    pub needs: Vec<usize>,
    /// The namespace of objects that name none, in place of the connection's.
    pub namespace: Option<String>,
    /// Create the namespaces that the stage's objects need and the input does not hold.
    pub create_namespace: bool,
    /// Whether later stages wait for this stage's readiness, or only for its writes.
    pub wait: bool,
    /// Create the stage's objects, and never change them.
    pub create_only: bool,
}

impl Stage {
    /// A stage that needs no other, and whose readiness later stages wait for.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            needs: Vec::new(),
            namespace: None,
            create_namespace: false,
            wait: true,
            create_only: false,
        }
    }

    pub(crate) fn namespace_problem(&self) -> Option<Problem> {
        let name = self.namespace.as_deref().filter(|name| !name.is_empty())?;
        let has_valid_characters = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        let is_valid = has_valid_characters && name.len() <= 63 && !name.starts_with('-') && !name.ends_with('-');
        let problem = Problem::new(format!("the namespace {name:?} is not valid"))
            .remedy("use up to 63 lower-case letters, digits and inner '-'");
        (!is_valid).then_some(problem)
    }
}
