//! Picks the cluster and user. The pod's own cluster is used only when there is no kubeconfig at all.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};

use super::options::{ConnectOptions, given};
use crate::error::{Problem, Source};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A kubeconfig that is waited for must be unchanged for this long, because a cut token is still valid YAML.
const UNCHANGED_FOR: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct ChosenContext {
    pub cluster: Cluster,
    pub user: AuthInfo,
    pub namespace: Option<String>,
    pub origin: String,
}

pub(super) fn choose(options: &ConnectOptions) -> Result<ChosenContext, Problem> {
    let files = files(options)?;
    if files.is_empty() && options.context.is_none() {
        let needs_none = options.server.is_some() && !options.wait_for_kubeconfig;
        return if needs_none { Ok(ChosenContext::default()) } else { in_cluster() };
    }
    let mut config = Kubeconfig::default();
    for path in &files {
        let mut next = Kubeconfig::read_from(path).map_err(|error| unreadable(path, &error))?;
        if options.wait_for_kubeconfig && has_just_changed(path) {
            return Err(Problem::new("the kubeconfig may still be being written").at(&Source::file(path.display())));
        }
        unset_empty_paths(&mut next, path.parent().unwrap_or(path));
        next.current_context.take_if(|name| name.is_empty());
        (next.kind, next.api_version) = (None, None);
        config = config.merge(next).map_err(|error| unreadable(path, &error))?;
    }

    let described = files.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
    choose_in(&config, &described, options)
}

pub(super) fn choose_in_text(text: &str, options: &ConnectOptions) -> Result<ChosenContext, Problem> {
    const NAME: &str = "<memory>";
    let config = Kubeconfig::from_yaml(text).map_err(|error| unreadable(Path::new(NAME), &error))?;
    choose_in(&config, NAME, options)
}

fn has_just_changed(path: &Path) -> bool {
    let modified = fs::metadata(path).ok().filter(fs::Metadata::is_file).and_then(|file| file.modified().ok());
    modified.and_then(|at| at.elapsed().ok()).is_some_and(|age| age < UNCHANGED_FOR)
}

/// kube resolves an empty path to the kubeconfig's directory, where client-go takes it as unset.
fn unset_empty_paths(config: &mut Kubeconfig, directory: &Path) {
    let clusters = config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
    let users = config.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut());
    let of_users = users.flat_map(|user| [&mut user.client_certificate, &mut user.client_key, &mut user.token_file]);
    for path in clusters.map(|cluster| &mut cluster.certificate_authority).chain(of_users) {
        path.take_if(|path| Path::new(path) == directory);
    }
}

fn has_credentials(user: &AuthInfo) -> bool {
    let named = [&user.token_file, &user.client_certificate, &user.client_certificate_data, &user.username];
    named.into_iter().any(|field| given(field).is_some())
        || user.token.is_some()
        || user.exec.is_some()
        || user.auth_provider.is_some()
}

