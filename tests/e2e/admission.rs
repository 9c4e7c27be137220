//! The input's own webhooks and admission policies: repairing them, waiting for them, and explaining them.

use crate::support::*;

#[test]
fn a_run_repairs_two_dead_webhooks_that_share_a_name() {
    let case = Case::shared();
    let validating = Webhook::installed(&case, "secrets").configuration;
    let mutating = validating.replace("Validating", "Mutating");
    case.apply(std::slice::from_ref(&mutating), "").exits(0);

    let fail_open = |configuration: &str| configuration.replace(r#""name":"#, r#""failurePolicy":"Ignore","name":"#);
    case.apply(&[secret("s", ""), fail_open(&mutating), fail_open(&validating)], "").exits(0);
    assert!(case.has("secrets/s"));
}
