//! Downloads programs from their own projects' releases, and verifies their checksums.

use std::env;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use super::package::{HELMFILE_VERSION, KUSTOMIZE_VERSION, Package, UPSTREAM_ETCD_VERSION};
use crate::process::output;

const KUBERNETES_PROGRAMS: [&str; 6] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubeadm", "kubectl", "kubelet"];

/// The URLs under which the projects publish their releases.
pub struct Upstream {
    pub kubernetes: String,
    pub etcd: String,
    pub helm: String,
    pub helmfile: String,
    pub kustomize: String,
}

impl Default for Upstream {
    fn default() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".into(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".into(),
            helm: "https://get.helm.sh".into(),
            helmfile: "https://github.com/helmfile/helmfile/releases/download".into(),
            kustomize: "https://github.com/kubernetes-sigs/kustomize/releases/download".into(),
        }
    }
}

/// A program in a gzipped tar archive.
struct Archived {
    release_url: String,
    archive: String,
    /// A file in the format of `sha256sum`, beside the archive.
    checksums: String,
    /// The program's path in the archive.
    member: String,
}

impl Upstream {
    /// No program is written before its checksum has matched.
    pub(super) fn download(&self, package: &Package, into: &Path) -> Result<(), String> {
        let (os, arch) = platform();
        fs::create_dir_all(into).map_err(|error| error.to_string())?;
        let archived = match package {
            Package::Kubernetes(version) => {
                for program in KUBERNETES_PROGRAMS {
                    let url = format!("{}/v{version}/bin/{os}/{arch}/{program}", self.kubernetes);
                    let checksum = fetch_text(&format!("{url}.sha256"))?;
                    save_verified(&url, &checksum, &into.join(program))?;
                }
                let folder = format!("etcd-v{UPSTREAM_ETCD_VERSION}-{os}-{arch}");
                Archived {
                    release_url: format!("{}/v{UPSTREAM_ETCD_VERSION}", self.etcd),
                    archive: format!("{folder}.tar.gz"),
                    checksums: "SHA256SUMS".into(),
                    member: format!("{folder}/etcd"),
                }
            }
            Package::Helm(version) => {
                let archive = format!("helm-v{version}-{os}-{arch}.tar.gz");
                Archived {
                    release_url: self.helm.clone(),
                    checksums: format!("{archive}.sha256sum"),
                    archive,
                    member: format!("{os}-{arch}/helm"),
                }
            }
            Package::Helmfile => Archived {
                release_url: format!("{}/v{HELMFILE_VERSION}", self.helmfile),
                archive: format!("helmfile_{HELMFILE_VERSION}_{os}_{arch}.tar.gz"),
                checksums: format!("helmfile_{HELMFILE_VERSION}_checksums.txt"),
                member: "helmfile".into(),
            },
            Package::Kustomize => Archived {
                release_url: format!("{}/kustomize%2Fv{KUSTOMIZE_VERSION}", self.kustomize),
                archive: format!("kustomize_v{KUSTOMIZE_VERSION}_{os}_{arch}.tar.gz"),
                checksums: "checksums.txt".into(),
                member: "kustomize".into(),
            },
        };
        archived.unpack(into)
    }
}

impl Archived {
    fn unpack(&self, into: &Path) -> Result<(), String> {
        let Self { release_url, archive, checksums, member } = self;
        let checksums = fetch_text(&format!("{release_url}/{checksums}"))?;
        let checksum =
            checksums.lines().find(|line| line.ends_with(archive)).ok_or(format!("{archive} has no checksum"))?;
        save_verified(&format!("{release_url}/{archive}"), checksum, &into.join(archive))?;
        let strip_folders = format!("--strip-components={}", member.matches('/').count());
        output(Command::new("tar").current_dir(into).args([&strip_folders, "-xzf", archive, member]))?;
        fs::remove_file(into.join(archive)).map_err(|error| error.to_string())
    }
}

/// The system and processor as release files name them.
pub fn platform() -> (&'static str, &'static str) {
    (env::consts::OS, if env::consts::ARCH == "aarch64" { "arm64" } else { "amd64" })
}

pub fn sha256(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn save_verified(url: &str, checksum: &str, path: &Path) -> Result<(), String> {
    let bytes = fetch(url)?;
    if checksum.split_whitespace().next() != Some(&sha256(&bytes)) {
        return Err(format!("the checksum of {url} does not match"));
    }
    fs::write(path, bytes)
        .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(0o755)))
        .map_err(|error| error.to_string())
}

fn fetch_text(url: &str) -> Result<String, String> {
    fetch(url).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn fetch(url: &str) -> Result<Vec<u8>, String> {
    let options = ["--fail", "--silent", "--show-error", "--location", "--noproxy", "127.0.0.1"];
    output(Command::new("curl").args(options).arg(url))
}
