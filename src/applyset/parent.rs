//! The parent of a set: what it records, and how it is read and written. Every later release must read this format.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::LastApply;
use super::lease::{Lease, Store};
use super::set::{ApplySet, namesake, reference};
use crate::client::{Failure, Reason, Request, Resource};
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::SECRET;
use crate::ownership::OurManager;
use crate::ownership::marks::SET_ID;
use crate::report::{ObjectResult, Outcome, Report, SetStatus};
use crate::run::Run;
use crate::ssa::Live;
use crate::sync::lock;

const TOOLING: &str = "applyset.kubernetes.io/tooling";
const KINDS: &str = "applyset.kubernetes.io/contains-group-kinds";
const NAMESPACES: &str = "applyset.kubernetes.io/additional-namespaces";
/// The set's releases, as `NAMESPACE/NAME` of their Secrets without the revision. Version 0.3 named its records here.
const CHARTS: &str = "bootapply/charts";
/// Only version 0.3 added to this list, since it left no mark on such a CRD.
const CHART_CRDS: &str = "bootapply/chart-crds";
pub(super) const HOLDER: &str = "bootapply/holder";
/// The label on the parent of a set that was created by a bootapply which annotates other tools' objects.
const RECORDS_CREATORS: &str = "bootapply/marks-makers";
const TOOL: &str = concat!("bootapply/v", env!("CARGO_PKG_VERSION"));
const MANAGER_SUFFIX: &str = "-applyset";
/// This leaves room for the suffix in the 128 bytes that the server takes.
const LONGEST_MANAGER: usize = 100;

/// The kinds and namespaces in which members may be, and the set's charts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SetScope {
    pub kinds: BTreeSet<GroupKind>,
    pub namespaces: BTreeSet<String>,
    /// What records the charts' releases, which is no member.
    pub charts: BTreeSet<ObjectId>,
    /// The names of the members that came from a chart's `crds/` directory.
    pub chart_crds: BTreeSet<String>,
}

impl SetScope {
    pub(super) fn union(&self, other: &Self) -> Self {
        Self {
            kinds: &self.kinds | &other.kinds,
            namespaces: &self.namespaces | &other.namespaces,
            charts: &self.charts | &other.charts,
            chart_crds: &self.chart_crds | &other.chart_crds,
        }
    }
}

impl<'a> Extend<&'a ObjectId> for SetScope {
    fn extend<I: IntoIterator<Item = &'a ObjectId>>(&mut self, ids: I) {
        for id in ids {
            self.kinds.insert(id.kind.clone());
            self.namespaces.extend(id.namespace.clone());
        }
    }
}

/// A parent as it was read.
#[derive(Clone, Debug, Default)]
pub(crate) struct ParentRecord {
    pub scope: SetScope,
    pub last_apply: LastApply,
    pub uid: String,
    pub(super) version: String,
    /// The name of the run that is using the set, and a number that the run keeps changing.
    pub(super) holder: Option<String>,
    /// The field managers of the runs that have written the parent.
    pub(super) managers: Vec<String>,
    records_creators: bool,
}

impl ParentRecord {
    pub(super) fn of(parent: &Live) -> Self {
        let list =
            |key| parent.annotation(key).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty());
        let namespaces = list(NAMESPACES).chain(parent.meta.namespace.as_deref()).map(str::to_owned).collect();
        let charts = list(CHARTS).filter_map(|chart| chart.split_once('/'));
        let charts = charts.map(|(namespace, name)| ObjectId::new(SECRET, Some(namespace), name));
        let managers = parent.managers.iter().filter_map(|entry| entry.manager.strip_suffix(MANAGER_SUFFIX));
        Self {
            scope: SetScope {
                kinds: list(KINDS).map(GroupKind::parse).collect(),
                namespaces,
                charts: charts.collect(),
                chart_crds: list(CHART_CRDS).map(str::to_owned).collect(),
            },
            last_apply: LastApply::of(parent),
            uid: parent.uid().to_owned(),
            version: parent.resource_version().to_owned(),
            holder: parent.annotation(HOLDER).map(str::to_owned),
            managers: managers.map(str::to_owned).collect(),
            records_creators: parent.label(RECORDS_CREATORS).is_some(),
        }
    }

    /// A run on this set under the field manager `manager`.
    pub(crate) fn our_manager<'a>(&self, manager: &'a str) -> OurManager<'a> {
        OurManager { set_records_creators: self.records_creators, ..OurManager::new(manager) }
    }
}

