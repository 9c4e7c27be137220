//! Time and memory of a command, and the requests that the server counted meanwhile.

use std::env;
use std::process::{Command, Stdio};
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use testbed::ControlPlane;

const AS_METER: &str = "--measure";

#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub seconds: f64,
    pub peak_bytes: i64,
    pub requests: u64,
    pub applies: u64,
}

/// Linux counts the memory of a parent into its child's peak, so a fresh copy of this program is the parent.
pub fn serve_if_asked() {
    let args: Vec<_> = env::args().skip(1).collect();
    let [flag, program, rest @ ..] = &args[..] else { return };
    if flag == AS_METER {
        let started = Instant::now();
        let status = Command::new(program).args(rest).stdout(Stdio::null()).status().unwrap();
        println!(
            "{} {}",
            started.elapsed().as_secs_f64(),
            getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss() * 1024
        );
        std::process::exit(status.code().unwrap_or(1));
    }
}

/// Runs the commands in turn. Each has the plane's directory for a home, so no cache outlives its cluster.
pub fn commands(plane: &ControlPlane, commands: &[Vec<String>]) -> Sample {
    let mut sample = Sample::default();
    for command in commands {
        let mut meter = Command::new(env::current_exe().unwrap());
        let output = meter
            .arg(AS_METER)
            .args(command)
            .env("KUBECONFIG", plane.file("client"))
            .env("HOME", plane.file(""))
            .output()
            .unwrap();
        assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout).unwrap();
        let (seconds, peak) = text.trim().split_once(' ').unwrap();
        sample.seconds += seconds.parse::<f64>().unwrap();
        sample.peak_bytes = sample.peak_bytes.max(peak.parse().unwrap());
    }
    sample
}

/// From the server's metrics, since an audit log would slow it down.
pub fn counting(plane: &ControlPlane, work: impl FnOnce() -> Sample) -> Sample {
    let read = || {
        let metrics = plane.api.get("/metrics");
        let sum = |name: &str, label: &str| {
            let lines = metrics.as_str().unwrap().lines().filter(|line| line.starts_with(name) && line.contains(label));
            lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() as u64).sum::<u64>()
        };
        (sum("authenticated_user_requests{", "\"admin\""), sum("apiserver_request_total{", "verb=\"APPLY\""))
    };
    let (before, sample, after) = (read(), work(), read());
    // One request was for the metrics themselves.
    Sample { requests: after.0 - before.0 - 1, applies: after.1 - before.1, ..sample }
}
