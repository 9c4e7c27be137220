//! Reads and writes the parent of a set.

use super::lease::{Lease, Store};
use super::locate;
use super::record::{self, Extent, Record};
use super::set::ApplySet;
use crate::client::{Failure, Reason, Request};
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::id::ObjectId;
use crate::report::{ObjectResult, Outcome};
use crate::run::Run;
use crate::ssa::Live;

pub(super) type SetLease = Lease<Parent>;

/// A set's parent on the server.
pub(super) struct Parent {
    cluster: Cluster,
    set: ApplySet,
    manager: String,
}

impl ApplySet {
    /// None when the set does not exist yet.
    pub(crate) async fn read(&self, cluster: &Cluster) -> Result<Option<Record>, Error> {
        let Some(parent) = self.fetch(cluster).await.map_err(|failure| self.blame(failure))? else { return Ok(None) };
        record::check(&parent, &self.id).map_err(|problem| Error::input(problem.about(&self.parent)))?;
        Ok(Some(Record::of(&parent)))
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

    /// Takes the set, creating it if `record` is None, and records that members may also be in `extent`.
    pub(super) async fn lease(
        &self,
        cluster: &Cluster,
        record: Option<Record>,
        extent: &Extent,
        manager: &str,
    ) -> Result<SetLease, Error> {
        let parent = Parent { cluster: cluster.clone(), set: self.clone(), manager: record::parent_manager(manager) };
        Lease::acquire(parent, record, extent).await
    }

    /// Takes the set only if no other run has used it since `record` was read.
    pub(super) async fn lease_unchanged(
        &self,
        cluster: &Cluster,
        record: &Record,
        manager: &str,
    ) -> Result<SetLease, Error> {
        if self.read(cluster).await?.is_some_and(|now| now.version == record.version) {
            let lease = self.lease(cluster, Some(record.clone()), &Extent::default(), manager).await?;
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
    pub(super) async fn absence(&self, cluster: &Cluster) -> ObjectResult {
        let ObjectId { kind, namespace, name } = &self.parent;
        let mut cause = format!(
            "there is no set {name}: the namespace {} has no such {kind}",
            namespace.as_deref().unwrap_or_default()
        );
        if let Some(flags) = locate::namesake(cluster, name).await.and_then(|other| other.flags()) {
            cause += &format!("; did you mean {flags}?");
        }
        ObjectResult::new(self.parent.clone(), None, Outcome::Absent).because(Problem::new(cause))
    }
}

impl Parent {
    async fn send(&self, request: Request) -> Result<Record, Failure> {
        Ok(Record::of(&self.cluster.send(request.metadata_only().urgent()).await?.live()?))
    }
}

impl Store for Parent {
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
    async fn read_or_create(&self) -> Result<Record, Error> {
        if let Some(record) = self.set.read(&self.cluster).await? {
            return Ok(record);
        }
        let body = record::new_parent(self.id(), &self.set.id);
        let create = || self.send(Request::apply(&self.set.resource, self.id(), &body, &self.manager, false));
        self.cluster.retrying(self.id(), create).await.map_err(|failure| self.blame(failure))
    }

    async fn fetch(&self) -> Result<Option<Record>, Failure> {
        Ok(self.set.fetch(&self.cluster).await?.as_ref().map(Record::of))
    }

    async fn write(&self, version: &str, extent: &Extent, holder: Option<&str>) -> Result<Record, Failure> {
        let patch = record::update(self.id(), version, extent, holder);
        self.send(Request::merge_patch(&self.set.resource, self.id(), &patch, &self.manager)).await
    }
}