/// The field manager of the parent.
fn parent_manager(manager: &str) -> String {
    manager.chars().take(LONGEST_MANAGER).chain(MANAGER_SUFFIX.chars()).collect()
}

/// Refuses an object that is not the parent of bootapply's set with this id.
fn check(parent: &Live, id: &str) -> Result<(), Problem> {
    let tool = parent.annotation(TOOLING).map(|tooling| tooling.rsplit_once('/').map_or(tooling, |(tool, _)| tool));
    let cause = match tool {
        None => "it exists, and is not the parent of a set".to_owned(),
        Some(tool) if tool != "bootapply" => format!("it is the parent of a set that {tool} manages"),
        _ if parent.label(SET_ID) != Some(id) => format!("its label {SET_ID} is not {id}, so it may be a copy"),
        _ => return Ok(()),
    };
    Err(Problem::new(cause).remedy("give --applyset another name"))
}

/// The manifest of a new parent. It holds only what never changes, so two runs may both apply it.
fn new_parent(parent: &ObjectId, id: &str) -> Value {
    let labels = json!({ SET_ID: id, RECORDS_CREATORS: "true" });
    let metadata = json!({ "name": parent.name, "labels": labels, "annotations": { TOOLING: TOOL } });
    json!({ "apiVersion": "v1", "kind": parent.kind.kind, "metadata": metadata })
}

/// A merge patch that succeeds only while the parent is at `version`.
fn update(parent: &ObjectId, version: &str, scope: &SetScope, holder: Option<&str>) -> Value {
    let kinds: BTreeSet<_> = scope.kinds.iter().map(GroupKind::to_string).collect();
    let namespaces = scope.namespaces.iter().filter(|&name| Some(name) != parent.namespace.as_ref()).cloned();
    let charts = scope.charts.iter().map(|id| format!("{}/{}", id.namespace.as_deref().unwrap_or_default(), id.name));
    let unless_empty = |items: Vec<String>| (!items.is_empty()).then(|| items.join(","));
    let annotations = json!({
        CHARTS: unless_empty(charts.collect()), CHART_CRDS: unless_empty(scope.chart_crds.iter().cloned().collect()),
        TOOLING: TOOL, KINDS: Vec::from_iter(kinds).join(","), NAMESPACES: Vec::from_iter(namespaces).join(","), HOLDER: holder,
    });
    json!({ "metadata": { "resourceVersion": version, "annotations": annotations } })
}

pub(crate) type SetLease = Lease<Parent>;

/// A set's parent on the server.
pub(crate) struct Parent {
    cluster: Cluster,
    set: ApplySet,
    manager: String,
    /// More annotations for each write, which record the last apply.
    more: Mutex<Value>,
}

impl SetLease {
    /// Has the last apply recorded when the lease is given back.
    pub(crate) fn record(&self, last: &LastApply) {
        *lock(&self.store().more) = last.annotations(&self.before.last_apply);
    }

    /// Takes the objects that a run has deleted or released off the record, so that they do not count as gone.
    pub(crate) fn forget(&self, report: &Report) {
        self.record(&self.before.last_apply.clone().without_what_left(report));
    }
}

impl ApplySet {
    /// None when the set does not exist yet.
    pub(crate) async fn read(&self, cluster: &Cluster) -> Result<Option<ParentRecord>, Error> {
        let Some(parent) = self.fetch(cluster).await.map_err(|failure| self.blame(failure))? else { return Ok(None) };
        check(&parent, &self.id).map_err(|problem| Error::input(problem.about(&self.parent)))?;
        Ok(Some(ParentRecord::of(&parent)))
    }

    /// None for an object that is not the parent of one of bootapply's sets.
    pub(crate) fn status_of(resource: &Resource, parent: &Live) -> Option<SetStatus> {
        let set = Self::of_parent(&resource.id_of(&parent.body)).ok()?;
        check(parent, &set.id).ok()?;
        Some(SetStatus { name: reference(&set.parent), outcome: LastApply::of(parent).outcome })
    }

