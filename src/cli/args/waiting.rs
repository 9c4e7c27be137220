//! The arguments that make an apply wait.

use std::time::Duration;

use bootapply::{ApplyOptions, RequiredPod, WaitOptions};
use clap::Args;

use super::duration;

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
