//! The one path from an event to the screen: results to stdout, all else to stderr.
//!
//! The `printer` decides what is said of each event and of the `ending`, in the `words` and tables of the other files.
//! Only the `screen` writes, on a thread of its own.

mod ending;
mod failures;
mod printer;
mod screen;
mod table;
mod words;

pub use self::ending::{Ending, Exit, Tally};
pub use self::printer::{Printer, Style, cannot_start};
pub use self::words::counted;
