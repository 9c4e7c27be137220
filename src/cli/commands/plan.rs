//! `plan` and `render`, which show the input without a cluster.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use bootapply::{ApplyOptions, Error, Input, Stage, Step};
use clap::{Args, ValueEnum};
use serde_json::json;

use crate::cli::args::{AssumedCluster, ManifestArgs, OrderingArgs, YamlOrJson, usage};
use crate::cli::output::{Ending, Printer, counted};
use crate::cli::session::Session;

#[derive(Args)]
#[command(after_help = "\
It reads no kubeconfig, so objects without a namespace get -n or \"default\".

Examples:
  bootapply plan manifests/
  bootapply plan manifests/ -o dot | dot -Tsvg > plan.svg")]
pub struct PlanArgs {
    /// With json, one step a line; with dot, a graph for Graphviz
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t = Format::Text)]
    output: Format,
    #[command(flatten)]
    ordering: OrderingArgs,
    #[command(flatten)]
    manifests: ManifestArgs,
    #[command(flatten)]
    assumed: AssumedCluster,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
    Dot,
}

impl PlanArgs {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }

    pub async fn run(&self, session: &Session) -> Result<Ending, Error> {
        let input = prepare_offline(session, &self.manifests, &self.assumed).await?;
        let namespace = session.connection.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or("default");
        let plan = bootapply::Plan::new(&input, namespace, &self.ordering.options())?;
        session.printer.warnings(&plan.warnings());
        match self.output {
            Format::Text => text(session.printer, &plan),
            Format::Json => lines_of_json(session.printer, &plan),
            Format::Dot => dot(session.printer, &plan),
        }
        Ok(Ending::done())
    }
}

/// An input without stages has one list.
fn steps_by_stage(plan: &bootapply::Plan) -> Vec<Vec<&Step>> {
    let mut stages = vec![Vec::new(); plan.stages().len().max(1)];
    for step in plan.steps() {
        stages[step.stage()].push(step);
    }
    stages
}

fn needed_names<'a>(plan: &'a bootapply::Plan, stage: &Stage) -> Vec<&'a str> {
    stage.needs.iter().map(|&need| plan.stages()[need].name.as_str()).collect()
}

fn text(printer: &Printer, plan: &bootapply::Plan) {
    if !printer.is_quiet() {
        for (index, steps) in steps_by_stage(plan).iter().enumerate() {
            let stage = plan.stages().get(index);
            stage.iter().for_each(|stage| printer.line(&heading(plan, stage)));
            tiers(printer, steps, if stage.is_some() { "  " } else { "" });
        }
    }
    let objects = counted(plan.steps().len(), "object");
    match plan.stages().len() {
        0 => printer.line(&objects),
        stages => printer.line(&format!("{objects} in {}", counted(stages, "stage"))),
    }
}

/// `stage gitops, after certificates and network`
fn heading(plan: &bootapply::Plan, stage: &Stage) -> String {
    let needs = needed_names(plan, stage);
    let after = if needs.is_empty() { String::new() } else { format!(", after {}", needs.join(" and ")) };
    format!("stage {}{after}{}", stage.name, if stage.wait { "" } else { " (not awaited)" })
}

fn tiers(printer: &Printer, steps: &[&Step], indent: &str) {
    for (number, tier) in (1..).zip(steps.chunk_by(|a, b| a.tier() == b.tier())) {
        printer.line(&format!("{indent}{number}. {}", tier[0].tier()));
        for step in tier {
            printer.line(&format!("{indent}  {}  {}", step.id(), step.manifest().source()));
            for dependency in step.depends_on() {
                printer.line(&format!("{indent}    depends on {dependency}"));
            }
        }
    }
}

fn lines_of_json(printer: &Printer, plan: &bootapply::Plan) {
    for stage in plan.stages() {
        let needs = needed_names(plan, stage);
        printer.json(&json!({ "event": "planned_stage", "name": stage.name, "needs": needs, "wait": stage.wait }));
    }
    for step in plan.steps() {
        let source = step.manifest().source();
        let mut line = json!({
            "event": "step", "object": step.id(), "file": source.file, "line": source.line,
            "tier": step.tier(), "depends_on": step.depends_on(),
        });
        if let Some(stage) = plan.stages().get(step.stage()) {
            line["stage"] = stage.name.as_str().into();
        }
        printer.json(&line);
    }
}

