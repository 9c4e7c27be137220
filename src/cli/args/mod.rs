//! The arguments that several commands share. Those that decide what is printed are here.

mod connection;
mod input;
mod waiting;
mod writing;

use std::time::Duration;

pub use self::connection::ConnectionArgs;
pub use self::input::{AssumedCluster, ManifestArgs};
pub use self::waiting::{LogArgs, ReadinessArgs, WaitingArgs};
pub use self::writing::{DryRunArgs, OrderingArgs, WritingArgs};
use bootapply::{Error, Problem};
use clap::{ArgAction, Args};

/// An error in the arguments that clap cannot find by itself.
pub fn usage(cause: impl Into<String>, remedy: &str) -> Error {
    Error::Input(vec![Problem::new(cause).remedy(remedy)])
}

#[derive(Args)]
pub struct Verbosity {
    /// List skipped files, and log each request
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 900)]
    pub verbose: u8,
    /// Print only what changed or failed, warnings, and the total
    #[arg(short, long, global = true, env = "BOOTAPPLY_QUIET", display_order = 901)]
    pub quiet: bool,
}

#[derive(Args)]
pub struct TextOrJson {
    /// With json, one object a line, and a summary last
    #[arg(short, long, env = "BOOTAPPLY_OUTPUT", value_name = "FORMAT", value_parser = ["text", "json"], default_value = "text")]
    output: String,
}

impl TextOrJson {
    pub fn is_json(&self) -> bool {
        self.output == "json"
    }
}

#[derive(Args)]
pub struct YamlOrJson {
    /// A YAML stream, or one JSON List
    #[arg(short, long, value_name = "FORMAT", value_parser = ["yaml", "json"], default_value = "yaml")]
    output: String,
}

impl YamlOrJson {
    pub fn is_json(&self) -> bool {
        self.output == "json"
    }
}

/// Durations as kubectl writes them.
fn duration(text: &str) -> Result<Duration, &'static str> {
    // kube reads an empty text as zero, and takes a sign and a last `0` without a unit.
    let is_plain = text == "0" || !text.starts_with(['-', '+']) && text.ends_with(char::is_alphabetic);
    match text.parse::<kube::core::Duration>() {
        Ok(duration) if is_plain => Ok(duration.into()),
        _ => Err("write it with units, as 90s or 2m30s"),
    }
}

/// kubectl takes zero for "no limit" here and "look once" there. Guessing would mean a hang or a false failure.
fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    duration(text).and_then(|duration| {
        if duration.is_zero() { Err("it must be above zero; for a long wait, write 24h") } else { Ok(duration) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_units_and_add_up() {
        let milliseconds = |text| duration(text).map(|duration| duration.as_millis()).ok();
        assert_eq!(["2m30s", "1.5h", "250ms", "0"].map(milliseconds), [150_000, 5_400_000, 250, 0].map(Some));
        assert_eq!(["", "5", "-1s", "1d", "s", "1s2", "99999999999999999999999h"].map(milliseconds), [None; 7]);
    }
}
