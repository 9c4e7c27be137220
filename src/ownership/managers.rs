//! What a field manager's name tells, and whose work an apply continues.

use serde_json::Value;

use super::marks::TRACKING_MARKS;
use crate::kinds::LAST_APPLIED;
use crate::ssa::adoption::{BEFORE_FIRST_APPLY, Predecessor};
use crate::ssa::{Live, ManagedFields, Operation};

pub(crate) const CONTROLLER_MANAGER: &str = "kube-controller-manager";

/// The field managers of tools that deploy whole objects, and that prune by records of their own. `HashiCorp` is
/// Terraform's typed resources, and `eks` the add-ons of EKS.
const TOOLS: [&str; 15] = [
    "helm",
    "helm-controller",
    "kustomize-controller",
    "flux",
    "argocd-controller",
    "argocd-application-controller",
    "kapp",
    "configsync.gke.io",
    "fleetagent",
    "terraform",
    "HashiCorp",
    "eks",
    "timoni",
    "zarf",
    "bootapply",
];
/// These tools end their field manager's name with a version, an id or a host name.
const TOOL_PREFIXES: [&str; 3] = ["pulumi-", "terraform-provider-", "deploy@"];

/// Whether a field manager is a well-known tool that applies whole manifests.
pub(crate) fn is_tool(manager: &str) -> bool {
    TOOLS.iter().any(|name| name.eq_ignore_ascii_case(manager))
        || TOOL_PREFIXES.iter().any(|prefix| manager.starts_with(prefix))
}

/// Whether a field manager is a program through which a person edits objects. Browsers write as `Mozilla`, and
/// Ansible and Python scripts as `OpenAPI-Generator`.
pub(crate) fn is_person(manager: &str) -> bool {
    const CLIENTS: [&str; 11] = [
        "oc",
        "k9s",
        "curl",
        "Mozilla",
        "node-fetch",
        "headlamp",
        "dashboard",
        "rancher",
        "OpenAPI-Generator",
        "Swagger-Codegen",
        "python-requests",
    ];
    manager.starts_with("kubectl") || CLIENTS.contains(&manager)
}

/// The field manager under which patches are applied.
pub(crate) fn patch_manager(manager: &str) -> String {
    // The server takes 128 bytes.
    format!("{}-patch", &manager[..manager.floor_char_boundary(122)])
}

/// The run that asks whether an object is its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OurManager<'a> {
    pub name: &'a str,
    /// The managers whose objects the run takes over whole.
    pub adopt_from: &'a [String],
    /// The manifest of the object in question; null if there is none.
    pub manifest: &'a Value,
    /// The run's set was created by version 0.2 or later, so its members have a record unless we created them.
    pub set_records_creators: bool,
}

impl<'a> OurManager<'a> {
    pub(crate) fn new(name: &'a str) -> Self {
        Self { name, adopt_from: &[], manifest: &Value::Null, set_records_creators: false }
    }

    /// Whether the work of this field manager counts as ours.
    pub(crate) fn stands_for(&self, manager: &str) -> bool {
        manager == self.name || self.adopt_from.iter().any(|name| name == manager)
    }

    pub(crate) fn has_written(&self, live: &Live) -> bool {
        live.main_entries().any(|entry| entry.manager == self.name)
    }
}

/// The tool whose tracking mark is on an object, such as `the Helm release web`. A mark that only our manifest sets
/// is a leftover, and so is one without an owner that our manifest repeats, as after a `release`.
pub(super) fn foreign_mark(live: &Live, us: &OurManager<'_>) -> Option<String> {
    TRACKING_MARKS.iter().find_map(|mark| {
        let tool = mark.owner_of(&live.body)?;
        let mut owners: Vec<_> = live.main_entries().filter(|entry| entry.fields.has(&mark.path())).collect();
        let is_repeated = mark.owner_of(us.manifest).as_ref() == Some(&tool);
        owners.retain(|entry| !is_repeated || entry.manager != BEFORE_FIRST_APPLY);
        let is_ours = |entry: &&ManagedFields| us.stands_for(&entry.manager) || entry.manager == patch_manager(us.name);
        (owners.is_empty() && !is_repeated || !owners.iter().all(is_ours)).then_some(tool)
    })
}

/// `kubectl edit`, `patch` and `scale` are not among these: each is a decision that a person made.
const KUBECTL: [&str; 4] = ["kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-last-applied"];

/// The entries that an apply of a whole manifest adopts.
pub(crate) fn predecessors<'a>(live: &'a Live, us: &OurManager<'_>) -> Vec<Predecessor<'a>> {
    // Once we manage an object, kubectl is a manager like any other. If it takes every field of ours, our entry goes, and
    // this is a first apply again. A set's label or `bootapply/made-by` prevents that.
    let is_first_apply = live.applied_by(us.name).is_none();
    // kpt and the add-on manager work through kubectl, and only their marks tell them from it.
    let is_unmarked = foreign_mark(live, us).is_none();
    let mut found = Vec::new();
    for entry in live.main_entries().filter(|entry| !entry.is_applied_by(us.name)) {
        let is_kubectl = KUBECTL.contains(&entry.manager.as_str()) || ran_kubectl_apply(entry);
        if us.stands_for(&entry.manager) {
            found.push(Predecessor { entry, is_whole: true });
        } else if is_unmarked && (entry.manager == BEFORE_FIRST_APPLY || is_first_apply && is_kubectl) {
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

/// Whether `kubectl apply`, on either side, has applied a manifest of the object.
pub(crate) fn is_applied_by_kubectl(live: &Live) -> bool {
    live.main_entries().any(|entry| entry.is_applied_by("kubectl") || ran_kubectl_apply(entry))
}

/// Whatever `--field-manager` it was given, `kubectl apply` writes this annotation. So does Argo CD, which is no predecessor.
fn ran_kubectl_apply(entry: &ManagedFields) -> bool {
    !is_tool(&entry.manager) && entry.fields.has(&["metadata", "annotations", LAST_APPLIED])
}
