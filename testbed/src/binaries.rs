//! Finds etcd and the Kubernetes programs, or installs them into a cache.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Names the Kubernetes version to install. When it is set, programs that are already there are not used.
const VERSION_VARIABLE: &str = "TESTBED_KUBERNETES";
const DEFAULT_VERSION: &str = "1.34.3";
const CONDA_ETCD: &str = "3.4.16";
const UPSTREAM_ETCD: &str = "3.5.21";
const KUBERNETES_PROGRAMS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kubectl"];

/// Where the projects publish their releases.
pub struct Upstream {
    pub kubernetes: String,
    pub etcd: String,
}

/// From `KUBEBUILDER_ASSETS` or `PATH`, else from conda-forge, else from upstream.
pub fn find(program: &str) -> PathBuf {
    let version = env::var(VERSION_VARIABLE).ok().filter(|version| !version.is_empty());
    let present = |program: &str| {
        let assets = env::var_os("KUBEBUILDER_ASSETS").map(|directory| Path::new(&directory).join(program));
        assets.filter(|path| path.is_file()).or_else(|| on_path(program))
    };
    // A lone kubectl may be of any version, and would not be a fair peer.
    let usable = present(program).filter(|_| version.is_none() && present("kube-apiserver").is_some());
    usable.unwrap_or_else(|| installed(version.as_deref().unwrap_or(DEFAULT_VERSION)).join(program))
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|directory| directory.join(program)).find(|path| path.is_file())
}

fn installed(version: &str) -> PathBuf {
    let home = || Path::new(&env::var_os("HOME").expect("HOME or XDG_CACHE_HOME must be set")).join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("bootapply-testbed");
    fs::create_dir_all(&cache).unwrap();
    let lock = File::create(cache.join("lock")).unwrap();
    lock.lock().unwrap();

    let prefix = cache.join(version);
    let marker = prefix.join("complete");
    if !marker.exists() {
        eprintln!("installing Kubernetes {version} and etcd into {}", prefix.display());
        let _ = fs::remove_dir_all(&prefix);
        let upstream = Upstream {
            kubernetes: "https://dl.k8s.io/release".into(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".into(),
        };
        let result = match ["micromamba", "mamba", "conda"].into_iter().find_map(on_path) {
            Some(conda) => from_conda(&conda, version, &prefix),
            None => download(&upstream, version, &prefix.join("bin")),
        };
        result.unwrap_or_else(|cause| panic!("no control plane: {cause}\nput its programs in KUBEBUILDER_ASSETS"));
        fs::write(marker, "").unwrap();
    }
    prefix.join("bin")
}

fn from_conda(conda: &Path, version: &str, prefix: &Path) -> Result<(), String> {
    let packages =
        [format!("kubernetes-server={version}"), format!("kubernetes-client={version}"), format!("etcd={CONDA_ETCD}")];
    let create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
    output(Command::new(conda).args(create).arg(prefix).args(packages)).map(drop)
}

/// The system and processor as release files name them.
pub fn platform() -> (&'static str, &'static str) {
    (env::consts::OS, if env::consts::ARCH == "aarch64" { "arm64" } else { "amd64" })
}

/// Nothing is written under its final name before its checksum has matched.
pub fn download(upstream: &Upstream, version: &str, into: &Path) -> Result<(), String> {
    let (os, arch) = platform();
    fs::create_dir_all(into).map_err(|error| error.to_string())?;
    for program in KUBERNETES_PROGRAMS {
        let url = format!("{}/v{version}/bin/{os}/{arch}/{program}", upstream.kubernetes);
        let sum = String::from_utf8_lossy(&fetch(&format!("{url}.sha256"))?).into_owned();
        save_verified(&url, &sum, &into.join(program))?;
    }
    let (release, folder) =
        (format!("{}/v{UPSTREAM_ETCD}", upstream.etcd), format!("etcd-v{UPSTREAM_ETCD}-{os}-{arch}"));
    let archive = format!("{folder}.tar.gz");
    let sums = String::from_utf8_lossy(&fetch(&format!("{release}/SHA256SUMS"))?).into_owned();
    let sum = sums.lines().find(|line| line.ends_with(&archive)).ok_or(format!("{archive} has no checksum"))?;
    save_verified(&format!("{release}/{archive}"), sum, &into.join(&archive))?;
    output(Command::new("tar").current_dir(into).args([
        "--strip-components=1",
        "-xzf",
        &archive,
        &format!("{folder}/etcd"),
    ]))?;
    fs::remove_file(into.join(archive)).map_err(|error| error.to_string())
}

pub fn sha256(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn save_verified(url: &str, sum: &str, path: &Path) -> Result<(), String> {
    let bytes = fetch(url)?;
    if sum.split_whitespace().next() != Some(&sha256(&bytes)) {
        return Err(format!("the checksum of {url} does not match"));
    }
    fs::write(path, bytes)
        .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(0o755)))
        .map_err(|error| error.to_string())
}

fn fetch(url: &str) -> Result<Vec<u8>, String> {
    output(Command::new("curl").args([
        "--fail",
        "--silent",
        "--show-error",
        "--location",
        "--noproxy",
        "127.0.0.1",
        url,
    ]))
}

fn output(command: &mut Command) -> Result<Vec<u8>, String> {
    match command.output() {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr))),
        Err(error) => Err(format!("{command:?}: {error}")),
    }
}
