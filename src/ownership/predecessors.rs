//! The field managers whose work an apply continues.

use serde_json::Value;

use super::object::{OurManager, creator_to_record, is_applier};
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::{CONFIG_MAP, DATA_MAPS, LAST_APPLIED, SECRET};
use crate::manifest::move_string_data;
use crate::ssa::adoption::{Adoption, BEFORE_FIRST_APPLY, Predecessor, last_applied};
use crate::ssa::{ApplyConfig, Live, ManagedFields, Operation};

/// `kubectl edit`, `patch` and `scale` are not among these: each is a decision that a person made.
const KUBECTL: [&str; 4] = ["kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-last-applied"];

/// The field manager under which patches are applied.
pub(crate) fn patch_manager(manager: &str) -> String {
    // The server takes 128 bytes.
    format!("{}-patch", &manager[..manager.floor_char_boundary(122)])
}

/// The entries that an apply of a whole manifest adopts.
pub(crate) fn predecessors<'a>(live: &'a Live, us: &OurManager<'_>) -> Vec<Predecessor<'a>> {
    // Once we manage an object, kubectl is a manager like any other.
    let is_first_apply = live.applied_by(us.name).is_none();
    let mut found = Vec::new();
    for entry in live.main_entries().filter(|entry| !entry.is_applied_by(us.name)) {
        let is_kubectl = KUBECTL.contains(&entry.manager.as_str()) || ran_kubectl_apply(entry);
        if us.stands_for(&entry.manager) {
            found.push(Predecessor { entry, is_whole: true });
        } else if entry.manager == BEFORE_FIRST_APPLY || is_first_apply && is_kubectl {
            found.push(Predecessor { entry, is_whole: entry.operation == Operation::Apply });
        }
    }
    found
}

/// What `manager` itself wrote by other means than an apply.
pub(crate) fn own_updates<'a>(live: &'a Live, manager: &str) -> Vec<Predecessor<'a>> {
    let updates = live.managers.iter().filter(|entry| entry.manager == manager && entry.operation == Operation::Update);
    updates.map(|entry| Predecessor { entry, is_whole: true }).collect()
}

/// Whatever `--field-manager` it was given, `kubectl apply` writes this annotation. So does Argo CD, which is a rival.
fn ran_kubectl_apply(entry: &ManagedFields) -> bool {
    !is_applier(&entry.manager) && entry.fields.has(&["metadata", "annotations", LAST_APPLIED])
}

/// The manager that created an object which we are about to write for the first time, unless we take that manager's
/// place. Later, `managedFields` could not tell that manager from one that merely edited.
pub(crate) fn creator(live: &Live, config: ApplyConfig<'_>, us: &OurManager<'_>) -> Option<String> {
    if live.applied_by(us.name).is_some() {
        return None;
    }
    match predecessors(live, us).as_slice() {
        [] => creator_to_record(live, &OurManager::new(us.name)),
        predecessors => Adoption::of(live, config, predecessors).remaining_owner,
    }
}

/// The manager with which a first apply of this manifest would leave data keys. The object is then not ours to delete.
pub(crate) fn keeper_of_data(id: &ObjectId, live: &Live, manifest: &Value, us: &OurManager<'_>) -> Option<String> {
    if !id.is(SECRET) && !id.is(CONFIG_MAP) || live.applied_by(us.name).is_some() {
        return None;
    }
    let mut body = manifest.clone();
    if id.is(SECRET) {
        move_string_data(&mut body);
    }
    if !live.managers.is_empty() {
        let config = ApplyConfig { id, body: &body, schema: None, manager: us.name };
        return Adoption::of(live, config, &predecessors(live, us)).remaining_owner;
    }
    let earlier = last_applied(id, live);
    let has_unnamed_key =
        |map: &str| live.body[map].entries().any(|(key, _)| body[map].get(key).or(earlier[map].get(key)).is_none());
    DATA_MAPS.into_iter().any(has_unnamed_key).then(|| BEFORE_FIRST_APPLY.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn live(manager: &str, operation: &str, last_applied: Option<Value>) -> Live {
        let mut fields = json!({ "f:data": { ".": {}, "f:named": {}, "f:password": {} }, "f:metadata": { "f:labels": { "f:a": {} } } });
        let mut live = json!({ "metadata": {} });
        if let Some(manifest) = last_applied {
            fields["f:metadata"]["f:annotations"] = json!({ format!("f:{LAST_APPLIED}"): {} });
            live.set_annotation(LAST_APPLIED, &manifest.to_string());
        }
        Live::for_test(live, &[(manager, operation, fields)])
    }

    /// The data keys that become ours, and the object's creator.
    fn adopt(live: &Live, adopt_from: &[String]) -> (Vec<String>, Option<String>) {
        let (id, body) = (ObjectId::new(SECRET, Some("a"), "b"), json!({ "metadata": {}, "data": { "named": "" } }));
        let config = ApplyConfig { id: &id, body: &body, schema: None, manager: "us" };
        let us = OurManager { adopt_from, ..OurManager::new("us") };
        let ours = Adoption::of(live, config, &predecessors(live, &us)).ours;
        let keys = ours.field("data").into_iter().flat_map(|keys| keys.children());
        (keys.map(|(key, _)| key.as_field().unwrap().to_owned()).collect(), creator(live, config, &us))
    }

    #[test]
    fn data_that_no_applied_manifest_named_stays_with_its_maker() {
        for maker in ["kubectl-create", BEFORE_FIRST_APPLY] {
            assert_eq!(adopt(&live(maker, "Update", None), &[]), (vec!["named".into()], Some(maker.into())));
        }
    }

    #[test]
    fn data_that_an_applied_manifest_named_is_adopted() {
        let all = (vec!["named".to_owned(), "password".to_owned()], None);
        let manifest = json!({ "metadata": {}, "stringData": { "password": "x" } });
        for manager in ["ci", BEFORE_FIRST_APPLY] {
            assert_eq!(adopt(&live(manager, "Update", Some(manifest.clone())), &[]), all, "{manager}");
        }
        assert_eq!(adopt(&live("kubectl", "Apply", None), &[]), all);
        assert_eq!(adopt(&live("us", "Update", None), &[]), all);
    }

    #[test]
    fn another_tool_is_adopted_from_only_on_request() {
        let by_helm = live("helm", "Update", None);
        assert_eq!(adopt(&by_helm, &[]), (vec![], Some("helm".into())));
        assert_eq!(adopt(&by_helm, &["helm".into()]), (vec!["named".into(), "password".into()], None));
    }
}
