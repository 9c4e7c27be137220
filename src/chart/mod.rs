//! Charts: each becomes a Helm release. Helm computes the next revision, we store it, and our plan carries it out.
//!
//! | Step | Where |
//! |---|---|
//! | Fetch a chart and merge its values | `read`, `helm`, `package` |
//! | Read the release's history | `store`, in the format of `revision` |
//! | Choose between a re-run, an upgrade and so on | `decide`, or `take_in` for objects without a release |
//! | Render, if that choice needs it | `render`, `template`, `proxy`, `apis`, `lookups`, `documents` |
//! | Keep passwords and other generated values | `generated` |
//! | Do all that for one chart, and check whose its objects are | `resolve`, `objects` |
//! | Turn the result into the manifests of the plan | `lower` |
//! | Lock, and store the revision before and after its stage | `install` |
//! | Run the delete hooks and remove the release | `uninstall` |

mod apis;
mod decide;
mod dependencies;
mod documents;
mod generated;
mod helm;
mod helmignore;
mod install;
mod lookups;
mod lower;
mod mentions;
mod model;
mod objects;
mod offline;
mod package;
mod proxy;
pub(crate) mod pull;
pub(crate) mod read;
mod release;
mod render;
mod resolve;
mod revision;
mod store;
mod take_in;
mod template;
mod uninstall;

pub(crate) use self::install::Releases;
pub(crate) use self::model::{Chart, Charts, Rendering};
pub(crate) use self::offline::{render_for_freezing, render_offline};
pub(crate) use self::release::{Release, statuses_of_set};
pub(crate) use self::uninstall::Uninstall;
