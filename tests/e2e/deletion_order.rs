//! What must be gone before something else may go.

use crate::support::*;

const PRUNE: &str = "--applyset set --prune";

fn hold(case: &Case, short: &str, finalizers: Value) {
    case.merge(short, json!({ "metadata": { "finalizers": finalizers } }));
}

#[test]
fn a_dead_webhook_that_left_the_input_is_named_with_the_way_out() {
    // The second webhook blocks the write to the set's parent.
    for plural in ["secrets", "configmaps"] {
        let case = Case::shared();
        let webhook = Webhook::new(&case, plural);
        case.apply(std::slice::from_ref(&webhook.configuration), PRUNE).exits(0);
        let (probe, path) = (json!({ "metadata": { "name": "probe" } }), case.path(&format!("{plural}?dryRun=All")));
        eventually("the webhook", || {
            (case.api().send("POST", &path, "application/json", &probe).0 == 500).then_some(())
        });

        let configuration = case.expand("validatingwebhookconfiguration.admissionregistration.k8s.io/$NS");
        let mut running = case.input(&[secret("s", "")]).spawn(&format!("apply in.yaml {PRUNE}"));
        running.awaits(&format!("member {configuration} configures that webhook"));
        case.kubectl(&format!("delete {configuration}")).exits(0);
        running.finish().exits(0);
    }
}
