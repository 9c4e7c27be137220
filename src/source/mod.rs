//! Where texts come from: directories, pipes, URLs, renderers and the bootstrap file.
//!
//! The caller names [`Sources`]. `layout` turns them into stages and origins without reading a manifest. `load` reads
//! the origins side by side, and hands their texts to the loader in `manifest`. A `chart` is only read here, and is rendered
//! later. `freeze` writes an input back as files.

mod chart;
mod fetch;
mod file;
mod freeze;
pub(crate) mod helm;
mod layout;
mod load;
mod origin;
mod package;
mod program;
mod render;
mod sources;
mod walk;

pub(crate) use self::freeze::{FrozenChart, write_frozen};
pub(crate) use self::load::{nothing_found, read, stopped};
pub(crate) use self::program::SourceError;
pub use self::sources::Sources;
