//! Bounds on the input, far above real use, that keep time and memory in check.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::Problem;

const MIB: usize = 1 << 20;
pub(crate) const FILE_BYTES: usize = 128 * MIB;
pub(crate) const TOTAL_BYTES: usize = 256 * MIB;
pub(super) const OBJECTS: usize = 250_000;
/// Below serde_json's own limit of 128, with room for the wrapping of lists and managedFields.
pub(super) const DEPTH: usize = 100;
pub(super) const DOCUMENT_VALUES: usize = 4_000_000;
pub(super) const OBJECT_VALUES: usize = 1_000_000;
/// What aliases, variables and overrides may add to the whole input.
const EXPANSION_BYTES: usize = 64 * MIB;

pub(crate) fn file_too_large() -> Problem {
    Problem::new(format!("the file is larger than the limit of {} MiB", FILE_BYTES / MIB))
        .remedy("split it into several files")
}

pub(crate) fn input_too_large() -> Problem {
    Problem::new(format!("the input passes the limit of {} MiB in all", TOTAL_BYTES / MIB))
        .remedy("apply it in several runs")
}

pub(super) fn too_many_objects() -> Problem {
    Problem::new(format!("the input passes the limit of {OBJECTS} objects")).remedy("apply it in several runs")
}

pub(super) fn too_deep() -> Problem {
    Problem::new(format!("values are nested deeper than the limit of {DEPTH} levels"))
        .remedy("look for brackets that are never closed, or store the deep part as a string")
}

pub(super) fn too_many_values(what: &str, limit: usize) -> Problem {
    Problem::new(format!("the {what} passes the limit of {limit} values, aliases included")).remedy("split it")
}

/// What is left of the limits that span files. Parsing threads share it.
#[derive(Default)]
pub(super) struct Budget {
    expanded: AtomicUsize,
    objects: AtomicUsize,
}

impl Budget {
    pub(super) fn expand(&self, bytes: usize) -> Result<(), Problem> {
        if self.expanded.fetch_add(bytes, Ordering::Relaxed) + bytes <= EXPANSION_BYTES {
            return Ok(());
        }
        let limit = EXPANSION_BYTES / MIB;
        Err(Problem::new(format!("aliases, variables and overrides expand past the limit of {limit} MiB"))
            .remedy("repeat large values in fewer places"))
    }

    pub(super) fn add_objects(&self, count: usize) -> Result<(), Problem> {
        if self.objects.fetch_add(count, Ordering::Relaxed) + count > OBJECTS {
            Err(too_many_objects())
        } else {
            Ok(())
        }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.expanded.load(Ordering::Relaxed) > EXPANSION_BYTES || self.objects.load(Ordering::Relaxed) > OBJECTS
    }
}
