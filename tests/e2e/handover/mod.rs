//! Objects that are not ours alone: what prune, delete and `--owner` spare, and `release`.

mod actors;
mod containers;
mod failed_reads;
mod others;
mod release;
mod shared;
