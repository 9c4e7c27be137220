//! Adapting manifests as they are read, for places that have no shell.
//!
//! Variables are replaced while a document is parsed. A bootstrap file's annotations are added before an object is
//! checked, so that they act as directives. Images, labels and pull secrets come last. What any of them adds counts
//! against the input's [`Budget`].

mod annotations;
mod image;
mod variable_file;
mod variables;

use serde_json::{Value, json};

pub(crate) use self::annotations::AnnotationRule;
use self::annotations::AnnotationRules;
use self::image::ImageRule;
pub(crate) use self::variables::Variables;
use super::limits::Budget;
use super::options::LoadOptions;
use crate::checksum::sha256;
use crate::error::Problem;
use crate::id::GroupKind;
use crate::json::Json;
use crate::kinds::{CONTAINER_LISTS, CRD, pod_spec};

#[derive(Default)]
pub(crate) struct Overrides {
    pub(super) annotations: AnnotationRules,
    images: Vec<ImageRule>,
    pull_secrets: Vec<String>,
    labels: Vec<(String, String)>,
    /// None if there are no overrides.
    pub(super) digest: Option<String>,
}

impl Overrides {
    pub(crate) fn new(options: &LoadOptions, annotations: Vec<AnnotationRule>) -> Result<Self, Problem> {
        if let Some((key, value)) = options.labels.iter().find(|(key, value)| !is_valid_label(key, value)) {
            return Err(Problem::new(format!("the label {key}={value} is not valid"))
                .remedy("use up to 63 letters, digits, '-', '_' and '.' each; a key may have a PREFIX/"));
        }
        let images = options.images.iter().map(|(old, new)| ImageRule::new(old, new)).collect::<Result<_, _>>()?;
        let rules: Vec<_> = annotations.iter().map(|rule| (&rule.criteria, &rule.annotations)).collect();
        let all = json!([rules, options.images, options.image_pull_secrets, options.labels]);
        Ok(Self {
            digest: all.items().iter().any(|list| !list.items().is_empty()).then(|| sha256(all.to_string().as_bytes())),
            annotations: AnnotationRules::new(annotations),
            images,
            pull_secrets: options.image_pull_secrets.clone(),
            labels: options.labels.clone(),
        })
    }

    pub(super) fn rewrite_images(&self, kind: &GroupKind, body: &mut Value, budget: &Budget) -> Result<(), Problem> {
        // A schema's defaults and examples are no workload.
        if self.images.is_empty() || kind.pair() == CRD {
            return Ok(());
        }
        let mut pending = vec![(None, body)];
        // As kustomize does, this takes a list of containers at any depth of any kind.
        while let Some((key, value)) = pending.pop() {
            match value {
                Value::Object(members) => pending.extend(members.iter_mut().map(|(key, member)| (Some(key), member))),
                Value::Array(items) if key.is_some_and(|key: &String| CONTAINER_LISTS.contains(&key.as_str())) => {
                    for image in items.iter_mut().filter_map(|container| container.get_mut("image")) {
                        if let Some(rewritten) = image.as_str().and_then(|name| image::rewrite(&self.images, name)) {
                            budget.expand(rewritten.len().saturating_sub(image.text().len()))?;
                            *image = rewritten.into();
                        }
                    }
                }
                Value::Array(items) => pending.extend(items.iter_mut().map(|item| (None, item))),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn add_labels_and_pull_secrets(
        &self,
        kind: &GroupKind,
        body: &mut Value,
        budget: &Budget,
    ) -> Result<(), Problem> {
        for (key, value) in &self.labels {
            budget.expand(key.len() + value.len())?;
            body.set_label(key, value);
        }
        let spec = pod_spec(kind).and_then(|pointer| body.pointer_mut(&pointer));
        let Some(spec) = spec.filter(|spec| spec.is_object()) else { return Ok(()) };
        for name in &self.pull_secrets {
            budget.expand(name.len())?;
            match &mut spec["imagePullSecrets"] {
                Value::Array(secrets) if secrets.iter().all(|secret| secret["name"] != **name) => {
                    secrets.push(json!({ "name": name }));
                }
                absent @ Value::Null => *absent = json!([{ "name": name }]),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn unused(&self) -> impl Iterator<Item = Problem> {
        self.images.iter().filter_map(ImageRule::unused).chain(self.annotations.unused())
    }
}

fn is_valid_label(key: &str, value: &str) -> bool {
    let is_word = |word: &str, most: usize| {
        let alphanumeric = |c: char| c.is_ascii_alphanumeric();
        let inner = word.chars().all(|c| alphanumeric(c) || "-_.".contains(c));
        word.len() <= most && inner && word.starts_with(alphanumeric) && word.ends_with(alphanumeric)
    };
    let valid_key = key
        .split_once('/')
        .map_or_else(|| is_word(key, 63), |(prefix, name)| is_word(prefix, 253) && is_word(name, 63));
    valid_key && (value.is_empty() || is_word(value, 63))
}
