//! A lease on a small Secret of its own, for work that has no set's parent to keep other runs out.

use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use super::lease::{Lease, Store};
use super::parent::{HOLDER, ParentRecord, SetScope};
use crate::client::{Failure, Reason, Request, Resource};
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::id::ObjectId;
use crate::run::Run;

pub(crate) struct Lock(Lease<LockSecret>);

struct LockSecret {
    cluster: Cluster,
    id: ObjectId,
    manager: String,
}

impl Lock {
    /// Waits until no living run holds the lock.
    pub(crate) async fn acquire(cluster: &Cluster, id: ObjectId, manager: &str) -> Result<Self, Error> {
        let store = LockSecret { cluster: cluster.clone(), id, manager: manager.to_owned() };
        Lease::acquire(store, None, &SetScope::default()).await.map(Self)
    }

    /// Deletes the Secret, unless another run has written it since. If this fails, the lease expires by itself.
    pub(crate) async fn release(self, cluster: &Cluster) {
        let (id, record) = self.0.abandon().await;
        let request = || Request::delete_version(&Resource::of::<Secret>(), &id, &record.uid, &record.version);
        if let Err(failure) = cluster.send(request()).await
            && failure.is_transient()
        {
            let _ = cluster.send(request()).await;
        }
    }
}

impl LockSecret {
    async fn send(&self, request: Request) -> Result<ParentRecord, Failure> {
        Ok(ParentRecord::of(&self.cluster.send(request.metadata_only().urgent()).await?.live()?))
    }
}

impl Store for LockSecret {
    const GUARDS: &str = "the release";

    fn run(&self) -> &Run {
        self.cluster.run()
    }

    fn id(&self) -> &ObjectId {
        &self.id
    }

    fn blame(&self, failure: Failure) -> Error {
        let failure = match failure.reason {
            Reason::Denied => failure.remedy("print the account's roles again with 'bootapply rbac', and apply them"),
            Reason::Missing => failure.remedy("create the namespace, or give the stage 'createNamespace: true'"),
            _ => failure,
        };
        Error::Cluster(Problem::from(failure).about(&self.id))
    }

    /// An apply of a Secret with only a name creates it, and changes nothing if it exists.
    async fn read_or_create(&self) -> Result<ParentRecord, Error> {
        let body = json!({ "apiVersion": "v1", "kind": "Secret", "type": "bootapply/lock", "metadata": { "name": self.id.name } });
        let apply = || self.send(Request::apply(&Resource::of::<Secret>(), &self.id, &body, &self.manager, false));
        self.cluster.retrying(&self.id, apply).await.map_err(|failure| self.blame(failure))
    }

    async fn fetch(&self) -> Result<Option<ParentRecord>, Failure> {
        let found = self.cluster.read(&Resource::of::<Secret>(), &self.id).await?.allowed()?;
        Ok(found.as_ref().map(ParentRecord::of))
    }

    async fn write(&self, version: &str, _: &SetScope, holder: Option<&str>) -> Result<ParentRecord, Failure> {
        let patch = json!({ "metadata": { "resourceVersion": version, "annotations": { HOLDER: holder } } });
        self.send(Request::merge_patch(&Resource::of::<Secret>(), &self.id, &patch, &self.manager)).await
    }
}
