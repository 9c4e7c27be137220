//! Real install bundles, from a folder beside the checkout.

use crate::support::*;

/// A fresh cluster and the arguments for a bundle. None if the test is skipped.
fn prepare(name: &str) -> Option<(Case, String)> {
    let bundle = bundle(name)?;
    let case = Case::fresh();
    if name == "gateway-api" && case.lacks("isIP() for this bundle's validation rules", 31) {
        return None;
    }
    std::os::unix::fs::symlink(bundle, case.file("bundle")).unwrap();
    Some((case, format!("bundle {}", if name == "argo-cd" { "-n argocd --create-namespace" } else { "" })))
}

fn as_administrator(name: &str, created: usize) {
    let Some((case, input)) = prepare(name) else { return };
    case.run(&format!("apply {input} --dry-run -o json")).exits(0).counts(&format!("{created} created"));
    case.run(&format!("apply {input} -o json"))
        .exits(0)
        .counts(&format!("{created} created, 0 configured, 0 unchanged, 0 failed"));
    let source = input.replace("--create-namespace", "");
    let objects = case.run(&format!("render {source} -o json")).items();
    let namespace = if name == "argo-cd" { "argocd" } else { "default" };
    assert_eq!(testbed::absent(case.api(), &testbed::paths_of(case.api(), &objects, namespace)), [""; 0]);

    let relay = testbed::Relay::start(case.api(), |_| Action::Pass);
    let unchanged = format!("0 created, 0 configured, {} unchanged, 0 failed", objects.len());
    case.run(&format!("apply {input} --server {} -o json", relay.url)).exits(0).counts(&unchanged);
    assert_eq!(relay.seen().iter().filter(|seen| seen.is_write()).map(|seen| &seen.path).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(case.run(&format!("diff {input}")).exits(0).stdout, "");
}

fn as_account(name: &str) {
    let Some((case, input)) = prepare(name) else { return };
    case.shell(&format!("$0 rbac {input} --service-account installers/installer | $0 apply -")).exits(0);
    let apply = || case.run(&format!("apply {input} --as system:serviceaccount:installers:installer -o json")).exits(0);
    apply();
    apply().counts("0 created, 0 configured");
}

macro_rules! bundles {
    ($($module:ident $created:literal),*) => {$(
        mod $module {
            #[test]
            fn applies_in_one_run_and_then_needs_no_write() {
                super::as_administrator(&stringify!($module).replace('_', "-"), $created);
            }

            #[test]
            fn applies_twice_with_the_printed_rbac() {
                super::as_account(&stringify!($module).replace('_', "-"));
            }
        }
    )*};
}

bundles!(
    argo_cd 60, cert_manager 49, contour 21, flannel 6, gateway_api 23,
    ingress_nginx 19, knative_serving 59, kube_prometheus 131, metallb 28, rook 124
);
