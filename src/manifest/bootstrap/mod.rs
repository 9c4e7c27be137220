//! The bootstrap file: stages, their sources, and overrides.

mod fields;
mod file;
mod order;
mod sources;

pub(crate) use self::fields::suggestion;
pub(crate) use self::file::Bootstrap;
pub(crate) use self::order::DeclaredStage;
pub(crate) use self::sources::{Chart, DeclaredSource, SourceKind};
