//! What keeping and pruning a set, and giving objects an owner, ask of the server.

use std::collections::BTreeSet;

use super::rights::{APPLY, Rights, plural};
use crate::applyset::{ApplySet, SetScope, member_ids};
use crate::client::{Failure, Reason};
use crate::deletion::guard::NamespaceOrCrd;
use crate::deletion::{ApplySetOptions, ProtectedKind};
use crate::error::Error;
use crate::id::{GroupKind, ObjectId};
use crate::kinds::CRD;
use crate::manifest::Role;
use crate::resolve;

impl Rights<'_> {
    pub(super) async fn set(&mut self, options: &ApplySetOptions) -> Result<(), Error> {
        let home = self.cluster.namespace();
        let set = ApplySet::new(&options.name, home)?;
        self.grants.allow(Some(home), plural(&set.resource), Some(&set.parent.name), APPLY);
        if !options.prune {
            return Ok(());
        }
        let mut scope = SetScope::default();
        let mut members = BTreeSet::new();
        if let Some(record) = set.read(self.cluster).await? {
            // A member that cannot be listed gets no `patch`, and prune then keeps it instead of releasing it.
            members
                .extend(member_ids(self.cluster, &set, &record, &self.options.field_manager).await.unwrap_or_default());
            scope = record.scope;
        }
        scope.charts.iter().for_each(|id| self.release_secrets(id));
        let applied = self.plan.steps.iter().filter(|step| step.role.joins_a_set());
        scope.extend(applied.clone().map(|step| &step.id));
        scope.namespaces.insert(home.to_owned());
        members.extend(applied.filter(|step| step.role != Role::Generated).map(|step| step.id.clone()));
        for kind in &scope.kinds {
            let members: Vec<_> = members.iter().filter(|id| id.kind == *kind).collect();
            self.prune(kind, &scope.namespaces, &members, &options.prune_kinds).await.map_err(Failure::into_error)?;
        }
        Ok(())
    }

    /// Pruning lists a kind in every namespace of the set. It patches a member in order to release it.
    async fn prune(
        &mut self,
        kind: &GroupKind,
        namespaces: &BTreeSet<String>,
        members: &[&ObjectId],
        allowed: &[ProtectedKind],
    ) -> Result<(), Failure> {
        let resource = match self.resource(kind).await {
            Err(failure) if failure.reason == Reason::NotFound => return Ok(()),
            resource => resource?,
        };
        let is_pruned = ProtectedKind::withholding(kind, allowed).is_none();
        let scopes: BTreeSet<_> = namespaces.iter().map(|name| resource.namespaced.then_some(name.as_str())).collect();
        for scope in scopes {
            self.grants.allow(scope, plural(&resource), None, if is_pruned { &["delete", "list"] } else { &["list"] });
        }
        for id in members {
            self.grants.allow(id.namespace.as_deref(), plural(&resource), Some(&id.name), &["get", "patch"]);
            if is_pruned {
                self.search(id);
            }
        }
        Ok(())
    }

    /// `owner` is `KIND/NAME`.
    pub(super) async fn owner(&mut self, owner: &str) -> Result<(), Error> {
        let (kind, name) = resolve::split_reference(owner)?;
        let cluster = self.cluster;
        let resource = cluster.retrying(kind, || async { cluster.mapper().find(kind).await }).await;
        let resource = resource.map_err(Failure::into_error)?;
        self.read(&resource, &resource.kind.named(Some(cluster.namespace()), name));
        for step in &self.plan.steps {
            if !matches!(step.role, Role::Whole | Role::CreateOnly) {
                continue;
            }
            // OwnerReferencesPermissionEnforcement lets only those change an object's owners who may delete it.
            let resource = self.resource(&step.id.kind).await.map_err(Failure::into_error)?;
            let id = resource.scoped(&step.id);
            self.grants.allow(id.namespace.as_deref(), plural(&resource), Some(&id.name), &["delete"]);
            self.search(&id);
        }
        Ok(())
    }

    /// A Namespace or CRD is searched for objects that must stay before it is deleted or given an owner.
    fn search(&mut self, id: &ObjectId) {
        if id.is(CRD)
            && let Some((plural, group)) = id.name.split_once('.')
        {
            self.grants.allow(None, (group, plural), None, &["list"]);
        } else if let Some(NamespaceOrCrd::Namespace(name)) = NamespaceOrCrd::of(id, &serde_json::Value::Null) {
            self.grants.allow(Some(&name), ("*", "*"), None, &["list"]);
        }
    }
}
