//! The programs that are installed together, and their pinned versions.

pub(super) const HELMFILE_VERSION: &str = "1.5.2";
pub(super) const KUSTOMIZE_VERSION: &str = "5.8.1";
pub(super) const UPSTREAM_ETCD_VERSION: &str = "3.5.21";
const CONDA_ETCD_VERSION: &str = "3.4.16";

pub enum Package {
    /// The servers, kubeadm, kubelet and kubectl of this version, and etcd.
    Kubernetes(String),
    /// Of this version.
    Helm(String),
    Helmfile,
    Kustomize,
}

impl Package {
    pub(super) fn directory_name(&self) -> String {
        match self {
            Self::Kubernetes(version) => version.clone(),
            Self::Helm(version) => format!("helm-{version}"),
            Self::Helmfile => format!("helmfile-{HELMFILE_VERSION}"),
            Self::Kustomize => format!("kustomize-{KUSTOMIZE_VERSION}"),
        }
    }

    pub(super) fn conda_specs(&self) -> Vec<String> {
        match self {
            Self::Kubernetes(version) => vec![
                format!("kubernetes-server={version}"),
                format!("kubernetes-client={version}"),
                format!("etcd={CONDA_ETCD_VERSION}"),
            ],
            Self::Helm(version) => vec![format!("kubernetes-helm={version}")],
            Self::Helmfile => vec![format!("helmfile={HELMFILE_VERSION}")],
            Self::Kustomize => vec![format!("kustomize={KUSTOMIZE_VERSION}")],
        }
    }
}
