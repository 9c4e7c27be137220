//! One object as it is to be: its manifest, the rules under which it is written, and what it takes from the live
//! object. No I/O.

use std::sync::Arc;

use serde_json::Value;

use super::api::Autoscaler;
use super::decide::{Action, decide_update};
use super::live_patch;
use crate::checksum::sha256;
use crate::client::Resource;
use crate::client::failure::ConflictingManager;
use crate::id::ObjectId;
use crate::json::{Json, encode};
use crate::kinds::SECRET;
use crate::manifest::directives::{DIGEST, MADE_BY, OnConflict, Role};
use crate::ownership::marks::is_our_mark;
use crate::ownership::{CONTROLLER_MANAGER, OurManager, is_controller, is_person, recorded_creator};
use crate::ownership::{creator_to_record, own_updates, patch_manager, predecessors};
use crate::ssa::adoption::{Adoption, Predecessor};
use crate::ssa::merge::{self, Conflict};
use crate::ssa::normalize::split_repeated_ports;
use crate::ssa::{ApplyConfig, FieldPath, Live, ManagedFields, Schema};

const REPLICAS: [&str; 2] = ["spec", "replicas"];

#[derive(Clone)]
pub(in crate::apply) struct Desired {
    pub id: ObjectId,
    pub resource: Arc<Resource>,
    pub body: Value,
    /// For a patch: each patch that its stage has for the object. `body` is then the object with these merged in.
    pub patches: Vec<Value>,
    /// Only a large manifest has a digest.
    pub digest: Option<String>,
    /// The schema of a custom resource, from the input's CRD or, once it has been read, the cluster's.
    pub schema: Option<Arc<Schema>>,
    pub role: Role,
    pub manager: String,
    pub adopt_from: Vec<String>,
    pub on_conflict: OnConflict,
    pub yields_to_controllers: bool,
    pub may_recreate: bool,
    /// The server has named only conflicts with our own work, so the apply is forced.
    pub overrules: bool,
    /// The autoscaler that may own `spec.replicas` is being pruned.
    pub takes_replicas: bool,
}

