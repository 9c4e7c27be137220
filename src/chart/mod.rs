//! Charts: what `helm upgrade --install` would make of each, as objects of the one plan.
//!
//! Helm only renders. `render` shows it the APIs that the cluster will have, through a `proxy` that also answers its
//! lookups. Each chart's `record` in the cluster tells `release` whether this run is an install, an upgrade or nothing
//! new, and `reuse` stops the `generated` values from changing when it is nothing new. `select` then picks the objects and
//! hooks that a command needs, and gives an input in which a chart's objects are like all others.
//!
//! Nothing here writes an object. Hooks are run by `apply/hooks.rs` and `deletion/hooks.rs`.

mod apis;
mod dependencies;
mod generated;
mod helm;
mod helmignore;
mod live;
mod mentions;
mod model;
mod package;
mod proxy;
pub(crate) mod pull;
pub(crate) mod read;
pub(crate) mod record;
mod release;
mod render;
mod reuse;
mod select;
mod template;

pub(crate) use self::live::{has_failed, resource_of_hook};
pub(crate) use self::model::{Chart, Charts, Rendering};
pub(crate) use self::record::{ReleaseRecord, ReleaseState, RunningHook, StoredId};
pub(crate) use self::release::{Release, Work};
pub(crate) use self::render::{render_for_freezing, render_offline};
pub(crate) use self::select::{RenderedFor, render_for};
