//! Ownership and the deletion guards: what prune, delete and `--owner` keep, and `release`.

mod concurrent_changes;
mod failed_reads;
mod namespaces_and_crds;
mod other_tools;
mod release;

use crate::support::*;

pub const PRUNE: &str = "--applyset set --prune";
pub const PART_OF: &str = "applyset.kubernetes.io/part-of";
pub const KEEP: &str = "helm.sh/resource-policy";

pub fn stay() -> String {
    config_map("stay", "")
}

/// The object exists, and has neither our entry nor a set's label.
#[track_caller]
pub fn assert_released(case: &Case, short: &str) {
    assert!(case.has(short), "{short}");
    let metadata = case.get(short)["metadata"].to_string();
    assert!(!metadata.contains(r#""manager":"bootapply"#) && !metadata.contains(PART_OF), "{metadata}");
}

/// Writes as another field manager. `content_type` chooses between an apply and an update.
#[track_caller]
pub fn write_as(case: &Case, manager: &str, content_type: &str, short: &str, body: &Value) {
    let force = if content_type == APPLY { "&force=true" } else { "" };
    let (status, reply) =
        case.api().send("PATCH", &format!("{}?fieldManager={manager}{force}", case.path(short)), content_type, body);
    assert!(matches!(status, 200 | 201), "{status} {reply}");
}

pub const APPLY: &str = "application/apply-patch+yaml";
pub const MERGE: &str = "application/merge-patch+json";
