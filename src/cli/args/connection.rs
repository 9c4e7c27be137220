//! The arguments that choose a cluster and bound a run.

use std::path::PathBuf;
use std::time::Duration;

use bootapply::ConnectOptions;
use clap::Args;

use super::{duration, positive_duration};

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ConnectionArgs {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, env = "BOOTAPPLY_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Wait for a kubeconfig that is absent or half written, and for the files that it names
    #[arg(long, global = true, env = "BOOTAPPLY_WAIT_FOR_KUBECONFIG")]
    pub wait_for_kubeconfig: bool,
    /// The kubeconfig's context
    #[arg(long, global = true, env = "BOOTAPPLY_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// The namespace of objects that name none [default: the context's]
    #[arg(short, long, global = true, env = "BOOTAPPLY_NAMESPACE", value_name = "NAME")]
    pub namespace: Option<String>,
    /// The API server's address
    #[arg(short, long, global = true, env = "BOOTAPPLY_SERVER", value_name = "URL")]
    server: Option<String>,
    /// A bearer token
    #[arg(long, global = true, env = "BOOTAPPLY_TOKEN", allow_hyphen_values = true)]
    token: Option<String>,
    /// Certificates to trust
    #[arg(long, global = true, env = "BOOTAPPLY_CERTIFICATE_AUTHORITY", value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// The name that the server's certificate must have
    #[arg(long, global = true, env = "BOOTAPPLY_TLS_SERVER_NAME", value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Accept any certificate
    #[arg(long, global = true)]
    insecure_skip_tls_verify: bool,
    /// A user to impersonate
    #[arg(long = "as", global = true, env = "BOOTAPPLY_AS", value_name = "USER")]
    impersonate: Option<String>,
    /// A group to impersonate; repeatable
    #[arg(long = "as-group", global = true, value_name = "GROUP")]
    impersonate_groups: Vec<String>,
    /// The most requests in flight
    #[arg(long, global = true, env = "BOOTAPPLY_CONCURRENCY", value_name = "N")]
    #[arg(default_value_t = ConnectOptions::default().concurrency as u16, value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: u16,
    /// Bounds the whole run, including the wait for the server
    #[arg(long, global = true, env = "BOOTAPPLY_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "5m", value_parser = positive_duration)]
    pub timeout: Duration,
    /// Bounds the wait for a kind, namespace or account that the input does not provide
    #[arg(long, global = true, env = "BOOTAPPLY_MISSING_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = duration)]
    pub missing_timeout: Duration,
}

impl ConnectionArgs {
    pub fn options(&self) -> ConnectOptions {
        let mut options = ConnectOptions::default();
        options.kubeconfig = self.kubeconfig.clone();
        options.wait_for_kubeconfig = self.wait_for_kubeconfig;
        options.context = self.context.clone();
        options.namespace = self.namespace.clone();
        options.server = self.server.clone();
        options.token = self.token.clone();
        options.certificate_authority = self.certificate_authority.clone();
        options.tls_server_name = self.tls_server_name.clone();
        options.insecure_skip_tls_verify = self.insecure_skip_tls_verify;
        options.impersonate = self.impersonate.clone();
        options.impersonate_groups = self.impersonate_groups.clone();
        options.concurrency = self.concurrency.into();
        options
    }
}
