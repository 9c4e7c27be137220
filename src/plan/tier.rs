//! Which kinds go first.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::kinds::{self, ADMISSION, RBAC};
use crate::manifest::{Manifest, Role};

/// A group of objects that are applied together, after those of earlier tiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Tier {
    /// Objects that must not exist, which are deleted.
    Absent,
    /// Namespaces.
    Namespaces,
    /// CustomResourceDefinitions, which must then be served.
    Definitions,
    /// What others refer to: classes, quotas, accounts, roles and configuration.
    Foundations,
    /// Bindings, services and claims.
    Bindings,
    /// Workloads, custom resources and all else.
    Workloads,
    /// What can intercept or break other requests.
    Interceptors,
    /// With [`Order::Files`](crate::Order::Files), all that follows the definitions.
    Files,
}

impl Tier {
    pub(crate) fn of(manifest: &Manifest) -> Self {
        if manifest.role() == Role::Absent {
            return Self::Absent;
        }
        // The token controller deletes a token Secret if its account does not exist yet.
        if manifest.id.is(kinds::SECRET) && is_account_token(manifest) {
            return Self::Bindings;
        }
        Self::of_kind(manifest.id.kind.pair())
    }

    pub(crate) fn of_kind(kind: (&str, &str)) -> Self {
        match kind {
            kinds::NAMESPACE => Self::Namespaces,
            kinds::CRD => Self::Definitions,
            ("", "ConfigMap" | "LimitRange" | "PersistentVolume" | "ResourceQuota" | "Secret" | "ServiceAccount")
            | (RBAC, "ClusterRole" | "Role")
            | (ADMISSION, "MutatingAdmissionPolicy" | "ValidatingAdmissionPolicy")
            | ("networking.k8s.io", "IngressClass" | "NetworkPolicy" | "ServiceCIDR")
            | ("resource.k8s.io", "DeviceClass")
            | ("flowcontrol.apiserver.k8s.io", "PriorityLevelConfiguration")
            | ("node.k8s.io" | "scheduling.k8s.io" | "storage.k8s.io", _) => Self::Foundations,
            ("", "Endpoints" | "PersistentVolumeClaim" | "Service") | (RBAC | "discovery.k8s.io", _) => Self::Bindings,
            kinds::API_SERVICE | (ADMISSION, _) => Self::Interceptors,
            _ => Self::Workloads,
        }
    }
}

fn is_account_token(secret: &Manifest) -> bool {
    #[derive(Deserialize)]
    struct Secret {
        r#type: String,
    }
    serde_json::from_str::<Secret>(secret.json())
        .is_ok_and(|secret| secret.r#type == "kubernetes.io/service-account-token")
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Absent => "objects that must not exist, then a wait until they are gone",
            Self::Namespaces => "namespaces",
            Self::Definitions => "custom resource definitions, then a wait until they are served",
            Self::Foundations => "classes, quotas, accounts, roles and configuration",
            Self::Bindings => "bindings, services and claims",
            Self::Workloads => "workloads and custom resources",
            Self::Interceptors => "API services, webhooks and admission policy bindings",
            Self::Files => "the rest in file order, one at a time",
        })
    }
}