/// Solid edges are declared, and dotted edges are found in the manifests. Dashed nodes are outside the input. A stage
/// is a box around its objects, with one bold edge to each stage that it needs.
fn dot(printer: &Printer, plan: &bootapply::Plan) {
    let steps = plan.steps();
    printer.line("digraph plan {");
    printer.line("  rankdir=RL; node [shape=box];");
    let held: HashSet<_> = steps.iter().map(Step::id).collect();
    let outside: BTreeSet<_> = steps.iter().flat_map(Step::depends_on).filter(|id| !held.contains(id)).collect();
    outside.into_iter().for_each(|id| printer.line(&format!("  {} [style=dashed];", quoted(id))));

    let stage_node = |name: &str| quoted(format!("stage {name}"));
    for (index, (stage, steps)) in plan.stages().iter().zip(steps_by_stage(plan)).enumerate() {
        printer.line(&format!("  subgraph cluster_{index} {{"));
        printer.line(&format!("    {} [shape=folder, style=bold];", stage_node(&stage.name)));
        steps.iter().for_each(|step| printer.line(&format!("    {};", quoted(step.id()))));
        printer.line("  }");
        for need in needed_names(plan, stage) {
            printer.line(&format!("  {} -> {} [style=bold];", stage_node(&stage.name), stage_node(need)));
        }
    }
    for step in steps {
        let node = quoted(step.id());
        printer.line(&format!("  {node};"));
        step.depends_on().iter().for_each(|id| printer.line(&format!("  {node} -> {};", quoted(id))));
        let declared: HashSet<_> = step.depends_on().iter().collect();
        for id in plan.needs_of(step).map(Step::id).filter(|id| !declared.contains(id)) {
            printer.line(&format!("  {node} -> {} [style=dotted];", quoted(id)));
        }
    }
    printer.line("}");
}

fn quoted(name: impl ToString) -> String {
    format!("\"{}\"", name.to_string().replace('\\', "\\\\").replace('"', "\\\""))
}

#[derive(Args)]
#[command(after_help = "\
Its output holds the values of Secrets.

Examples:
  bootapply render manifests/ --var-file prod.env
  bootapply render manifests/ --image docker.io/=mirror.example.com/ -o json
  bootapply render platform/ --output-dir frozen/")]
pub struct RenderArgs {
    /// Write plain files and a bootstrap file, which apply without Helm, kustomize or a network, into a new directory
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    #[command(flatten)]
    format: YamlOrJson,
    #[command(flatten)]
    manifests: ManifestArgs,
    #[command(flatten)]
    assumed: AssumedCluster,
}

impl RenderArgs {
    pub async fn run(&self, session: &Session) -> Result<Ending, Error> {
        if self.output_dir.is_some() && self.format.is_json {
            return Err(usage("--output-dir writes YAML files", "drop -o json"));
        }
        let input = prepare_offline(session, &self.manifests, &self.assumed).await?;
        match &self.output_dir {
            Some(directory) => {
                bootapply::freeze_within(&input, directory, &session.run).await?;
                session.printer.note(&format!(
                    "objects written to {}: {}",
                    directory.display(),
                    input.manifests().len()
                ));
            }
            None => session.printer.manifests(&input, self.format.is_json),
        }
        Ok(Ending::done())
    }
}

/// Needs a cluster only for `--owner`.
async fn prepare_offline(
    session: &Session,
    manifests: &ManifestArgs,
    assumed: &AssumedCluster,
) -> Result<Input, Error> {
    let mut options = manifests.options()?;
    options.kube_version = assumed.kube_version.clone();
    options.api_versions = assumed.api_versions.clone();
    if manifests.owner.is_none() {
        return session.load(None, manifests, options).await;
    }
    let (input, cluster) = session.load_while_connecting(manifests, options).await?;
    let mut with_owner = ApplyOptions::default();
    with_owner.owner.clone_from(&manifests.owner);
    bootapply::render(&cluster, &input, &with_owner).await
}