impl Desired {
    pub(super) fn config(&self) -> ApplyConfig<'_> {
        ApplyConfig { id: &self.id, body: &self.body, schema: self.schema.as_deref(), manager: &self.manager }
    }

    pub(super) fn our_manager(&self) -> OurManager<'_> {
        OurManager { adopt_from: &self.adopt_from, manifest: &self.body, ..OurManager::new(&self.manager) }
    }

    pub(super) fn has_repeated_ports(&self) -> bool {
        split_repeated_ports(&self.id.kind, &self.body).is_some()
    }

    pub(super) fn predecessors<'a>(&self, live: &'a Live) -> Vec<Predecessor<'a>> {
        if self.role.is_patch() { own_updates(live, &self.manager) } else { predecessors(live, &self.our_manager()) }
    }

    /// The entries that are not ours, and that an apply would not adopt.
    pub(super) fn other_managers<'a>(&self, live: &'a Live) -> impl Iterator<Item = &'a ManagedFields> {
        let predecessors = self.predecessors(live);
        let is_adopted = move |entry: &ManagedFields| predecessors.iter().any(|predecessor| predecessor.entry == entry);
        live.managers.iter().filter(move |entry| entry.manager != self.manager && !is_adopted(entry))
    }

    pub(super) fn adopts_from(&self, other: &ConflictingManager, live: &Live) -> bool {
        other.subresource.is_empty()
            && self.predecessors(live).iter().any(|earlier| earlier.entry.manager == other.manager)
    }

    pub(super) fn adoption(&self, live: &Live) -> Adoption {
        Adoption::of(live, self.config(), &self.predecessors(live))
    }

    pub(super) fn conflicts<'a>(&self, live: &'a Live) -> Vec<Conflict<'a>> {
        if self.role.is_patch() {
            return live_patch::conflicts(self, live);
        }
        merge::conflicts(self.config(), live, &self.predecessors(live))
    }

    /// Whether an apply would change `spec.replicas`, and an autoscaler may therefore have a say.
    pub(super) fn would_rescale(&self, live: &Live) -> bool {
        let Some(current) = live.body["spec"]["replicas"].as_i64() else { return false };
        let wanted = self.body["spec"]["replicas"].as_i64();
        if !self.body["spec"].is_object() || wanted.unwrap_or(1) == current {
            return false;
        }
        // A workload at zero is out of an autoscaler's hands, so only we can stop it or start it again.
        match (wanted, self.owns_replicas_alone(live)) {
            (Some(0), _) => false,
            (_, true) => current != 0,
            // A field that the manifest has dropped falls to its default only if it was ours alone.
            (wanted, false) => wanted.is_some(),
        }
    }

    pub(super) fn owns_replicas_alone(&self, live: &Live) -> bool {
        let ownership = self.adoption(live);
        ownership.ours.has(&REPLICAS) && !ownership.others.has(&REPLICAS)
    }

    /// Keeps the live number of replicas if an autoscaler may have chosen it. Returns a caveat for the result.
    pub(super) fn leave_replicas_to(&mut self, autoscaler: Autoscaler, live: &Live) -> Option<&'static str> {
        self.takes_replicas = autoscaler == Autoscaler::Pruned;
        let was_autoscaled =
            live.managers.iter().any(|entry| entry.manager == CONTROLLER_MANAGER && entry.subresource == "scale");
        let caveat = match autoscaler {
            Autoscaler::Present => "replicas left to its autoscaler",
            Autoscaler::Hidden if was_autoscaled => "replicas left to its autoscaler",
            Autoscaler::Hidden if !self.body["spec"]["replicas"].is_i64() => {
                "replicas kept, since its autoscalers cannot be listed"
            }
            _ => return None,
        };
        // Until the autoscaler first scales the workload, the field is ours and would go if we stopped naming it.
        let is_ours = self.owns_replicas_alone(live);
        let spec = self.body.get_mut("spec")?.as_object_mut()?;
        spec.remove("replicas");
        if is_ours {
            spec.insert("replicas".to_owned(), live.body["spec"]["replicas"].clone());
        }
        Some(caveat)
    }

    pub(super) fn is_forced(&self) -> bool {
        self.on_conflict == OnConflict::Force || self.overrules
    }

    /// Whether a conflict is with nobody's decision but our own.
    pub(super) fn may_overrule(&self, other: &ConflictingManager, live: &Live) -> bool {
        let is_our_patch = self.role == Role::Whole && other.manager == patch_manager(&self.manager);
        is_our_patch
            || self.takes_scale_from(&other.manager, &other.subresource)
            || self.has_only_our_marks_at(&other.field)
            || self.adopts_from(other, live)
    }

    fn takes_scale_from(&self, manager: &str, subresource: &str) -> bool {
        self.takes_replicas && subresource == "scale" && !is_person(manager)
    }

    /// Another manager may own `labels` or `annotations` as an empty map. That is no reason to go without our marks.
    fn has_only_our_marks_at(&self, field: &str) -> bool {
        match field.strip_prefix(".metadata.") {
            Some(map @ ("labels" | "annotations")) => {
                self.body["metadata"][map].entries().all(|(key, _)| is_our_mark(key))
            }
            // A controller may have copied the record from one of our objects.
            other => other.and_then(|field| field.strip_prefix("annotations.")) == Some(MADE_BY),
        }
    }

    /// Whether the field of this conflict is to be left to its manager.
    pub(super) fn yields(&self, conflict: &Conflict<'_>, live: &Live) -> bool {
        let is_yielded = self.on_conflict == OnConflict::Yield
            || self.yields_to_controllers && is_controller(conflict.owner, live, &self.our_manager());
        is_yielded
            && !self.takes_scale_from(&conflict.owner.manager, &conflict.owner.subresource)
            && !self.has_only_our_marks_at(&conflict.path.to_string())
    }

    pub(super) fn may_yield(&self) -> bool {
        self.on_conflict == OnConflict::Yield || self.yields_to_controllers
    }

    /// Takes a field out of the manifest. Our marks stay.
    pub(super) fn leave(&mut self, path: &FieldPath) {
        for map in ["/metadata/labels", "/metadata/annotations"] {
            if *path == FieldPath::of_fields(map)
                && let Some(Value::Object(keys)) = self.body.pointer_mut(map)
            {
                keys.retain(|key, _| is_our_mark(key));
                if !keys.is_empty() {
                    return;
                }
            }
        }
        path.remove_from(&mut self.body);
    }

    /// The creator to record on an object that exists. The body has our own name until then.
    pub(super) fn creator_to_record(&self, live: &Live) -> Option<String> {
        let us = self.our_manager();
        let creator = creator_to_record(live, self.config(), &us)?;
        // The record is no reason to write an object to which the manifest adds nothing.
        (recorded_creator(live, &us).is_some() || self.adds_to(live)).then_some(creator)
    }

    /// Whether the manifest, without our record, needs a write.
    pub(super) fn adds_to(&self, live: &Live) -> bool {
        let mut unmarked = self.clone();
        unmarked.body.remove_annotation(MADE_BY);
        !matches!(decide_update(&unmarked, live), Action::Nothing)
    }

    /// Lets a later run see that the manifest of an object that may be recreated is unchanged. A Secret gets no digest,
    /// since its values could be guessed from one.
    pub(super) fn mark_digest(&mut self, live: Option<&Live>) {
        let is_new_or_marked = live.is_none_or(|live| live.annotation(DIGEST).is_some());
        if self.may_recreate && self.role == Role::Whole && !self.id.is(SECRET) && is_new_or_marked {
            let mut manifest = self.body.clone();
            manifest.remove_annotation(MADE_BY);
            self.body.set_annotation(DIGEST, &sha256(encode(&manifest).as_bytes()));
        }
    }

    /// The whole manifest of the object `a`, under the field manager `us`.
    #[cfg(test)]
    pub(super) fn for_test(kind: (&str, &str), mut body: Value) -> Self {
        body["apiVersion"] = "v1".into();
        body["metadata"]["name"] = "a".into();
        let id = ObjectId::new(kind, Some("default"), "a");
        Self {
            resource: Arc::new(Resource::new(id.kind.clone(), "v1", "objects")),
            id,
            patches: vec![body.clone()],
            body,
            digest: None,
            schema: None,
            role: Role::Whole,
            manager: "us".to_owned(),
            adopt_from: Vec::new(),
            on_conflict: OnConflict::Fail,
            yields_to_controllers: false,
            may_recreate: false,
            overrules: false,
            takes_replicas: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The replicas that are sent where an autoscaler targets the workload.
    fn sent(owner: &str, current: i64, wanted: Value) -> Value {
        let live = Live::for_test(
            json!({ "spec": { "replicas": current } }),
            &[(owner, "Apply", json!({ "f:spec": { "f:replicas": {} } }))],
        );
        let mut desired = Desired::for_test(("apps", "Deployment"), json!({ "spec": wanted }));
        if desired.would_rescale(&live) {
            desired.leave_replicas_to(Autoscaler::Present, &live);
        }
        desired.body["spec"]["replicas"].clone()
    }

    #[test]
    fn an_autoscaled_workload_keeps_its_size() {
        assert_eq!(sent("autoscaler", 3, json!({ "replicas": 1 })), Value::Null);
        assert_eq!(sent("us", 3, json!({ "replicas": 1 })), 3);
        assert_eq!(sent("us", 3, json!({})), 3);
        assert_eq!(sent("autoscaler", 3, json!({})), Value::Null);
    }

    #[test]
    fn an_autoscaled_workload_can_be_stopped_and_started_again() {
        assert_eq!(sent("us", 3, json!({ "replicas": 0 })), 0);
        assert_eq!(sent("us", 0, json!({ "replicas": 2 })), 2);
    }
}
