//! The loader: from named texts to checked objects, each with its file and line. It does no I/O.
//!
//! `load` cuts each text into documents. The JSON or the YAML parser builds a `tree` whose values know their lines,
//! through one `builder` that replaces variables and enforces the `limits`. `object` then expands Lists, applies the
//! `overrides`, checks each object, and keeps it as a [`Manifest`].

pub(crate) mod bootstrap;
mod builder;
mod crd;
pub(crate) mod directives;
mod document;
mod duplicates;
mod emit;
pub(crate) mod hooks;
mod input;
mod json;
pub(crate) mod limits;
mod load;
mod model;
mod object;
mod options;
mod overlays;
mod overrides;
pub(crate) mod readiness;
mod scalar;
mod secret;
mod text;
mod tree;
mod values;
mod variable_values;
mod yaml;

pub(crate) use self::crd::Definition;
pub(crate) use self::directives::{Replace, Role, dependencies_of};
pub(crate) use self::duplicates::merge_duplicates;
pub(crate) use self::emit::to_yaml;
pub(crate) use self::hooks::{HookEvent, HookHandling, HookTiming};
pub use self::input::{Input, Stage};
pub(crate) use self::load::{Batch, Loader};
pub use self::model::Manifest;
pub use self::options::LoadOptions;
pub(crate) use self::overlays::Overlays;
pub(crate) use self::overrides::{AnnotationRule, Overrides, Variables};
pub(crate) use self::secret::{decode_base64, is_blank_ca_bundle, move_string_data, secret_values};
pub(crate) use self::text::{Text, decode};
pub(crate) use self::values::{merge_values, strings_in};
