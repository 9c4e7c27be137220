//! Runs a kubeconfig's credential plugin. Its output is never quoted.

use std::ffi::OsStr;
use std::io::{IsTerminal, stderr, stdin};
use std::process::Stdio;
use std::time::SystemTime;

use base64::prelude::*;
use k8s_openapi::jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde_json::{Value, json};
use tokio::process::Command;

use super::options::given;
use super::settings::Settings;
use super::tls;
use crate::error::Problem;

/// Every program that we start is made here, so that none inherits our token.
pub(crate) fn program(name: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(name);
    command.env_remove("BOOTAPPLY_TOKEN");
    command
}

pub(super) struct Plugin {
    config: ExecConfig,
    pub command: String,
    interactive: bool,
    info: Value,
}

pub(super) struct PluginOutput {
    pub token: Option<String>,
    /// The chain and the key.
    pub certificate: Option<(String, String)>,
    pub expires: Option<SystemTime>,
}

impl Plugin {
    pub(super) fn new(config: &ExecConfig, settings: &Settings) -> Result<Self, Problem> {
        let command = given(&config.command)
            .ok_or_else(|| Problem::new("the kubeconfig's exec plugin has no command").remedy("add one"))?;
        let interactive = config.interactive_mode != Some(ExecInteractiveMode::Never) && stdin().is_terminal();
        if config.interactive_mode == Some(ExecInteractiveMode::Always) && !interactive {
            return Err(Problem::new(format!("the exec plugin {command} needs a terminal"))
                .remedy("use other credentials here"));
        }
        let mut info = json!({ "apiVersion": config.api_version, "kind": "ExecCredential", "spec": { "interactive": interactive } });
        if config.provide_cluster_info {
            let cluster = &settings.cluster;
            let extension = cluster
                .extensions
                .iter()
                .flatten()
                .find(|extension| extension.name == "client.authentication.k8s.io/exec");
            info["spec"]["cluster"] = json!({
                "server": settings.url(),
                "tls-server-name": cluster.tls_server_name,
                "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
                "certificate-authority-data": tls::authority(settings)?.map(|pem| BASE64_STANDARD.encode(pem)),
                "proxy-url": cluster.proxy_url,
                "config": extension.map(|extension| &extension.extension),
            });
        }
        Ok(Self { config: config.clone(), command: command.to_owned(), interactive, info })
    }

    pub(super) async fn run(&self) -> Result<PluginOutput, Problem> {
        let refuse = |what: String| {
            Problem::new(format!("the exec plugin {} {what}", self.command)).remedy("run it by hand to see its output")
        };
        let variables = self.config.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")));
        let child = program(&self.command)
            .args(self.config.args.iter().flatten())
            .envs(variables)
            .env("KUBERNETES_EXEC_INFO", self.info.to_string())
            .stdin(if self.interactive { Stdio::inherit() } else { Stdio::null() })
            .stdout(Stdio::piped())
            // A person needs its prompts; a log must not get what it may say about credentials.
            .stderr(if stderr().is_terminal() { Stdio::inherit() } else { Stdio::null() })
            .kill_on_drop(true)
            .spawn();
        let unstarted = |error| {
            refuse(format!("cannot be started: {error}"))
                .remedy(given(&self.config.install_hint).unwrap_or("install it, or check PATH"))
        };
        let output = child.map_err(unstarted)?.wait_with_output().await.map_err(unstarted)?;
        if !output.status.success() {
            return Err(refuse(format!("failed ({})", output.status)));
        }
        // client-go takes YAML as well as JSON.
        let as_yaml = |_| serde_saphyr::from_slice(&output.stdout);
        let credential: Value = serde_json::from_slice(&output.stdout).or_else(as_yaml).unwrap_or_default();
        let field = |name: &str| credential["status"][name].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let (token, certificate) = (field("token"), field("clientCertificateData").zip(field("clientKeyData")));
        if token.is_none() && certificate.is_none() {
            return Err(refuse("printed no ExecCredential with a token or a certificate".to_owned()));
        }
        let expires =
            field("expirationTimestamp").and_then(|text| text.parse::<Timestamp>().ok()).map(SystemTime::from);
        Ok(PluginOutput { token, certificate, expires })
    }
}
