//! All that the library tells its caller while it works.
//!
//! The library never prints. It passes each `Event` to the run's listener as it happens, and the command turns that
//! into a line of text or of JSON. The names of variants and fields are therefore part of `-o json`.

use serde::Serialize;

use crate::error::Problem;
use crate::id::ObjectId;
use crate::report::{ObjectHealth, ObjectResult, StageResult};

/// Something that happened during a [`Run`](crate::Run). It serialises with its name in an `event` field.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The server that the run uses.
    #[non_exhaustive]
    Server {
        /// Its address.
        url: String,
        /// Where the address came from.
        origin: String,
    },
    /// Work on objects starts.
    #[non_exhaustive]
    Started {
        /// How many there are.
        objects: usize,
    },
    /// A stage starts, since the stages that it needs are done.
    #[non_exhaustive]
    StageStarted {
        /// The stage's name.
        name: String,
    },
    /// Work on one stage ended, or the stage was skipped.
    Stage(StageResult),
    /// A wait has lasted two seconds. It is repeated now and then while the wait lasts.
    #[non_exhaustive]
    Waiting {
        /// What for, and why.
        reason: String,
    },
    /// Something to look at, which does not stop the run. Each is sent once.
    Warning(Problem),
    /// Work on one object ended.
    Object(ObjectResult),
    /// The health of an awaited object changed.
    Health(ObjectHealth),
    /// The number of awaited objects that are ready changed.
    #[non_exhaustive]
    Readiness {
        /// How many are ready.
        ready: usize,
        /// How many are awaited.
        total: usize,
    },
    /// A new cause was seen for an object not being ready.
    #[non_exhaustive]
    Diagnosis {
        /// The object.
        object: ObjectId,
        /// The cause.
        cause: String,
    },
}
