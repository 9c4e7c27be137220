//! The least RBAC with which a service account can apply an input.
//!
//! `rights` and `set` go through the plan as an apply would, and note each request that it would make. `grants` holds
//! those permissions, and merges them into rules, by name wherever RBAC allows that.

mod grants;
mod rights;
mod set;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use self::grants::Grants;
use self::rights::Rights;
use crate::apply::ApplyOptions;
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::id::{ObjectId, is_valid_name};
use crate::kinds::{NAMESPACE, RBAC, SERVICE_ACCOUNT, SYSTEM_NAMESPACES};
use crate::manifest::{Input, Manifest, Role};
use crate::plan::Step;
use crate::prepare::{Command, prepare};
use crate::resolve;

/// The account (`NAMESPACE/NAME`), roles and bindings, and the namespaces that these are in, with which
/// [`apply`](crate::apply) can run with these options.
///
/// # Errors
/// [`Error::Cluster`] for a kind that neither the server nor the input defines: its plural is never guessed.
pub async fn rbac(cluster: &Cluster, input: &Input, options: &ApplyOptions, account: &str) -> Result<Input, Error> {
    let parts = account.split_once('/').filter(|(namespace, name)| is_valid_name(namespace) && is_valid_name(name));
    let problem = || {
        Problem::new(format!("the account {account:?} is not NAMESPACE/NAME"))
            .remedy("write it as kube-system/installer")
    };
    let (namespace, name) = parts.ok_or_else(|| Error::input(problem()))?;
    let (prepared, plan) = prepare(cluster, input, Command::Rbac, options).await?;

    let is_defaulted = |step: &&Step| step.manifest.id.namespace.is_none() && step.id.namespace.is_some();
    if cluster.namespace() != namespace
        && let Some(step) = plan.steps.iter().find(is_defaulted)
    {
        let problem = Problem::new(format!(
            "it names no namespace, so it is allowed in {:?}; a pod of the account would put it in {namespace:?}",
            cluster.namespace()
        ));
        cluster.run().warn(step.locate(problem.remedy("give rbac and apply the same -n")));
    }

    let mut rights = Rights { cluster, plan: &plan, options, grants: Grants::default() };
    for step in &plan.steps {
        let added = async {
            if step.role == Role::Absent {
                resolve::served(cluster, step).await?.iter().for_each(|resource| rights.write(step, resource));
                return Ok(());
            }
            let resource = cluster.retrying_transient(&step.id, || resolve::resource(cluster, &plan, step)).await?;
            rights.write(step, &resource);
            rights.checks(step, &resource);
            if options.read_only {
                return Ok(());
            }
            rights.waits(step, &resource).await?;
            rights.parameters(step).await
        };
        added.await.map_err(|failure| match failure.into_error() {
            Error::Cluster(problem) => Error::Cluster(step.locate(problem)),
            other => other,
        })?;
    }
    prepared.releases.all().iter().for_each(|release| rights.release(release));
    rights.required_pods();
    if let Some(owner) = &options.owner {
        rights.owner(owner).await?;
    }
    if let Some(set) = &options.applyset {
        rights.set(set).await?;
    }
    rights.delegation();
    if options.read_only {
        rights.grants.keep_only_reads();
    }
    let exposed: Vec<_> = rights.grants.namespaces_with_listed_secrets().collect();
    if !exposed.is_empty() {
        let cause = format!("the account can list, and so read, every Secret in {}", exposed.join(", "));
        let remedy = "RBAC cannot narrow a list, which a Helm release, --prune and --owner need; give those a namespace that has no other Secrets";
        cluster.run().warn(Problem::new(cause).remedy(remedy));
    }
    Ok(Input::of(objects(&rights.grants, namespace, name)))
}

fn objects(grants: &Grants, home: &str, account: &str) -> Vec<Manifest> {
    let role = format!("bootapply:{home}:{account}");
    let namespaces: BTreeSet<_> =
        grants.namespaces().chain([home]).filter(|name| !SYSTEM_NAMESPACES.contains(name)).collect();
    // Applied as they are, these stubs would strip the labels of namespaces that the input fills in.
    let if_absent = json!({ "metadata": { "annotations": { "client.lifecycle.config.k8s.io/mutation": "ignore" } } });
    let mut objects: Vec<_> =
        namespaces.into_iter().map(|name| object(NAMESPACE, None, name, if_absent.clone())).collect();
    objects.push(object(SERVICE_ACCOUNT, Some(home), account, json!({})));
    for (namespace, rules) in grants.rules() {
        let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
        let binding = json!({
            "roleRef": { "apiGroup": RBAC, "kind": kind, "name": role },
            "subjects": [{ "kind": "ServiceAccount", "name": account, "namespace": home }],
        });
        objects.push(object((RBAC, kind), namespace, &role, json!({ "rules": rules })));
        objects.push(object((RBAC, &format!("{kind}Binding")), namespace, &role, binding));
    }
    objects
}

fn object(kind: (&str, &str), namespace: Option<&str>, name: &str, mut body: Value) -> Manifest {
    let id = ObjectId::new(kind, namespace, name);
    body["apiVersion"] = id.kind.api_version("v1").into();
    body["kind"] = kind.1.into();
    body["metadata"]["name"] = name.into();
    if let Some(namespace) = namespace {
        body["metadata"]["namespace"] = namespace.into();
    }
    let mut manifest = Manifest::synthetic(id, "v1", "rbac", &body);
    manifest.directives.role = if kind == NAMESPACE { Role::CreateOnly } else { Role::Whole };
    manifest
}
