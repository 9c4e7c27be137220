//! Applies a directory to the cluster in your kubeconfig, and follows the events:
//! `cargo run --example apply_directory -- DIRECTORY`

use std::process::ExitCode;

use bootapply::{ApplyOptions, Cluster, ConnectOptions, Deadlines, Error, Event, LoadOptions, Report, Run};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Some(directory) = std::env::args().nth(1) else {
        eprintln!("usage: apply_directory DIRECTORY");
        return ExitCode::FAILURE;
    };
    match apply(&directory).await {
        Ok(report) if report.is_success() => return ExitCode::SUCCESS,
        Ok(report) => {
            report.results.iter().filter_map(|result| result.problem()).for_each(|problem| eprintln!("{problem}"))
        }
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::FAILURE
}

async fn apply(directory: &str) -> Result<Report, Error> {
    let input = bootapply::load(&[directory], &LoadOptions::default())?;
    let run = Run::new(Deadlines::default(), |event| match event {
        Event::Object(result) => println!("{} {}", result.object, result.outcome),
        Event::Waiting { reason, .. } => eprintln!("{reason}"),
        Event::Warning(problem) => eprintln!("warning: {problem}"),
        _ => {}
    });
    let cluster = Cluster::new(&ConnectOptions::default(), &run)?;
    bootapply::apply(&cluster, &input, &ApplyOptions::default()).await
}
