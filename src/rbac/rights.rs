//! What writing an object, and waiting for it, ask of the server.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::grants::{Grants, Plural};
use crate::apply::ApplyOptions;
use crate::chart::Release;
use crate::client::{Failure, Reason, Resource};
use crate::cluster::Cluster;
use crate::health::Subject;
use crate::id::{GroupKind, ObjectId, split_api_version};
use crate::json::Json;
use crate::kinds::{self, ADMISSION, RBAC};
use crate::manifest::{Replace, Role};
use crate::plan::{Plan, Step};
use crate::ssa::normalize::split_repeated_ports;

pub(super) const APPLY: &[&str] = &["create", "get", "patch"];
const FOLLOW: &[&str] = &["list", "watch"];

pub(super) struct Rights<'a> {
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    pub options: &'a ApplyOptions,
    pub grants: Grants,
}

pub(super) fn plural(resource: &Resource) -> Plural<'_> {
    (&resource.kind.group, &resource.plural)
}

impl Rights<'_> {
    pub(super) fn read(&mut self, resource: &Resource, id: &ObjectId) {
        let id = resource.scoped(id);
        self.grants.allow(id.namespace.as_deref(), plural(resource), Some(&id.name), &["get"]);
    }

    /// An apply names its object, so even its `create` can be granted by name. A POST cannot.
    pub(super) fn write(&mut self, step: &Step, resource: &Resource) {
        let id = resource.scoped(&step.id);
        let may_recreate = step.manifest.directives.recreate && !kinds::holds_data(&id.kind);
        let has_repeated_ports =
            kinds::pod_spec(&id.kind).is_some() && split_repeated_ports(&id.kind, &step.manifest.body()).is_some();
        let mut allow = |name, verbs| self.grants.allow(id.namespace.as_deref(), plural(resource), name, verbs);
        let (by_name, posts): (&[_], _) = match step.role {
            Role::Whole if may_recreate => (&["create", "delete", "get", "patch"], true),
            Role::Whole => (APPLY, has_repeated_ports),
            Role::Patch => (&["get", "patch"], false),
            Role::Absent => (&["delete", "get"], false),
            Role::CreateOnly => (&["get"], true),
            Role::Generated => (&[], true),
            // The output of `rbac` includes implied Namespaces, so the apply never has to POST them.
            Role::ImpliedNamespace | Role::SkippedPatch => (&["get"], false),
        };
        if !by_name.is_empty() {
            allow(Some(&id.name), by_name);
        }
        if posts {
            allow(None, &["create"]);
        }
        if step.manifest.directives.replace != Replace::Never || self.plan.may_delete(step) {
            allow((step.role != Role::Generated).then_some(&id.name), &["delete", "get"]);
        }
    }

    /// A release's Secrets, and what its lookups read in this cluster as it is now.
    pub(super) fn release(&mut self, release: &Release) {
        self.release_secrets(&release.name.id());
        for lookup in release.lookups() {
            let (verb, name) = (if lookup.name.is_some() { "get" } else { "list" }, lookup.name.as_deref());
            self.grants.allow(lookup.namespace.as_deref(), (&lookup.group, &lookup.plural), name, &[verb]);
        }
    }

    /// Each revision has another name, and Helm finds them by a list.
    pub(super) fn release_secrets(&mut self, id: &ObjectId) {
        self.grants.allow(
            id.namespace.as_deref(),
            ("", "secrets"),
            None,
            &["create", "delete", "get", "list", "patch"],
        );
    }

    /// What is read to check an object before it is written.
    pub(super) fn checks(&mut self, step: &Step, resource: &Resource) {
        let group = &resource.kind.group;
        if !kinds::is_built_in(group) && self.plan.definition(&resource.kind).is_none() {
            let name = format!("{}.{group}", resource.plural);
            self.grants.allow(None, (kinds::CRD.0, "customresourcedefinitions"), Some(&name), &["get"]);
        }
        if step.id.is(kinds::SECRET)
            && let Some(account) = kinds::token_account(&step.manifest.body())
        {
            self.grants.allow(step.id.namespace.as_deref(), ("", "serviceaccounts"), Some(account), &["get"]);
        }
    }

    /// The server lets nobody write an admission policy or its binding who could not read the parameters.
    pub(super) async fn parameters(&mut self, step: &Step) -> Result<(), Failure> {
        if step.id.kind.group != ADMISSION {
            return Ok(());
        }
        let body = step.manifest.body();
        let reference = &body["spec"]["paramRef"];
        let policy = match step.id.kind.kind.strip_suffix("Binding") {
            None => body.clone(),
            Some(_) if reference.is_null() => return Ok(()),
            Some(kind) => {
                self.policy(&ObjectId::new((ADMISSION, kind), None, body["spec"]["policyName"].text())).await?
            }
        };
        let parameter = &policy["spec"]["paramKind"];
        if let Some(kind) = parameter["kind"].as_str() {
            let resource =
                self.resource(&GroupKind::new(split_api_version(parameter["apiVersion"].text()).0, kind)).await?;
            let namespace = reference["namespace"].as_str().filter(|name| !name.is_empty());
            let verb = if reference["selector"].is_object() { "list" } else { "get" };
            self.grants.allow(namespace, plural(&resource), reference["name"].as_str(), &[verb]);
        }
        Ok(())
    }

    /// The policy that a binding names, from the input or else from the cluster.
    async fn policy(&self, id: &ObjectId) -> Result<Value, Failure> {
        if let Some(step) = self.plan.steps.iter().find(|step| step.id == *id) {
            return Ok(step.manifest.body());
        }
        let resource = self.resource(&id.kind).await?;
        let found = self.cluster.retrying(id, || self.cluster.get(&resource, id)).await?;
        found.ok_or_else(|| {
            Failure::new(Reason::NotFound, format!("{id} does not exist, so the kind of its parameters is not known"))
                .remedy("add the policy to the input, or install it first")
        })
    }

    /// Comes last: roles and bindings need these verbs only for what the account does not hold itself.
    pub(super) fn delegation(&mut self) {
        let steps = self.plan.steps.iter().filter(|step| step.id.kind.group == RBAC && step.role != Role::Absent);
        let bodies: HashMap<_, _> = steps.clone().map(|step| (&step.id, step.manifest.body())).collect();
        let mut needed = Vec::new();
        for step in steps {
            let (namespace, body) = (step.id.namespace.as_deref(), &bodies[&step.id]);
            if step.id.kind.kind.ends_with("Binding") {
                let (kind, name) = (body["roleRef"]["kind"].text(), body["roleRef"]["name"].text());
                let role_namespace = if kind == "Role" { namespace } else { None };
                let role = bodies.get(&ObjectId::new((RBAC, kind), role_namespace, name));
                if !role.is_some_and(|role| self.grants.cover(namespace, role)) {
                    needed.push((namespace, kind, Some(name), "bind"));
                }
            } else if !self.grants.cover(namespace, body) {
                // A POST has no name in its path, so a rule for it cannot have one.
                let name = if step.role.creates_only() { None } else { Some(step.id.name.as_str()) };
                needed.push((namespace, &step.id.kind.kind, name, "escalate"));
            }
        }
        for (namespace, kind, name, verb) in needed {
            self.grants.allow(namespace, (RBAC, if kind == "Role" { "roles" } else { "clusterroles" }), name, &[verb]);
        }
    }

    /// Any version will do, since RBAC knows none.
    pub(super) async fn resource(&self, kind: &GroupKind) -> Result<Arc<Resource>, Failure> {
        if let Some(definition) = self.plan.definition(kind) {
            return Ok(Arc::new(Resource::defined_by(definition, "")));
        }
        self.cluster.look_up(kind).await?.ok_or_else(|| {
            Failure::new(Reason::NotFound, format!("the server has no kind {kind}")).remedy("install its CRD first")
        })
    }

    /// What judging an object's readiness reads. With `explains`, also what follows and diagnoses it.
    pub(super) fn judge(&mut self, id: &ObjectId, resource: &Resource, explains: bool) {
        match id.kind.pair() {
            ("apps", "DaemonSet") => self.grants.allow(None, ("", "nodes"), None, FOLLOW),
            kinds::CLAIM => self.grants.allow(None, ("storage.k8s.io", "storageclasses"), None, FOLLOW),
            (group, _) if !kinds::is_built_in(group) => {
                let name = format!("{}.{group}", resource.plural);
                self.grants.allow(None, (kinds::CRD.0, "customresourcedefinitions"), Some(&name), &["get"]);
            }
            _ => {}
        }
        let namespace = if resource.namespaced { id.namespace.as_deref() } else { None };
        if id.is(("helm.cattle.io", "HelmChart")) {
            self.grants.allow(namespace, ("batch", "jobs"), None, FOLLOW);
        }
        if id.is(("operators.coreos.com", "Subscription")) {
            self.grants.allow(namespace, (&id.kind.group, "clusterserviceversions"), None, FOLLOW);
        }
        // Only a watch sees the end of a Job that its TTL removes.
        if explains || id.is(kinds::JOB) {
            self.grants.allow(namespace, plural(resource), None, FOLLOW);
        }
        if explains && namespace.is_some() {
            self.grants.allow(namespace, ("", "events"), None, FOLLOW);
            if kinds::pod_template(&id.kind).is_some() {
                self.grants.allow(namespace, ("", "pods"), None, FOLLOW);
                self.logs(namespace);
            }
        }
    }

    pub(super) async fn waits(&mut self, step: &Step, resource: &Arc<Resource>) -> Result<(), Failure> {
        if (self.options.wait || self.plan.awaits(step))
            && Subject::of(step.id.clone(), resource.clone(), Some(&step.manifest)).needs_watching()
        {
            self.judge(&step.id, resource, true);
        }
        if step.provides(kinds::CRD) {
            self.grants.allow(None, plural(resource), None, FOLLOW);
        }
        for dependency in &step.depends_on {
            let resource = self.resource(&dependency.kind).await?;
            self.read(&resource, dependency);
            self.judge(dependency, &resource, self.options.waiting.logs.is_some());
        }
        Ok(())
    }

    pub(super) fn required_pods(&mut self) {
        for pod in &self.options.required_pods {
            for plural in ["pods", "events"] {
                self.grants.allow(Some(&pod.namespace), ("", plural), None, FOLLOW);
            }
            self.logs(Some(&pod.namespace));
        }
    }

    fn logs(&mut self, namespace: Option<&str>) {
        if self.options.waiting.logs.is_some() {
            self.grants.allow(namespace, ("", "pods/log"), None, &["get"]);
        }
    }
}
