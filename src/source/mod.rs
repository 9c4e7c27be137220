//! Where texts come from: directories, pipes, URLs, renderers and the bootstrap file.
//!
//! The caller names [`Sources`]. `layout` turns them into stages and origins without reading a manifest. `load` reads
//! the origins side by side, and hands their texts to the loader in `manifest`. `freeze` writes an input back as files.

mod fetch;
mod file;
mod freeze;
mod layout;
mod load;
mod origin;
mod program;
mod render;
mod sources;
mod walk;

pub use self::freeze::freeze;
pub use self::load::{load, load_sources, load_texts};
pub use self::sources::Sources;
