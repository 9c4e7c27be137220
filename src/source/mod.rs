//! Where texts come from: directories, pipes, URLs, renderers and the bootstrap file.
//!
//! The caller names [`Sources`]. `layout` turns them into stages and origins without reading a manifest. `load` reads
//! the origins side by side, and hands their texts to the loader in `manifest`. A `chart` is only read here, and is rendered
//! later. `freeze` writes an input back as files.

pub(crate) mod fetch;
pub(crate) mod file;
mod freeze;
mod layout;
mod load;
pub(crate) mod origin;
pub(crate) mod program;
pub(crate) mod render;
mod sources;
mod walk;

pub(crate) use self::freeze::{FrozenChart, write_frozen};
pub(crate) use self::load::{read, stopped};
pub(crate) use self::program::SourceError;
pub use self::sources::Sources;
