//! The bootstrap file: stages, their sources, and overrides.
//!
//! It goes through the manifests' own parser, so variables work in it and each mistake has a line. `file` reads it
//! through `fields`, `sources` reads each source, and `order` sorts the stages by their needs.

mod fields;
mod file;
mod order;
mod sources;

pub(crate) use self::fields::suggestion;
pub(crate) use self::file::Bootstrap;
pub(crate) use self::order::DeclaredStage;
pub(crate) use self::sources::{CommandLine, DeclaredChart, DeclaredSource, DeclaredValues, FrozenFiles, SourceKind};
