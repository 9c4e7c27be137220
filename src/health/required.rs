//! bootkube's `--required-pods`.

use std::str::FromStr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;

use super::cache::View;
use super::digest::Projection;
use super::judgement::{Judgement, Outlook, unread};
use super::subject::Subject;
use super::until::Until;
use crate::client::{Resource, Selection};
use crate::error::{Error, Problem};
use crate::id::{ObjectId, is_valid_name};
use crate::json::Json;
use crate::kinds::POD;
use crate::report::Health;

/// A pod that must be running, by the start of its name. It parses from `NAMESPACE/PREFIX`.
#[derive(Clone, Debug)]
pub struct RequiredPod {
    pub(crate) namespace: String,
    prefix: String,
}

impl FromStr for RequiredPod {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts =
            text.split_once('/').filter(|(namespace, prefix)| is_valid_name(namespace) && is_valid_name(prefix));
        let (namespace, prefix) = parts.ok_or_else(|| Error::input(Problem::new("write it as NAMESPACE/NAME")))?;
        Ok(Self { namespace: namespace.to_owned(), prefix: prefix.to_owned() })
    }
}

impl RequiredPod {
    pub(super) fn judge(&self, view: &View<'_>) -> Judgement {
        let id = ObjectId::new(POD, Some(&self.namespace), &format!("{}*", self.prefix));
        let resource = Arc::new(Resource::of::<Pod>());
        let snapshot = view.selection(&resource, Selection::of(Some(&self.namespace)), Projection::Digest);
        if let Some(assessment) = unread(view, &snapshot) {
            return Judgement::new(id, assessment);
        }
        let candidates =
            snapshot.items.iter().filter(|pod| pod.name().starts_with(&self.prefix) && !pod.is_terminating());
        let Some(pod) =
            candidates.max_by_key(|pod| (pod["status"]["phase"] == "Running", pod["status"]["phase"] == "Pending"))
        else {
            return Judgement::new(id, Health::Missing.because("no pod has such a name"));
        };
        let subject = Subject::of(resource.id_of(pod), resource, None).until(Until::Phase("Running".to_owned()));
        let mut judgement = subject.judge_present(view, pod);
        // Another pod may take the place of one that has failed.
        if judgement.outlook == Outlook::Final {
            (judgement.outlook, judgement.entry.health) = (Outlook::Open, Health::Progressing);
        }
        judgement.entry.object = id;
        judgement
    }
}
