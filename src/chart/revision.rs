//! One revision of a release as Helm stores it, with the annotation that says how we made it. No I/O.
//!
//! Every later version of bootapply must read the annotation. Helm drops it from any revision that it touches, even
//! at a test. It keeps labels, and copies them to its own revisions, so the label that claims one holds its number.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{Read, Write};

use base64::prelude::*;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::lookups::Found;
use super::model::Generated;
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::SECRET;
use crate::manifest::{HookEvent, decode_base64, limits};
use crate::ownership::marks::{HELM_RELEASE_NAME, HELM_RELEASE_NAMESPACE, OUTLASTS, PART_OF};
use crate::ssa::Live;

pub(super) const PROVENANCE: &str = "bootapply/release";
const CLAIMED: &str = "bootapply/revision";
pub(super) const SECRET_TYPE: &str = "helm.sh/release.v1";
const PREFIX: &str = "sh.helm.release.v1.";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ReleaseName {
    pub namespace: String,
    pub name: String,
}

impl ReleaseName {
    /// What the names of its Secrets start with. A set's parent lists its releases so.
    pub(crate) fn id(&self) -> ObjectId {
        ObjectId::new(SECRET, Some(&self.namespace), &format!("{PREFIX}{}", self.name))
    }

    pub(super) fn of_id(id: &ObjectId) -> Option<Self> {
        Some(Self { namespace: id.namespace.clone()?, name: id.name.strip_prefix(PREFIX)?.to_owned() })
    }

    /// The release that an object's marks name.
    pub(super) fn on(object: &Value) -> Option<Self> {
        let of_helm = object.annotation(HELM_RELEASE_NAMESPACE).zip(object.annotation(HELM_RELEASE_NAME));
        let (namespace, name) = of_helm.or_else(|| object.annotation(OUTLASTS)?.split_once('/'))?;
        Some(Self { namespace: namespace.to_owned(), name: name.to_owned() })
    }

    /// Whether an object has this release's marks, and is in no set.
    pub(super) fn has_stray(&self, live: &Live) -> bool {
        live.label(PART_OF).is_none() && Self::on(&live.body).as_ref() == Some(self)
    }

    pub(super) fn secret(&self, version: u32) -> ObjectId {
        ObjectId::new(SECRET, Some(&self.namespace), &format!("{PREFIX}{}.v{version}", self.name))
    }

    pub(super) fn lock(&self) -> ObjectId {
        ObjectId::new(SECRET, Some(&self.namespace), &format!("bootapply.lock.{}", self.name))
    }
}

impl fmt::Display for ReleaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the release {} ({})", self.name, self.namespace)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Status {
    PendingInstall,
    PendingUpgrade,
    PendingRollback,
    Deployed,
    Failed,
    Superseded,
    Uninstalling,
    Uninstalled,
    #[serde(other)]
    Unknown,
}

impl Status {
    pub(super) fn is_pending(self) -> bool {
        matches!(self, Self::PendingInstall | Self::PendingUpgrade | Self::PendingRollback)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Operation {
    #[default]
    Install,
    Upgrade,
}

impl Operation {
    pub(super) fn event(self) -> HookEvent {
        if self == Self::Install { HookEvent::Install } else { HookEvent::Upgrade }
    }

    pub(super) fn pending(self) -> Status {
        if self == Self::Install { Status::PendingInstall } else { Status::PendingUpgrade }
    }
}

/// What a revision was made from, and what a later run must know of it without rendering.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Provenance {
    pub operation: Operation,
    /// A digest of the chart and its values.
    pub input: String,
    /// A digest of the overrides, and of the server's version and APIs if the chart can see those.
    pub surroundings: String,
    /// A digest of the stage's patches and absent marks, and of a frozen copy's objects. Empty if there are none.
    pub overlays: String,
    /// The objects that were patched or left out.
    pub overlaid: BTreeSet<StoredId>,
    pub lookups: Found,
    pub generated: Vec<Generated>,
    /// The files of `crds/` that the values enable. None if none were looked for.
    pub crds: Option<Vec<String>>,
    /// The kinds that the chart was not shown, since their CRDs come in a later stage.
    pub hidden_kinds: Vec<String>,
    /// What the hooks of the install have made. A later revision may not have them.
    pub install_hooks: Vec<StoredId>,
    /// The objects of earlier revisions that still exist, and that pruning would not find as members of a set.
    pub dropped: Vec<StoredId>,
    /// The id of the set that last applied the chart. An earlier set may still name the release.
    pub set: Option<String>,
    /// `bootapply release` has handed it over.
    pub is_released: bool,
}

/// An identity as `Job.batch/NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(super) struct StoredId(String);

impl StoredId {
    pub(super) fn of(id: &ObjectId) -> Self {
        Self(format!("{}/{}/{}", id.kind, id.namespace.as_deref().unwrap_or_default(), id.name))
    }

