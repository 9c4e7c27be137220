//! The arguments that several commands share. Those that decide what is printed and awaited are here.

mod connection;
mod input;
mod writing;

use std::time::Duration;

use bootapply::{ApplyOptions, Error, Problem, RequiredPod, WaitOptions};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args};

pub use self::connection::ConnectionArgs;
pub use self::input::{AssumedCluster, ManifestArgs};
pub use self::writing::{DryRunArgs, OrderingArgs, WritingArgs};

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
    #[arg(short = 'o', long = "output", env = "BOOTAPPLY_OUTPUT", value_name = "FORMAT", default_value = "text")]
    #[arg(action = ArgAction::Set, value_parser = PossibleValuesParser::new(["text", "json"]).map(|name| name == "json"))]
    pub is_json: bool,
}

#[derive(Args)]
pub struct YamlOrJson {
    /// A YAML stream, or one JSON List
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "yaml")]
    #[arg(action = ArgAction::Set, value_parser = PossibleValuesParser::new(["yaml", "json"]).map(|name| name == "json"))]
    pub is_json: bool,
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

#[derive(Args)]
pub struct WaitingArgs {
    /// Wait until every object is ready
    #[arg(long, env = "BOOTAPPLY_WAIT")]
    wait: bool,
    /// Wait until a pod whose name starts so is running, for each
    #[arg(long, env = "BOOTAPPLY_REQUIRED_PODS", value_name = "NS/NAME,...", value_delimiter = ',')]
    required_pods: Vec<RequiredPod>,
    #[command(flatten)]
    readiness: ReadinessArgs,
}

impl WaitingArgs {
    pub fn add_to(&self, options: &mut ApplyOptions) {
        (options.wait, options.required_pods) = (self.wait, self.required_pods.clone());
        options.waiting = self.readiness.options();
    }
}

#[derive(Args)]
pub struct ReadinessArgs {
    /// Count a workload as ready only after it has stayed ready this long
    #[arg(long, env = "BOOTAPPLY_READY_FOR", value_name = "DURATION", value_parser = duration)]
    ready_for: Option<Duration>,
    #[command(flatten)]
    logs: LogArgs,
}

impl ReadinessArgs {
    pub fn options(&self) -> WaitOptions {
        let mut options = self.logs.options();
        options.ready_for = self.ready_for.unwrap_or_default();
        options
    }
}

#[derive(Args)]
pub struct LogArgs {
    /// Print the last lines (20) of failing containers, which may hold secrets
    #[arg(long, env = "BOOTAPPLY_LOGS", value_name = "LINES", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "20", value_parser = clap::value_parser!(u16).range(1..=1000))]
    logs: Option<u16>,
}

impl LogArgs {
    pub fn options(&self) -> WaitOptions {
        let mut options = WaitOptions::default();
        options.logs = self.logs.map(usize::from);
        options
    }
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
