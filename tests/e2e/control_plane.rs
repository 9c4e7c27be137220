//! The testbed's own promises. Its last resort, downloading releases, meets only a local file server.

use std::fs;
use std::path::Path;

use testbed::binaries::{Package, Upstream, install, platform, sha256};
use testbed::http::Server;

use crate::support::*;

/// Serves every release. Each program holds its own name. Under /tampered, no file matches its checksum.
fn release_server(case: &Case) -> Server {
    let (os, arch) = platform();
    let etcd = format!("etcd-v3.5.21-{os}-{arch}");
    case.write(&format!("{etcd}/etcd"), "etcd");
    case.write(&format!("{os}-{arch}/helm"), "helm");
    case.write("kustomize", "kustomize");
    case.shell(&format!("tar -czf all.tar.gz {etcd} {os}-{arch} kustomize")).exits(0);
    let archive = fs::read(case.file("all.tar.gz")).unwrap();
    let checksums = [etcd, format!("helm-v4.2.0-{os}-{arch}"), format!("kustomize_v5.8.1_{os}_{arch}")]
        .map(|name| format!("0000  other.zip\n{}  {name}.tar.gz\n", sha256(&archive)))
        .concat();
    Server::answering(0, None, move |path, _| match path.rsplit('/').next().unwrap() {
        name if ["SHA256SUMS", "checksums.txt"].contains(&name) || name.ends_with(".sha256sum") => {
            (200, checksums.clone().into())
        }
        name if name.ends_with(".sha256") => (200, sha256(name.trim_end_matches(".sha256").as_bytes()).into()),
        name if path.starts_with("/tampered/") => (200, format!("{name}!").into()),
        name if name.ends_with(".tar.gz") => (200, archive.clone()),
        name => (200, name.into()),
    })
}

fn upstream(server: &Server, kubernetes_folder: &str, archive_folder: &str) -> Upstream {
    let url = |folder: &str| format!("http://127.0.0.1:{}/{folder}", server.port);
    let archives = url(archive_folder);
    Upstream {
        kubernetes: url(kubernetes_folder),
        etcd: archives.clone(),
        helm: archives.clone(),
        helmfile: archives.clone(),
        kustomize: archives,
    }
}

fn kubernetes() -> Package {
    Package::Kubernetes("1.99.0".into())
}

#[test]
fn a_version_that_conda_lacks_is_downloaded_from_upstream() {
    let case = Case::offline();
    let server = release_server(&case);
    let failing_conda = Path::new("false");
    for (package, programs) in [
        (kubernetes(), &["etcd", "kube-apiserver", "kube-controller-manager", "kubeadm", "kubectl", "kubelet"][..]),
        (Package::Helm("4.2.0".to_owned()), &["helm"]),
        (Package::Kustomize, &["kustomize"]),
    ] {
        install(&package, Some(failing_conda), &upstream(&server, "good", "good"), &case.file("prefix")).unwrap();
        for &program in programs {
            assert_eq!(fs::read_to_string(case.file("prefix/bin").join(program)).unwrap(), program);
        }
    }
}

#[test]
fn a_download_whose_checksum_differs_is_not_installed() {
    let case = Case::offline();
    let server = release_server(&case);
    for (package, upstream, program) in [
        (kubernetes(), upstream(&server, "tampered", "good"), "kube-apiserver"),
        (kubernetes(), upstream(&server, "good", "tampered"), "etcd"),
        (Package::Helm("4.2.0".to_owned()), upstream(&server, "good", "tampered"), "helm"),
    ] {
        let error = install(&package, None, &upstream, &case.file("prefix")).unwrap_err();
        assert!(error.contains("does not match"), "{error}");
        assert!(!case.file("prefix/bin").join(program).exists());
    }
}

#[test]
fn a_control_plane_leaves_nothing_behind() {
    let plane = ControlPlane::prepare();
    plane.start_etcd();
    let (address, directory) = (("127.0.0.1", plane.etcd_port), plane.file(""));
    eventually("etcd", || std::net::TcpStream::connect(address).ok());
    drop(plane);
    assert!(std::net::TcpStream::connect(address).is_err() && !directory.exists());
}
