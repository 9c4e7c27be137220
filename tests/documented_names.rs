//! A program that uses each library name which the README, docs/, examples/ and the crate's first page show.
//!
//! Those names are promised from one release to the next. The check is that this compiles, with futures that are
//! `Send`. Programs that run against a cluster are in `tests/e2e/library.rs`.

#![expect(dead_code, reason = "the program is compiled, and not run")]

use std::path::Path;

use bootapply::{
    ApplyOptions, Cluster, ConnectOptions, Connection, Deadlines, Error, Event, LoadOptions, Plan, PlanOptions, Run,
    Sources, WaitOptions,
};
use tokio_util::sync::CancellationToken;

async fn program(client: kube::Client, kubeconfig: &str, shutdown: &CancellationToken) -> Result<bool, Error> {
    let run = Run::new(Deadlines::default(), |event| {
        if let Event::Object(result) = event {
            println!("{} {}", result.object, result.outcome);
        }
    });
    let mut connecting = ConnectOptions::default();
    connecting.wait_for_kubeconfig = true;
    let connections = [
        Connection::new(&connecting)?,
        Connection::from_kubeconfig(kubeconfig, &connecting)?,
        Connection::from_client(client.clone()),
    ];
    let clusters = [
        Cluster::connect(&connecting, &run).await?,
        Cluster::new(&connecting, &run)?,
        Cluster::from_kubeconfig(kubeconfig, &connecting, &run)?,
        Cluster::from_client(client, &run),
        Cluster::on(&connections[0], &Run::with_cancellation(Deadlines::default(), shutdown, drop)),
    ];
    let cluster = &clusters[0];

    let mut loading = LoadOptions::default();
    (loading.only_stages, loading.skip_stages) = (vec!["network".to_owned()], vec!["apps".to_owned()]);
    (loading.kube_version, loading.api_versions) = (Some("1.34".to_owned()), vec!["a.test/v1".to_owned()]);
    (loading.defer_charts, loading.secret_variables) = (true, vec!["PASSWORD".to_owned()]);
    let input = bootapply::load(&["manifests"], &loading)?;
    println!("{} {:?}", input.manifests().len(), Plan::new(&input, "default", &PlanOptions::default())?);
    bootapply::freeze_within(&input, Path::new("frozen"), &run).await?;

    bootapply::load_sources(Sources::new().path("manifests"), &loading, &run).await?;
    let input = bootapply::load_sources_for(cluster, Sources::new().path("manifests"), &loading).await?;
    let diff = bootapply::diff(cluster, &input, &ApplyOptions::default()).await?;
    for result in &diff.results {
        println!("{:?} {:?}", diff.stage_of(&result.object), result.diff_stat());
    }
    let report = bootapply::apply(cluster, &input, &ApplyOptions::default()).await?;
    println!("{:?}", bootapply::status(cluster, &input).await?.charts);
    println!("{:?}", bootapply::applyset_status(cluster, "platform", &WaitOptions::default()).await?.charts);
    run.cancel();
    Ok(report.is_success())
}

fn is_send(client: kube::Client, shutdown: &CancellationToken) -> impl Send {
    program(client, "", shutdown)
}
