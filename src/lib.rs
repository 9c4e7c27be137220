//! Applies a directory of Kubernetes manifests to a cluster that may still be starting.
//!
//! [`load`] reads manifests, a [`Run`] holds the deadline and hears each [`Event`], a [`Cluster`] is
//! the connection, and [`apply`] does the work and returns a [`Report`]. The library never prints.
//! It needs a Tokio runtime with I/O and time enabled.
//!
//! ```no_run
//! use bootapply::{ApplyOptions, Cluster, ConnectOptions, Deadlines, Event, LoadOptions, Run};
//!
//! # async fn example() -> Result<(), bootapply::Error> {
//! let input = bootapply::load(&["manifests"], &LoadOptions::default())?;
//! let run = Run::new(Deadlines::default(), |event| {
//!     if let Event::Object(result) = event {
//!         println!("{} {}", result.object, result.outcome);
//!     }
//! });
//! let cluster = Cluster::new(&ConnectOptions::default(), &run)?;
//! let report = bootapply::apply(&cluster, &input, &ApplyOptions::default()).await?;
//! assert!(report.is_success());
//! # Ok(())
//! # }
//! ```
//!
//! An `Err` means that the command could not do its work at all. Failures of single objects are in the report.
//! All futures are `Send`. A run masks the Secret values of every input that it is given, in its events and reports.
//!
//! | To | Use |
//! |---|---|
//! | Load within a deadline, or for a command that follows at once | [`load_sources`] or [`load_sources_for`], with [`Sources`] |
//! | Choose stages, or mask a variable | [`LoadOptions`]: `only_stages`, `skip_stages`, `secret_variables` |
//! | See the objects and their order without a cluster | [`Input::manifests`], [`Plan::new`]; for charts, `kube_version`, `api_versions` and `defer_charts` of [`LoadOptions`] |
//! | Summarise a [`diff()`] | [`ObjectResult::diff_stat`], with [`Report::stage_of`] |
//! | See what is installed | [`status`], [`applyset_status`], and their [`Report::charts`] |
//! | Write a frozen copy | [`freeze_within`] |
//! | Connect in another way | [`Cluster::connect`], which obeys [`ConnectOptions::wait_for_kubeconfig`]; [`Cluster::from_kubeconfig`]; `Cluster::from_client` |
//! | Cancel | [`Run::cancel`], or the token of [`Run::with_cancellation`] |
//!
//! For many runs, keep one [`Connection`], which has the same constructors, and bind it to each with [`Cluster::on`].
//! One [`Input`] serves many clusters, since each command resolves its charts again.
//!
//! The default feature `cli` builds the command. Without it, the final binary must choose a version feature of
//! `k8s-openapi`; any will do. The feature `kube5`, named for kube's major version, adds `from_client` for your own
//! `kube::Client`. The crate names its TLS provider, so it works in a program that links another too.

#![forbid(unsafe_code)]
#![deny(missing_docs, clippy::print_stdout, clippy::print_stderr)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod apply;
mod applyset;
mod chart;
mod checksum;
mod client;
mod cluster;
mod deletion;
mod diff;
mod error;
mod event;
mod health;
mod id;
mod installed;
mod json;
mod kinds;
mod load;
mod manifest;
mod mapper;
mod mask;
mod ownership;
mod plan;
mod prepare;
mod rbac;
mod report;
mod resolve;
mod run;
mod source;
mod ssa;
mod sync;
mod topological;

pub use crate::apply::{ApplyOptions, FIELD_MANAGER, Mode, Validation, apply, diff};
pub use crate::client::ConnectOptions;
pub use crate::cluster::{Cluster, Connection, Endpoint};
pub use crate::deletion::{ApplySetOptions, DeleteOptions, Deletion, ProtectedKind, release};
pub use crate::error::{Error, Problem, Source};
pub use crate::event::Event;
pub use crate::health::{Condition, JsonPathTest, RequiredPod, Target, Until, WaitOptions, wait};
pub use crate::id::{GroupKind, ObjectId};
pub use crate::installed::{applyset_status, applysets, status, status_with};
pub use crate::load::{freeze_within, load, load_sources, load_sources_for};
pub use crate::manifest::directives::OnConflict;
pub use crate::manifest::{Input, LoadOptions, Manifest, Stage};
pub use crate::plan::{Order, Plan, PlanOptions, Step, Tier};
pub use crate::prepare::render;
pub use crate::rbac::rbac;
pub use crate::report::{
    ChartOutcome, ChartStatus, DiffStat, FailureKind, Finding, Health, ObjectHealth, ObjectResult, Outcome, Report,
    SetOutcome, SetStatus, StageOutcome, StageResult,
};
pub use crate::run::{Deadlines, Run};
pub use crate::source::Sources;
