//! Time and memory of a command, and the requests that the server counted meanwhile.

use std::env;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use testbed::{ControlPlane, Lag, User};

use crate::tool::CommandLine;

const AS_METER: &str = "--measure";
/// A server stays busy for a moment after it starts, and after many writes.
pub const SETTLE: Duration = Duration::from_millis(1500);

/// What a sample measures. Each phase of a workload is a row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    First,
    /// A run that finds nothing to change.
    Again,
    /// From the last pod's becoming ready to the tool's exit.
    ExitDelay,
    /// Of a re-run, and in place of its seconds.
    RoundTrips,
}

#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub seconds: f64,
    pub peak_bytes: Option<u64>,
    pub counts: Option<Counts>,
}

#[derive(Clone, Copy)]
pub struct Counts {
    pub requests: u64,
    pub applies: u64,
    /// The API server's own CPU time.
    pub server_seconds: f64,
}

/// The samples of one tool on one cluster, or why the tool failed. A tool without a recipe has no samples.
pub type Measured = Result<Vec<(Phase, Sample)>, String>;

impl Sample {
    pub fn lasting(duration: Duration) -> Self {
        Self { seconds: duration.as_secs_f64(), ..Self::default() }
    }
}

/// Linux counts the memory of a parent into its child's peak, so a fresh copy of this program is the parent.
pub fn serve_if_asked() {
    let args: Vec<_> = env::args_os().skip(1).collect();
    let [flag, program, rest @ ..] = &args[..] else { return };
    if flag == AS_METER {
        let started = Instant::now();
        let status = Command::new(program).args(rest).stdout(Stdio::null()).status().unwrap();
        let seconds = started.elapsed().as_secs_f64();
        println!("{seconds} {}", getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss() * 1024);
        std::process::exit(status.code().unwrap_or(1));
    }
}

/// Runs the commands in turn against the server at `url`. Each has the plane's directory for a home, so no cache
/// outlives its cluster.
pub fn commands(plane: &ControlPlane, url: &str, commands: &[CommandLine]) -> Result<Sample, String> {
    let kubeconfig = plane.file("client");
    std::fs::write(&kubeconfig, plane.kubeconfig_for(url, User::Admin).to_string()).unwrap();
    counting(plane, || {
        let mut sample = Sample::default();
        for command in commands {
            let mut meter = Command::new(env::current_exe().unwrap());
            meter.arg(AS_METER).args(command).env("KUBECONFIG", &kubeconfig).env("HOME", plane.file(""));
            let report = succeed(&mut meter)?;
            let (seconds, peak) = report.trim().split_once(' ').unwrap();
            sample.seconds += seconds.parse::<f64>().unwrap();
            sample.peak_bytes = sample.peak_bytes.max(peak.parse().ok());
        }
        Ok(sample)
    })
}

/// A re-run's time over a long link, less its time on loopback, in round trips of that link. Each time is a median.
pub fn round_trips(plane: &ControlPlane, script: &[CommandLine]) -> Measured {
    const ROUND_TRIP: Duration = Duration::from_millis(200);
    let link = Lag::start("127.0.0.1", plane.port, ROUND_TRIP);
    let median = |url: &str| -> Result<Sample, String> {
        let mut samples = (0..3).map(|_| commands(plane, url, script)).collect::<Result<Vec<_>, _>>()?;
        samples.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Ok(samples[1])
    };
    let (near, far) = (median(&plane.api.url)?, median(&format!("https://127.0.0.1:{}", link.port))?);
    let seconds = (far.seconds - near.seconds) / ROUND_TRIP.as_secs_f64();
    Ok(vec![(Phase::RoundTrips, Sample { seconds, ..far })])
}

/// The standard output of a command that succeeded, or else its error output.
pub fn succeed(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    if !output.status.success() {
        return Err(format!("{}\n{}", output.status, String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The counts come from the server's metrics, since an audit log would slow the server down.
pub fn counting(plane: &ControlPlane, work: impl FnOnce() -> Result<Sample, String>) -> Result<Sample, String> {
    let before = read_counts(plane);
    let sample = work()?;
    let after = read_counts(plane);
    // One request was for the metrics themselves.
    let counts = Counts {
        requests: after.requests - before.requests - 1,
        applies: after.applies - before.applies,
        server_seconds: after.server_seconds - before.server_seconds,
    };
    Ok(Sample { counts: Some(counts), ..sample })
}

fn read_counts(plane: &ControlPlane) -> Counts {
    let metrics = plane.api.get("/metrics");
    let sum = |name: &str, label: &str| {
        let lines = metrics.as_str().unwrap().lines().filter(|line| line.starts_with(name) && line.contains(label));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
    };
    Counts {
        requests: sum("authenticated_user_requests{", "\"admin\"") as u64,
        applies: sum("apiserver_request_total{", "verb=\"APPLY\"") as u64,
        server_seconds: sum("process_cpu_seconds_total", ""),
    }
}

/// Does the work while this many threads spin, so that the server is short of CPU.
pub fn beside_busy_loops<T>(loops: usize, work: impl FnOnce() -> T) -> T {
    /// Ends the loops even if the work panics.
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _stop = Stop(&is_over);
        for _ in 0..loops {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    std::hint::spin_loop();
                }
            });
        }
        work()
    })
}
