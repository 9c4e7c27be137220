//! Exit codes. Scripts are written against them.

use bootapply::{Error, Report};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    NotAsAsked = 1,
    BadInput = 2,
    Unreachable = 3,
    Incomparable = 4,
    Interrupted = 130,
    Terminated = 143,
}

impl Exit {
    pub fn of_report(report: &Report) -> Self {
        if report.is_success() { Self::Done } else { Self::of_shortfall(report) }
    }

    pub fn of_shortfall(report: &Report) -> Self {
        if report.unauthorized { Self::Unreachable } else { Self::NotAsAsked }
    }

    pub fn of_error(error: &Error) -> Self {
        match error {
            Error::Input(_) => Self::BadInput,
            Error::Unreachable(_) => Self::Unreachable,
            _ => Self::NotAsAsked,
        }
    }
}
