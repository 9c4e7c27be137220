//! Finds etcd, the Kubernetes programs, helm, helmfile and kustomize, or installs them into a cache.

mod package;
mod upstream;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

pub use self::package::Package;
pub use self::upstream::{Upstream, platform, sha256};
use crate::process::output;

/// Names the Kubernetes version to install. When it is set, programs that are already on the machine are not used.
const VERSION_VARIABLE: &str = "TESTBED_KUBERNETES";
const DEFAULT_VERSION: &str = "1.34.3";
const HELM_VERSION_VARIABLE: &str = "TESTBED_HELM";
const DEFAULT_HELM_VERSION: &str = "4.2.0";

/// The path of `program`. Helm, helmfile and kustomize are always the pinned versions. A Kubernetes program or etcd comes from
/// `KUBEBUILDER_ASSETS` or `PATH` if kube-apiserver is there too, since a lone kubectl may be of any version.
pub fn find(program: &str) -> PathBuf {
    let chosen = |variable| env::var(variable).ok().filter(|version| !version.is_empty());
    let package = match program {
        "helm" => Package::Helm(chosen(HELM_VERSION_VARIABLE).unwrap_or_else(|| DEFAULT_HELM_VERSION.to_owned())),
        "helmfile" => Package::Helmfile,
        "kustomize" => Package::Kustomize,
        _ => {
            let version = chosen(VERSION_VARIABLE);
            if version.is_none()
                && preinstalled("kube-apiserver").is_some()
                && let Some(path) = preinstalled(program)
            {
                return path;
            }
            Package::Kubernetes(version.unwrap_or_else(|| DEFAULT_VERSION.to_owned()))
        }
    };
    cached(&package).join("bin").join(program)
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|directory| directory.join(program)).find(|path| path.is_file())
}

fn preinstalled(program: &str) -> Option<PathBuf> {
    let asset = env::var_os("KUBEBUILDER_ASSETS").map(|directory| Path::new(&directory).join(program));
    asset.filter(|path| path.is_file()).or_else(|| on_path(program))
}

/// The cache's directory for `package`, which the first caller installs.
fn cached(package: &Package) -> PathBuf {
    cache_entry(&package.directory_name(), |prefix| {
        let conda = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path);
        install(package, conda.as_deref(), &Upstream::default(), prefix)
    })
}

/// The directory `name` in the cache. `fill` runs only until it has succeeded once, in one process at a time.
pub(crate) fn cache_entry(name: &str, fill: impl FnOnce(&Path) -> Result<(), String>) -> PathBuf {
    let home = || Path::new(&env::var_os("HOME").expect("HOME or XDG_CACHE_HOME must be set")).join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("bootapply-testbed");
    let directory = cache.join(name);
    let marker = directory.join("complete");
    if marker.exists() {
        return directory;
    }

    fs::create_dir_all(&cache).unwrap();
    let lock = File::create(cache.join("lock")).unwrap();
    lock.lock().unwrap();
    if !marker.exists() {
        eprintln!("installing {}", directory.display());
        let _ = fs::remove_dir_all(&directory);
        fill(&directory).unwrap_or_else(|cause| panic!("cannot install {name}: {cause}"));
        fs::write(marker, "").unwrap();
    }
    directory
}

/// Puts the programs of `package` in `prefix/bin`. They come from conda-forge if there is a `conda` program and it has
/// that version, and otherwise from the upstream releases.
pub fn install(package: &Package, conda: Option<&Path>, upstream: &Upstream, prefix: &Path) -> Result<(), String> {
    let conda_failure = match conda.map(|conda| install_with_conda(conda, package, prefix)) {
        Some(Ok(())) => return Ok(()),
        Some(Err(cause)) => cause,
        None => "micromamba, mamba and conda are not on PATH".to_owned(),
    };
    let _ = fs::remove_dir_all(prefix);
    upstream.download(package, &prefix.join("bin")).map_err(|cause| format!("{conda_failure}\n{cause}"))
}

fn install_with_conda(conda: &Path, package: &Package, prefix: &Path) -> Result<(), String> {
    let create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
    output(Command::new(conda).args(create).arg(prefix).args(package.conda_specs())).map(drop)
}
