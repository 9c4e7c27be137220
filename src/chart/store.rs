//! Reads and writes the Secrets in which Helm keeps a release.

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use super::documents;
use super::revision::{self, Entry, Operation, Provenance, ReleaseName, Status};
use crate::client::{self, Detail, Failure, Reason, Request, Resource, Selection};
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::json::Json;
use crate::manifest::Manifest;

/// As many as Helm keeps.
const MOST_REVISIONS: usize = 10;

pub(super) struct Revision {
    pub entry: Entry,
    /// Helm's JSON.
    pub release: Value,
    /// Its objects, and the hooks of all events.
    pub manifests: Vec<Manifest>,
    /// What kept some of them from being read.
    pub problems: Vec<Problem>,
}

#[derive(Default)]
pub(super) struct History {
    /// Oldest first.
    pub entries: Vec<Entry>,
    /// The last revision, after the earlier ones whose objects may still be in the cluster.
    pub revisions: Vec<Revision>,
}

impl History {
    pub(super) fn last(&self) -> Option<&Revision> {
        self.revisions.last()
    }

    /// Whether the last revision was an install or an upgrade.
    pub(super) fn last_operation(&self) -> Operation {
        match &self.entries[..] {
            [.., Entry { provenance: Some(provenance), .. }] => provenance.operation,
            [] | [Entry { version: 1, .. }] | [.., Entry { status: Status::Uninstalled, .. }, _] => Operation::Install,
            _ => Operation::Upgrade,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Store<'a> {
    pub cluster: &'a Cluster,
    pub name: &'a ReleaseName,
    pub manager: &'a str,
}

impl Store<'_> {
    /// `verb` completes "the release cannot be ...".
    pub(super) fn error(self, verb: &str, failure: Failure) -> Error {
        let failure = Failure { message: format!("{} cannot be {verb}: {}", self.name, failure.message), ..failure };
        match failure.reason {
            Reason::Denied => failure.remedy("print the account's roles again with 'bootapply rbac', and apply them"),
            _ => failure,
        }
        .into_error()
    }

    pub(super) async fn entries(self) -> Result<Vec<Entry>, Failure> {
        let labels = format!("owner=helm,name={}", self.name.name);
        let selection = Selection { labels, ..Selection::of(Some(&self.name.namespace)) };
        let attempt = || async {
            let mut entries = Vec::new();
            let note = |secret| entries.extend(client::live(secret).ok().as_ref().and_then(Entry::of));
            self.cluster.list_as(Detail::Metadata, &Resource::of::<Secret>(), &selection, note).await?;
            entries.sort_by_key(|entry| entry.version);
            Ok(entries)
        };
        self.cluster.retrying(self.name, attempt).await
    }

    pub(super) async fn history(self) -> Result<History, Failure> {
        loop {
            let mut entries = self.entries().await?;
            // Our annotation names what the revisions before it have left.
            let is_settled = |entry: &Entry| {
                entry.status == Status::Uninstalled || entry.status == Status::Deployed && entry.provenance.is_some()
            };
            let first = entries.iter().rposition(is_settled).unwrap_or(0);
            let reads: Vec<_> = entries[first..].iter().map(|entry| self.revision(entry.version)).collect();
            // Another run may have deleted a revision since it was listed.
            if let Some(revisions) = try_join_all(reads).await?.into_iter().collect::<Option<Vec<_>>>() {
                entries.splice(first.., revisions.iter().map(|revision| revision.entry.clone()));
                return Ok(History { entries, revisions });
            }
        }
    }

    async fn revision(self, version: u32) -> Result<Option<Revision>, Failure> {
        let (id, secrets) = (self.name.secret(version), Resource::of::<Secret>());
        let Some(secret) = self.cluster.retrying(&id, || self.cluster.get_live(&secrets, &id)).await? else {
            let cause = format!("{id} is listed, and cannot be found");
            let is_listed = self.entries().await?.iter().any(|entry| entry.version == version);
            return if is_listed { Err(Failure::new(Reason::Rejected, cause)) } else { Ok(None) };
        };
        let Some((entry, release)) = Entry::of(&secret).zip(revision::decode(&secret.body)) else {
            return Err(Failure::new(Reason::Rejected, format!("{id} does not hold a Helm release"))
                .remedy("delete that Secret, if 'helm history' cannot read it either"));
        };
        let (manifests, problems) = documents::stored(&release, &self.name.namespace);
        self.cluster.run().masker().add(documents::secrets_in(&manifests));
        Ok(Some(Revision { entry, release, manifests, problems }))
    }

    /// Creates a revision, or with `over` replaces it. None if someone else has written it first.
    pub(super) async fn put(self, mut secret: Value, over: Option<&Entry>) -> Result<Option<Entry>, Failure> {
        let secrets = Resource::of::<Secret>();
        let id = secrets.kind.named(Some(&self.name.namespace), secret.name());
        if let Some(entry) = over {
            secret.set_metadata("resourceVersion", entry.resource_version.as_str().into());
        }
        let attempt = || async {
            let request = match over {
                Some(_) => Request::merge_patch(&secrets, &id, &secret, self.manager),
                None => Request::create(&secrets, &id, &secret, self.manager),
            };
            match self.cluster.send(request.metadata_only()).await {
                Ok(reply) => reply.live().map(Some),
                // The other write may be our own, whose reply was lost.
                Err(Failure { reason: Reason::AlreadyExists | Reason::Outdated | Reason::NotFound, .. }) => {
                    match self.cluster.get_live(&secrets, &id).await? {
                        Some(live) if Entry::of(&live).is_none() => {
                            Err(Failure::new(Reason::Rejected, format!("{id} lacks Helm's labels"))
                                .remedy("delete or rename that Secret"))
                        }
                        live => Ok(live.filter(|live| live.body["data"] == secret["data"])),
                    }
                }
                Err(failure) => Err(failure),
            }
        };
        Ok(self.cluster.retrying(&id, attempt).await?.as_ref().and_then(Entry::of))
    }

    /// Gives a stored revision another status or provenance.
    pub(super) async fn update(
        self,
        Revision { entry, release, .. }: &Revision,
        status: Status,
        provenance: Option<&Provenance>,
    ) -> Result<Option<Entry>, Failure> {
        self.put(revision::secret(self.name, release, status, provenance), Some(entry)).await
    }

    /// Supersedes the revision that was deployed before `version`, and deletes the oldest ones.
    pub(super) async fn retire(self, history: &History, version: u32) -> Result<(), Failure> {
        let earlier = &history.entries[..history.entries.partition_point(|entry| entry.version < version)];
        for Revision { entry, .. } in &history.revisions {
            if entry.version < version
                && matches!(entry.status, Status::Deployed | Status::Uninstalling | Status::Uninstalled)
                && let Some(now) = self.revision(entry.version).await?
            {
                self.update(&now, Status::Superseded, None).await?;
            }
        }
        self.delete(&earlier[..earlier.len().saturating_sub(MOST_REVISIONS - 1)]).await
    }

    /// One after the other, so that the last revision is the last to go.
    pub(super) async fn delete(self, entries: &[Entry]) -> Result<(), Failure> {
        for entry in entries {
            delete_secret(self.cluster, &self.name.secret(entry.version), &entry.uid).await?;
        }
        Ok(())
    }
}

pub(super) fn written_meanwhile() -> Failure {
    Failure::new(Reason::Conflict, "someone else has written it meanwhile").remedy("run it again")
}

pub(super) async fn delete_secret(cluster: &Cluster, id: &crate::id::ObjectId, uid: &str) -> Result<(), Failure> {
    let attempt = || async {
        match cluster.send(Request::delete(&Resource::of::<Secret>(), id, uid)).await {
            // Another Secret may have the name by now.
            Err(Failure { reason: Reason::NotFound | Reason::Outdated, .. }) => Ok(()),
            reply => reply?.confirms_deletion(),
        }
    };
    cluster.retrying_transient(id, attempt).await
}
