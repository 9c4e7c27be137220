//! The subcommands. Those that take the same arguments share a file.

mod apply;
mod delete;
mod manual;
mod plan;
mod status;
mod wait;

use bootapply::Error;
use clap::Subcommand;

use super::output::{Ending, Exit, Style, Tally};
use super::session::Session;

#[derive(Subcommand)]
pub enum Command {
    /// Wait for the server, apply in order, and optionally wait for readiness and prune
    Apply(apply::ApplyArgs),
    /// Print the objects as they are read, after overrides
    Render(plan::RenderArgs),
    /// Check the input, and print the order in which it would be applied
    Plan(plan::PlanArgs),
    /// Show what apply would change
    Diff(apply::DiffArgs),
    /// Show the health of each object and of its pods
    Status(status::StatusArgs),
    /// Wait for the server, objects or endpoints
    Wait(wait::WaitArgs),
    /// Remove the objects, in reverse order
    Delete(delete::DeleteArgs),
    /// Stop managing the objects, and change nothing else
    Release(delete::ReleaseArgs),
    /// Print the least RBAC with which a service account can apply the input
    Rbac(apply::RbacArgs),
    /// Print shell completions
    Completions(manual::Completions),
    /// Print the man page
    Man(manual::Man),
}

impl Command {
    pub async fn run(&self, session: &Session) -> Result<Ending, Error> {
        match self {
            Self::Apply(command) => command.run(session).await,
            Self::Render(command) => command.run(session).await,
            Self::Plan(command) => command.run(session).await,
            Self::Diff(command) => command.run(session).await,
            Self::Status(command) => command.run(session).await,
            Self::Wait(command) => command.run(session).await,
            Self::Delete(command) => command.run(session).await,
            Self::Release(command) => command.run(session).await,
            Self::Rbac(command) => command.run(session).await,
            Self::Completions(command) => Ok(command.run(session)),
            Self::Man(command) => command.run(session),
        }
    }

    pub fn style(&self) -> Style {
        let (tally, json, dry_run) = match self {
            Self::Apply(command) => (Tally::Applied, command.format.is_json, command.dry_run.is_on()),
            Self::Diff(command) => (Tally::Compared, command.format.is_json, true),
            Self::Delete(command) => (Tally::Deleted, command.format.is_json, command.dry_run.is_on()),
            Self::Release(command) => (Tally::Released, command.format.is_json, command.dry_run.is_on()),
            Self::Status(command) if command.lists_sets() => (Tally::Sets, command.format.is_json, false),
            Self::Status(command) => (Tally::Verdict, command.format.is_json, false),
            Self::Wait(command) if command.output == wait::Format::Value => (Tally::Values, false, false),
            Self::Wait(command) => (Tally::Awaited, command.output == wait::Format::Json, false),
            Self::Plan(command) => (Tally::Nothing, command.is_json(), false),
            Self::Render(_) | Self::Rbac(_) | Self::Completions(_) | Self::Man(_) => (Tally::Nothing, false, false),
        };
        Style { tally, json, dry_run, stat: matches!(self, Self::Diff(command) if command.stat) }
    }

    pub fn exit_for(&self, error: &Error) -> Exit {
        match (self, Exit::of_error(error)) {
            // For diff, 1 means that there are differences.
            (Self::Diff(_), Exit::NotAsAsked) => Exit::Incomparable,
            (_, exit) => exit,
        }
    }
}
