use bootapply::{Endpoint, Error, Report, Target, Until};
use clap::{Args, ValueEnum};
use futures_util::future::join_all;

use crate::cli::args::{ReadinessArgs, usage};
use crate::cli::output::{Ending, Exit};
use crate::cli::session::Session;

#[derive(Args)]
#[command(after_help = "\
Objects and kinds that do not exist yet are waited for.

Examples:
  bootapply wait                                        The API server
  bootapply wait deploy/coredns -n kube-system
  bootapply wait pods -l app=db --for phase=Running
  bootapply wait certificate/web --for condition=Ready
  bootapply wait svc/ingress --for 'jsonpath={.spec.clusterIP}' -o value
  bootapply wait --endpoint tcp://db:5432               Needs no cluster")]
pub struct WaitArgs {
    /// KIND/NAME, or a KIND with -l or --all; a plural or short name will do
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// ready, exists, deleted, condition=NAME[=VALUE], phase=NAME or jsonpath={PATH}[=VALUE]
    #[arg(long = "for", value_name = "STATE", default_value = "ready", requires = "targets")]
    until: Until,
    /// Select objects of each KIND by label
    #[arg(short = 'l', long, value_name = "SELECTOR", requires = "targets")]
    selector: Option<String>,
    /// Select all objects of each KIND
    #[arg(long, requires = "targets", conflicts_with = "selector")]
    all: bool,
    /// Select in every namespace
    #[arg(short = 'A', long, requires = "targets")]
    all_namespaces: bool,
    /// tcp://HOST:PORT or an http(s) URL, probed as a kubelet does; repeatable
    #[arg(long = "endpoint", value_name = "URL")]
    endpoints: Vec<String>,
    #[command(flatten)]
    readiness: ReadinessArgs,
    /// With json, one object a line; with value, only what --for jsonpath= found
    #[arg(short, long, env = "BOOTAPPLY_OUTPUT", value_name = "FORMAT", value_enum, default_value_t = Format::Text)]
    pub output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Value,
}

impl WaitArgs {
    pub async fn run(&self, session: &Session) -> Result<Ending, Error> {
        if self.output == Format::Value && !matches!(self.until, Until::JsonPath(_)) {
            return Err(usage("-o value has no value to print", "name one with --for 'jsonpath={PATH}'"));
        }
        let targets: Vec<_> = self.targets.iter().map(|text| self.target(text)).collect::<Result<_, _>>()?;
        // Endpoints are parsed here, since clap would print a malformed URL with its password.
        let endpoints: Vec<Endpoint> = self.endpoints.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
        let cluster = if endpoints.is_empty() || !targets.is_empty() { Some(session.connect().await?) } else { None };

        let mut probes = std::pin::pin!(futures_util::future::maybe_done(join_all(
            endpoints.iter().map(|endpoint| endpoint.wait(&session.run))
        )));
        let mut report = Report::default();
        if let Some(cluster) = &cluster {
            let options = self.readiness.options();
            let mut objects = std::pin::pin!(bootapply::wait(cluster, &targets, &self.until, &options));
            report = tokio::select! {
                report = &mut objects => report,
                () = &mut probes => objects.await,
            }?;
        }
        // After a final failure, the endpoints no longer matter.
        if report.is_success() || report.cut_short {
            probes.as_mut().await;
            for error in probes.take_output().into_iter().flatten().filter_map(Result::err) {
                let Error::Cluster(problem) = error else { return Err(error) };
                report.problems.push(problem);
            }
        }
        Ok(Ending::reported(Exit::of_report(&report), report))
    }

    fn target(&self, text: &str) -> Result<Target, Error> {
        match (self.selector.is_some() || self.all, text.contains('/')) {
            (true, false) => {
                Ok(Target::selected(text, self.selector.as_deref().unwrap_or_default(), self.all_namespaces))
            }
            (false, true) if !self.all_namespaces => text.parse(),
            (false, false) => Err(usage(format!("{text:?} names no object"), "write KIND/NAME, or add -l or --all")),
            (_, true) => Err(usage(
                format!("{text:?} names one object, so it cannot be selected"),
                "drop the name, or -l, --all and -A",
            )),
        }
    }
}
