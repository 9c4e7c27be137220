//! Makes text from the cluster fit to print: masked, on one line, and bounded.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::Value;

use super::digest::env_values;
use crate::manifest::{Manifest, secret_values};
use crate::mask::{MASK, Masker};
use crate::sync::lock;

const LONGEST_LINE: usize = 400;
const MOST_REMEMBERED: usize = 4096;

#[derive(Default)]
pub(super) struct Quoter {
    /// The run's, which also knows the secret variables.
    masker: Masker,
    /// The input's Secrets, which are decoded only when there is a text to mask.
    manifests: Vec<Arc<Manifest>>,
    secrets: OnceLock<Vec<Vec<u8>>>,
    /// Masking is slow with many Secrets, and each round of a wait quotes the same texts.
    masked: Mutex<HashMap<String, String>>,
}

impl Quoter {
    pub(super) fn new(masker: Masker, secrets: Vec<Arc<Manifest>>) -> Self {
        Self { masker, manifests: secrets, ..Self::default() }
    }

    /// One line, without the input's Secret values or the object's env values.
    pub(super) fn quote(&self, text: &str, object: &Value) -> String {
        one_line(&self.mask(text, object))
    }

    /// The last lines of a text, masked as by `quote`, with their indentation.
    pub(super) fn last_lines(&self, text: &str, object: &Value, count: usize) -> Vec<String> {
        let masked = self.mask(text, object);
        let lines: Vec<_> = masked.lines().filter(|line| !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(count)..].iter().map(|line| cut(line)).collect()
    }

    fn mask(&self, text: &str, object: &Value) -> String {
        let mut masked = lock(&self.masked);
        if masked.len() >= MOST_REMEMBERED {
            masked.clear();
        }
        let values = || self.manifests.iter().flat_map(|manifest| Vec::from_iter(secret_values(&manifest.body())));
        let mask = || self.masker.mask_with(text, self.secrets.get_or_init(|| values().collect()));
        mask_env(masked.entry(text.to_owned()).or_insert_with(mask), object)
    }
}

/// One line, without the object's env values.
pub(super) fn without_env(text: &str, object: &Value) -> String {
    one_line(&mask_env(text, object))
}

fn mask_env(text: &str, object: &Value) -> String {
    let mut values: Vec<_> = env_values(object).filter(|&value| object["metadata"]["namespace"] != value).collect();
    // One value may be part of another.
    values.sort_by_key(|value| Reverse(value.len()));
    values.into_iter().fold(text.to_owned(), |text, value| text.replace(value, MASK))
}

fn one_line(text: &str) -> String {
    cut(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn cut(line: &str) -> String {
    line.chars().take(LONGEST_LINE).collect()
}
