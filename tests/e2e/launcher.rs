//! The testbed's last resort, downloading releases, against a local file server.

use testbed::binaries::{Upstream, download, platform, sha256};
use testbed::http::Server;

use crate::support::*;

#[test]
fn downloads_are_installed_only_when_their_checksums_match() {
    let case = Case::offline();
    let folder = format!("etcd-v3.5.21-{}-{}", platform().0, platform().1);
    case.write(&format!("{folder}/etcd"), "etcd");
    case.shell(&format!("tar -czf etcd.tar.gz {folder}")).exits(0);
    let archive = std::fs::read(case.file("etcd.tar.gz")).unwrap();
    let server = Server::answering(0, None, move |path, _| match path.rsplit('/').next().unwrap() {
        "SHA256SUMS" => (200, format!("0000  other.zip\n{}  {folder}.tar.gz\n", sha256(&archive)).into()),
        name if name.ends_with(".sha256") => (200, sha256(name.trim_end_matches(".sha256").as_bytes()).into()),
        name if path.starts_with("/tampered/") => (200, format!("{name}!").into()),
        name if name.ends_with(".tar.gz") => (200, archive.clone()),
        name => (200, name.into()),
    });
    let fetch = |kubernetes: &str, etcd: &str| {
        let [kubernetes_url, etcd_url] =
            [kubernetes, etcd].map(|place| format!("http://127.0.0.1:{}/{place}", server.port));
        download(
            &Upstream { kubernetes: kubernetes_url, etcd: etcd_url },
            "1.34.3",
            &case.file(&format!("{kubernetes}-{etcd}")),
        )
    };
    fetch("good", "good").unwrap();
    for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"] {
        assert_eq!(std::fs::read_to_string(case.file("good-good").join(program)).unwrap(), program);
    }
    assert!(
        fetch("tampered", "good").unwrap_err().contains("checksum")
            && !case.file("tampered-good/kube-apiserver").exists()
    );
    assert!(fetch("good", "tampered").unwrap_err().contains("checksum") && !case.file("good-tampered/etcd").exists());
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