fn choose_in(config: &Kubeconfig, described: &str, options: &ConnectOptions) -> Result<ChosenContext, Problem> {
    let refuse =
        |cause: String, remedy: String| Problem::new(format!("kubeconfig {described}: {cause}")).remedy(remedy);
    let choices = || match config.contexts.iter().map(|context| context.name.as_str()).collect::<Vec<_>>() {
        names if names.is_empty() => "it has no contexts; point --kubeconfig at another file".to_owned(),
        names => format!("pass --context with one of: {}", names.join(", ")),
    };
    let Some(name) = given(&options.context).or(given(&config.current_context)) else {
        return if options.server.is_some() && !options.wait_for_kubeconfig {
            Ok(ChosenContext::default())
        } else {
            Err(refuse("no context is current".into(), choices()))
        };
    };
    let context = config.contexts.iter().find(|context| context.name == name).and_then(|named| named.context.as_ref());
    let context = context.ok_or_else(|| refuse(format!("there is no context {name:?}"), choices()))?;
    let dangling = |what: &str, wanted: &str| {
        refuse(
            format!("the context {name:?} names the {what} {wanted:?}, which is not defined"),
            format!("add the {what}"),
        )
    };
    let cluster = match config.clusters.iter().find(|cluster| cluster.name == context.cluster) {
        Some(named) => named.cluster.clone().unwrap_or_default(),
        None if options.server.is_some() => Cluster::default(),
        None => return Err(dangling("cluster", &context.cluster)),
    };
    // Like kubectl, go on without a user that is not defined: a proxy in between may add credentials.
    let user = config.auth_infos.iter().find(|user| Some(&user.name) == context.user.as_ref());
    let user = user.and_then(|named| named.auth_info.clone()).unwrap_or_default();
    let is_plain = given(&options.server).or(given(&cluster.server)).is_some_and(|url| url.starts_with("http://"));
    if options.wait_for_kubeconfig && !is_plain && options.token.is_none() && !has_credentials(&user) {
        return Err(refuse(format!("the context {name:?} has no credentials"), "add its user".to_owned()));
    }
    Ok(ChosenContext { cluster, user, namespace: context.namespace.clone(), origin: format!("context {name}") })
}

fn files(options: &ConnectOptions) -> Result<Vec<PathBuf>, Problem> {
    let exists =
        |path: &PathBuf| !fs::symlink_metadata(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    if let Some(path) = &options.kubeconfig {
        return Ok(vec![path.clone()]);
    }
    let Some(list) = env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) else {
        let home = env::var_os("HOME").filter(|home| !home.is_empty());
        return Ok(home.map(|home| Path::new(&home).join(".kube/config")).filter(exists).into_iter().collect());
    };
    let present: Vec<_> = env::split_paths(&list).filter(exists).collect();
    if present.is_empty() && (options.server.is_none() || options.wait_for_kubeconfig) {
        return Err(
            Problem::new(format!("no file in KUBECONFIG exists: {}", list.display())).remedy("correct or unset it")
        );
    }
    Ok(present)
}

fn in_cluster() -> Result<ChosenContext, Problem> {
    let (Ok(host), Ok(port)) = (env::var("KUBERNETES_SERVICE_HOST"), env::var("KUBERNETES_SERVICE_PORT")) else {
        return Err(Problem::new("there is no kubeconfig, and this is not a pod")
            .remedy("pass --kubeconfig or --server, or set KUBECONFIG"));
    };
    let file = |name| format!("{SERVICE_ACCOUNT}/{name}");
    if !Path::new(&file("token")).exists() {
        return Err(Problem::new(format!("this pod has no service account token at {}", file("token")))
            .remedy("set automountServiceAccountToken: true, or pass --kubeconfig"));
    }
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    Ok(ChosenContext {
        cluster: Cluster {
            server: Some(format!("https://{host}:{port}")),
            certificate_authority: Some(file("ca.crt")),
            ..Cluster::default()
        },
        user: AuthInfo { token_file: Some(file("token")), ..AuthInfo::default() },
        namespace: fs::read_to_string(file("namespace")).ok().map(|namespace| namespace.trim().to_owned()),
        origin: "in-cluster".to_owned(),
    })
}

/// The parser's own message quotes the lines around the error, which hold credentials.
fn unreadable(path: &Path, error: &KubeconfigError) -> Problem {
    let file = Source::file(path.display());
    match error {
        KubeconfigError::ReadConfig(cause, _) => Problem::new(format!("the kubeconfig cannot be read: {cause}"))
            .remedy("check its path and permissions")
            .at(&file),
        _ => {
            let line = if let KubeconfigError::Parse(cause) = error {
                cause.location().map(|at| at.line() as u32)
            } else {
                None
            };
            Problem::new("this is not a valid kubeconfig")
                .remedy("check its syntax and fields")
                .at(&Source { line, ..file })
        }
    }
}