    async fn fetch(&self, cluster: &Cluster) -> Result<Option<Live>, Failure> {
        let attempt = || async {
            match cluster.send(Request::get(self.resource.object_path(&self.parent)).metadata_only().urgent()).await {
                Err(failure) if failure.reason == Reason::NotFound => Ok(None),
                reply => reply?.live().map(Some),
            }
        };
        cluster.retrying(&self.parent, attempt).await
    }

    /// Takes the set, creating it if `record` is None, and records that members may also be in `scope`. An apply also
    /// records that it has `begun`, since a run that is cut short cannot write any more.
    pub(crate) async fn lease(
        &self,
        cluster: &Cluster,
        record: Option<ParentRecord>,
        scope: &SetScope,
        begun: Option<&LastApply>,
        manager: &str,
    ) -> Result<SetLease, Error> {
        let more = Mutex::new(begun.map(|begun| begun.annotations(begun)).unwrap_or_default());
        let parent = Parent { cluster: cluster.clone(), set: self.clone(), manager: parent_manager(manager), more };
        Lease::acquire(parent, record, scope).await
    }

    /// Takes the set only if no other run has used it since `record` was read.
    pub(crate) async fn lease_unchanged(
        &self,
        cluster: &Cluster,
        record: &ParentRecord,
        manager: &str,
    ) -> Result<SetLease, Error> {
        if self.read(cluster).await?.is_some_and(|now| now.version == record.version) {
            let lease = self.lease(cluster, Some(record.clone()), &SetScope::default(), None, manager).await?;
            if !lease.was_contended {
                return Ok(lease);
            }
            // If this fails, the lease expires by itself.
            let _ = lease.release(None).await;
        }
        let problem = Problem::new("another run used the set meanwhile, so nothing is deleted or released");
        Err(Error::Cluster(problem.remedy("run it again, alone").about(&self.parent)))
    }

    /// The result for a set that does not exist. It says where we looked, and where a set of that name is.
    pub(crate) async fn absence(&self, cluster: &Cluster) -> ObjectResult {
        let ObjectId { kind, namespace, name } = &self.parent;
        let mut cause = format!(
            "there is no set {name}: the namespace {} has no such {kind}",
            namespace.as_deref().unwrap_or_default()
        );
        if let Some(flags) = namesake(cluster, name).await.and_then(|other| other.flags()) {
            cause += &format!("; did you mean {flags}?");
        }
        ObjectResult::new(self.parent.clone(), None, Outcome::Absent).because(Problem::new(cause))
    }
}

impl Parent {
    async fn send(&self, request: Request) -> Result<ParentRecord, Failure> {
        match self.cluster.send(request.metadata_only().urgent()).await {
            Ok(reply) => Ok(ParentRecord::of(&reply.live()?)),
            Err(failure) => Err(self.set.explain_webhook(&self.cluster, failure, |_| false).await),
        }
    }
}

impl Store for Parent {
    fn winding_up(&self) -> Option<Self> {
        let (set, manager, more) = (self.set.clone(), self.manager.clone(), lock(&self.more).clone().into());
        Some(Self { cluster: self.cluster.winding_up()?, set, manager, more })
    }

    fn run(&self) -> &Run {
        self.cluster.run()
    }

    fn id(&self) -> &ObjectId {
        &self.set.parent
    }

    fn blame(&self, failure: Failure) -> Error {
        self.set.blame(failure)
    }

    /// The parent is created by apply, because RBAC can allow an apply by name.
    async fn read_or_create(&self) -> Result<ParentRecord, Error> {
        if let Some(record) = self.set.read(&self.cluster).await? {
            return Ok(record);
        }
        let body = new_parent(self.id(), &self.set.id);
        let create = || self.send(Request::apply(&self.set.resource, self.id(), &body, &self.manager, false));
        self.cluster.retrying(self.id(), create).await.map_err(|failure| self.blame(failure))
    }

    async fn fetch(&self) -> Result<Option<ParentRecord>, Failure> {
        Ok(self.set.fetch(&self.cluster).await?.as_ref().map(ParentRecord::of))
    }

    async fn write(&self, version: &str, scope: &SetScope, holder: Option<&str>) -> Result<ParentRecord, Failure> {
        let mut patch = update(self.id(), version, scope, holder);
        for (key, value) in lock(&self.more).entries() {
            patch["metadata"]["annotations"][key] = value.clone();
        }
        self.send(Request::merge_patch(&self.set.resource, self.id(), &patch, &self.manager)).await
    }
}
