//! What a chart's `lookup` asks of the cluster, and a digest of each answer, by which a later run sees a change.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::apis::Served;
use crate::checksum::sha256;
use crate::client::{Failure, Reason, Request, RetryPolicy};
use crate::cluster::Cluster;
use crate::json::Json;
use crate::manifest::{Manifest, secret_values};
use crate::ownership::marks::is_record;

/// The digest of each answer, by the path of its request. It is empty where nothing was found.
/// Its second word covers the `status`, which changes often and which few charts read.
pub(super) type Found = BTreeMap<String, String>;

pub(crate) struct Lookup {
    pub group: String,
    version: String,
    pub plural: String,
    pub namespace: Option<String>,
    /// None for a list.
    pub name: Option<String>,
}

impl Lookup {
    /// None for a path that is neither an object's nor a list's.
    pub(super) fn parse(path: &str) -> Option<Self> {
        let segments: Vec<_> = path.split('/').skip(1).collect();
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", version, rest),
            ["apis", group, version, rest @ ..] => (*group, version, rest),
            _ => return None,
        };
        let (namespace, plural, name) = match *rest {
            ["namespaces", namespace, plural] => (Some(namespace), plural, None),
            ["namespaces", namespace, plural, name] => (Some(namespace), plural, Some(name)),
            [plural] => (None, plural, None),
            [plural, name] => (None, plural, Some(name)),
            _ => return None,
        };
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (group, version, plural) = (decode(group), decode(version), decode(plural));
        Some(Self { group, version, plural, namespace: namespace.map(decode), name: name.map(decode) })
    }

    /// Those of these objects that the answer may hold.
    pub(super) async fn covered<'m>(
        &self,
        cluster: &Cluster,
        all: &'m [Manifest],
    ) -> Result<Vec<&'m Manifest>, Failure> {
        let mut covered = Vec::new();
        for manifest @ Manifest { id, .. } in all {
            if self.group == id.kind.group
                && self.name.as_ref().is_none_or(|name| *name == id.name)
                && (self.namespace.is_none() || self.namespace == id.namespace)
                && cluster.look_up(&id.kind).await?.is_some_and(|resource| resource.plural == self.plural)
            {
                covered.push(manifest);
            }
        }
        Ok(covered)
    }
}

/// The object or list at `path`, and its digest. None only if the server itself says that there is none.
/// Only a read that `is_needed` is retried.
pub(super) async fn read(served: &Served<'_>, path: &str, is_needed: bool) -> Result<(Option<Value>, String), Failure> {
    let (cluster, Some(lookup)) = (served.cluster, Lookup::parse(path)) else { return Ok((None, String::new())) };
    let attempt = || async {
        match cluster.send(Request::get(path).without_warnings()).await {
            Ok(reply) => reply.parse().map(Some),
            Err(failure) if failure.reason == Reason::NotFound => Ok(None),
            Err(failure) if !is_needed => Err(failure.retried(RetryPolicy::Never)),
            // A kind that the input will add has no objects yet. Any other such 404 is a load balancer's.
            Err(failure) if failure.reason == Reason::NotServed => {
                let is_served = served.apis().await?.has(&lookup.group, &lookup.version, &lookup.plural);
                if is_served { Err(failure.retried(RetryPolicy::Briefly)) } else { Ok(None) }
            }
            Err(failure) => Err(failure.without_retry()),
        }
    };
    let Some(answer): Option<Value> = cluster.retrying("a chart's lookup", attempt).await? else {
        return Ok((None, String::new()));
    };
    let objects = if lookup.name.is_some() { std::slice::from_ref(&answer) } else { answer["items"].items() };
    let is_secret = (lookup.group.as_str(), lookup.plural.as_str()) == ("", "secrets");
    let (mut content, mut statuses) = (String::new(), String::new());
    // Our own writes to a release must not count as a change to its surroundings.
    for object in objects.iter().filter(|object| !is_secret || !is_record(object.name())) {
        // A chart may put what it finds in a Secret into any object, and so into a diff.
        if is_secret {
            cluster.run().masker().add(secret_values(object));
        }
        let mut object = object.clone();
        ["managedFields", "resourceVersion"].into_iter().for_each(|key| drop(object.take_metadata(key)));
        statuses.extend(object.as_object_mut().and_then(|all| all.remove("status")).as_ref().map(Value::to_string));
        content += &object.to_string();
    }
    let short = |text: &str| sha256(text.as_bytes())[..16].to_owned();
    let digest = if content.is_empty() { content } else { format!("{} {}", short(&content), short(&statuses)) };
    Ok((Some(answer), digest))
}

/// Reads the paths again. With `only`, the answers that can hold none of those objects stay as they were.
pub(super) async fn refresh(served: &Served<'_>, found: &Found, only: Option<&[Manifest]>) -> Result<Found, Failure> {
    let mut paths = Vec::new();
    for path in found.keys() {
        match (Lookup::parse(path), only) {
            (Some(lookup), Some(only)) if lookup.covered(served.cluster, only).await?.is_empty() => {}
            _ => paths.push(path),
        }
    }
    let reads: Vec<_> = paths.iter().map(|path| read(served, path, true)).collect();
    let answers = futures_util::future::try_join_all(reads).await?;
    let mut now = found.clone();
    now.extend(paths.into_iter().cloned().zip(answers.into_iter().map(|(_, digest)| digest)));
    Ok(now)
}

/// An object of the revision that was deleted is about to come back as it was, so missing it is no change. Some charts
/// refuse to render without their own Secret.
pub(super) async fn overlook_deleted(
    cluster: &Cluster,
    now: &mut Found,
    before: &Found,
    own: &[Manifest],
) -> Result<(), Failure> {
    for (path, digest) in now.iter_mut().filter(|(_, digest)| digest.is_empty()) {
        if let Some(lookup) = Lookup::parse(path).filter(|lookup| lookup.name.is_some())
            && lookup.covered(cluster, own).await?.iter().any(|manifest| manifest.hook.is_none())
        {
            digest.clone_from(&before[path]);
        }
    }
    Ok(())
}

pub(super) fn are_equal(now: &Found, before: &Found, with_status: bool) -> bool {
    let words = if with_status { 2 } else { 1 };
    now.values().zip(before.values()).all(|(now, before)| now.split(' ').take(words).eq(before.split(' ').take(words)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_objects_and_lists_are_passed_on() {
        let parse = |path: &str| {
            let Lookup { group, plural, namespace, name, .. } = Lookup::parse(path)?;
            Some([group, plural, namespace.unwrap_or_default(), name.unwrap_or_default()].join(" "))
        };
        assert_eq!(parse("/api/v1/namespaces/shop").unwrap(), " namespaces  shop");
        assert_eq!(parse("/api/v1/namespaces/shop/secrets").unwrap(), " secrets shop ");
        assert_eq!(parse("/apis/a.test/v1/namespaces/shop/things/a%3Ab").unwrap(), "a.test things shop a:b");
        for path in ["/api/v1/namespaces/shop/pods/web/exec", "/api/v1/nodes/one/proxy", "/metrics", "/apis/a.test/v1"]
        {
            assert!(parse(path).is_none(), "{path}");
        }
    }
}