    pub(super) fn id(&self) -> ObjectId {
        let mut parts = self.0.splitn(3, '/');
        let [kind, namespace, name] = [(); 3].map(|()| parts.next().unwrap_or_default());
        GroupKind::parse(kind).named((!namespace.is_empty()).then_some(namespace), name)
    }
}

/// What the metadata of a revision's Secret says.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Entry {
    pub version: u32,
    pub status: Status,
    /// None if Helm wrote it last.
    pub provenance: Option<Provenance>,
    /// We wrote it, and have not handed it over.
    pub is_ours: bool,
    pub uid: String,
    pub resource_version: String,
}

impl Entry {
    pub(super) fn of(secret: &Live) -> Option<Self> {
        let version = secret.label("version")?.parse().ok()?;
        let is_listed = secret.label("owner")? == "helm"
            && secret.name() == format!("{PREFIX}{}.v{version}", secret.label("name")?);
        is_listed.then_some(Self {
            version,
            status: Status::deserialize(Value::from(secret.label("status")?)).ok()?,
            provenance: secret.annotation(PROVENANCE).and_then(|json| serde_json::from_str(json).ok()),
            is_ours: secret.label(CLAIMED) == secret.label("version"),
            uid: secret.uid().to_owned(),
            resource_version: secret.resource_version().to_owned(),
        })
    }
}

/// Helm's JSON of a release, from the data of its Secret.
pub(super) fn decode(secret: &Value) -> Option<Value> {
    let gzip = BASE64_STANDARD.decode(decode_base64(secret["data"]["release"].text())?).ok()?;
    let mut json = Vec::new();
    GzDecoder::new(&gzip[..]).take(limits::FILE_BYTES as u64).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok().filter(|release: &Value| release["info"].is_object())
}

/// The value of a Secret's key `release`.
pub(super) fn encode(release: &Value) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    // Writing to memory cannot fail.
    let gzip = encoder.write_all(release.to_string().as_bytes()).and_then(|()| encoder.finish());
    BASE64_STANDARD.encode(gzip.unwrap_or_default())
}

/// The Secret of a revision with this status.
pub(super) fn secret(name: &ReleaseName, release: &Value, status: Status, provenance: Option<&Provenance>) -> Value {
    let mut release = release.clone();
    let is_install = provenance.is_some_and(|provenance| provenance.operation == Operation::Install);
    let description = match status {
        _ if release["info"]["status"] == json!(status) && !status.is_pending() => None,
        Status::PendingInstall => Some("Initial install underway"),
        Status::PendingUpgrade => Some("Preparing upgrade"),
        Status::Deployed => Some(if is_install { "Install complete" } else { "Upgrade complete" }),
        Status::Failed => Some(if is_install { "Install failed" } else { "Upgrade failed" }),
        Status::Uninstalling => Some("Deletion in progress"),
        _ => None,
    };
    release["info"]["status"] = json!(status);
    if let Some(description) = description {
        release["info"]["description"] = description.into();
    }
    // Without this key Helm patches on the client's side, and so has no conflict with our field manager.
    release.as_object_mut().map(|members| members.remove("apply_method"));
    let version = release["version"].count() as u32;
    let (version_label, now) = (version.to_string(), Timestamp::now().as_second().to_string());
    let labels =
        json!({ "owner": "helm", "name": name.name, "status": status, "version": version_label, "modifiedAt": now });
    let mut secret = json!({
        "apiVersion": "v1", "kind": "Secret", "type": SECRET_TYPE,
        "metadata": { "name": name.secret(version).name, "labels": labels },
        "data": { "release": BASE64_STANDARD.encode(encode(&release)) },
    });
    if let Some(provenance) = provenance {
        secret["metadata"]["labels"][CLAIMED] = if provenance.is_released { "none" } else { &version_label }.into();
        secret.set_annotation(PROVENANCE, &json!(provenance).to_string());
        if provenance.is_released {
            // The objects lose their owner too, and Helm must not lose the release with that.
            secret.set_metadata("ownerReferences", Value::Null);
        }
    }
    secret
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_reads_back_with_its_status_and_without_helms_apply_method() {
        let name = ReleaseName { namespace: "shop".to_owned(), name: "web".to_owned() };
        let provenance = Provenance { operation: Operation::Upgrade, ..Provenance::default() };
        let release = json!({ "version": 3, "info": {}, "manifest": "é", "apply_method": "ssa" });
        let secret = secret(&name, &release, Status::Deployed, Some(&provenance));
        assert_eq!(secret.name(), "sh.helm.release.v1.web.v3");
        let info = json!({ "status": "deployed", "description": "Upgrade complete" });
        assert_eq!(decode(&secret).unwrap(), json!({ "version": 3, "info": info, "manifest": "é" }));
        let entry = Entry::of(&Live::parse(secret).unwrap()).unwrap();
        assert_eq!((entry.version, entry.status, entry.provenance), (3, Status::Deployed, Some(provenance)));
        assert_eq!(ReleaseName::of_id(&name.id()), Some(name));
    }
}
