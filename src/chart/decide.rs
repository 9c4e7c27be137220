//! What a run does about a release, given its last revision. No I/O.

use super::revision::{Entry, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    /// There is no release. Objects of it may exist all the same, which `take_in` looks into.
    Install,
    /// Apply the stored revision, which corrects drift. Nothing is rendered, and no hook runs.
    Keep,
    /// Create what is missing of the stored revision, and leave the release as it is.
    CreateMissing,
    /// Render the stored revision again, with its generated values. Keep it if the result is equal, and else upgrade.
    Compare,
    /// Render the next revision, with new generated values.
    Upgrade,
    /// Do the unfinished install or upgrade again, as it is stored.
    Resume,
    /// Do it again as it renders now, with its generated values.
    Redo,
    /// Helm is at work on the release.
    Wait,
}

/// What has changed since we wrote the last revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Nothing,
    /// Overrides, the server's version or APIs, or what a lookup finds.
    Surroundings,
    /// The chart or its values.
    Input,
}

/// A pending revision of ours counts as one whose run is dead. If the run is alive it holds the release's lock, and the
/// decision is made again once that is free.
pub(super) fn decide(last: Option<&Entry>, change: Change, creates_only: bool) -> Decision {
    let Some(last) = last else { return Decision::Install };
    match (last.status, last.provenance.as_ref().map(|_| change)) {
        (Status::Uninstalled, _) | (Status::Uninstalling, Some(_)) => Decision::Install,
        (status, None) if status.is_pending() || status == Status::Uninstalling => Decision::Wait,
        (Status::Deployed, _) if creates_only => Decision::CreateMissing,
        (Status::Deployed, Some(Change::Nothing)) => Decision::Keep,
        (Status::Deployed, Some(Change::Surroundings) | None) => Decision::Compare,
        // A revision that was superseded is the last only if someone has deleted its successor.
        (Status::Deployed | Status::Superseded, _) => Decision::Upgrade,
        (_, Some(Change::Nothing)) => Decision::Resume,
        _ => Decision::Redo,
    }
}

#[cfg(test)]
mod tests {
    use super::Change::{Input, Nothing, Surroundings};
    use super::Decision::*;
    use super::*;

    #[test]
    fn each_status_meets_each_change() {
        // Ours with nothing, the surroundings or the input changed; Helm's; and ours, changed, under createOnly.
        for (status, expected) in [
            (Status::Deployed, [Keep, Compare, Upgrade, Compare, CreateMissing]),
            (Status::Failed, [Resume, Redo, Redo, Redo, Redo]),
            (Status::PendingInstall, [Resume, Redo, Redo, Wait, Redo]),
            (Status::PendingUpgrade, [Resume, Redo, Redo, Wait, Redo]),
            (Status::PendingRollback, [Resume, Redo, Redo, Wait, Redo]),
            (Status::Uninstalling, [Install, Install, Install, Wait, Install]),
            (Status::Uninstalled, [Install; 5]),
            (Status::Superseded, [Upgrade; 5]),
        ] {
            let (uid, resource_version) = Default::default();
            let helms = Entry { version: 2, status, provenance: None, is_ours: false, uid, resource_version };
            let ours = Entry { provenance: Some(Default::default()), ..helms.clone() };
            let cases = [
                (&ours, Nothing, false),
                (&ours, Surroundings, false),
                (&ours, Input, false),
                (&helms, Nothing, false),
                (&ours, Input, true),
            ];
            assert_eq!(
                cases.map(|(last, change, creates_only)| decide(Some(last), change, creates_only)),
                expected,
                "{status:?}"
            );
        }
        assert_eq!(decide(None, Nothing, true), Install);
    }
}
