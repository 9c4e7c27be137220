use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use tempfile::TempDir;
use testbed::{Action, Api, ControlPlane, Relay, Seen, User, eventually};

use super::{BINARY, Ran, Running, run};

pub struct Case {
    pub ns: String,
    plane: Option<Arc<ControlPlane>>,
    directory: TempDir,
}

impl Case {
    /// Without a cluster or a kubeconfig.
    pub fn offline() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(100);
        Self {
            ns: format!("case{}", NEXT.fetch_add(1, Ordering::Relaxed)),
            plane: None,
            directory: tempfile::tempdir().unwrap(),
        }
    }

    /// On a cluster that other tests use too, without controllers.
    pub fn shared() -> Self {
        static PLANE: LazyLock<Arc<ControlPlane>> =
            LazyLock::new(|| ControlPlane::prepare().with_audit().started().into());
        Self::on(&PLANE).with_namespace()
    }

    /// On a cluster that other tests use too, with the real controllers and no kubelet.
    pub fn controlled() -> Self {
        static PLANE: LazyLock<Arc<ControlPlane>> = LazyLock::new(|| {
            let plane = ControlPlane::up();
            plane.start_controllers();
            plane.into()
        });
        let case = Self::on(&PLANE).with_namespace();
        eventually("the default account", || case.find("serviceaccounts/default"));
        case
    }

    /// On a cluster of its own, in the namespace `default`.
    pub fn fresh() -> Self {
        let case = Self { ns: "default".to_owned(), plane: Some(ControlPlane::up().into()), ..Self::offline() };
        case.edit_kubeconfig(|_| ());
        case
    }

    /// Its namespace does not exist yet.
    pub fn on(plane: &Arc<ControlPlane>) -> Self {
        let case = Self { plane: Some(plane.clone()), ..Self::offline() };
        case.edit_kubeconfig(|_| ());
        case
    }

    pub fn with_namespace(self) -> Self {
        self.api().create("/api/v1/namespaces", &json!({ "metadata": { "name": self.ns } }));
        self
    }

    pub fn plane(&self) -> &Arc<ControlPlane> {
        self.plane.as_ref().unwrap()
    }

    pub fn api(&self) -> &Api {
        &self.plane().api
    }

    /// Starts from the administrator's.
    pub fn edit_kubeconfig(&self, edit: impl FnOnce(&mut Value)) {
        let mut config = self.plane().kubeconfig_for(&self.api().url, User::Admin);
        config["contexts"][0]["context"]["namespace"] = self.ns.as_str().into();
        edit(&mut config);
        self.write("kubeconfig", &config.to_string());
    }

    /// Later commands go through it.
    pub fn relay(&self, decide: impl Fn(&Seen) -> Action + Send + Sync + 'static) -> Relay {
        let relay = Relay::start(self.api(), decide);
        self.edit_kubeconfig(|config| config["clusters"][0]["cluster"]["server"] = relay.url.as_str().into());
        relay
    }

    pub fn expand(&self, text: &str) -> String {
        text.replace("$NS", &self.ns)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.file(name).parent().unwrap()).unwrap();
        fs::write(self.file(name), self.expand(text)).unwrap();
    }

    /// Any program, in the case's directory, with none of the user's environment but `PATH`.
    pub fn program(&self, program: impl AsRef<OsStr>, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(self.expand(words).split_whitespace()).current_dir(self.file("")).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.file(""))
            .env("BOOTAPPLY_TIMEOUT", "4m");
        command.envs(self.plane.as_ref().map(|_| ("KUBECONFIG", self.file("kubeconfig"))));
        command
    }

    pub fn command(&self, words: &str) -> Command {
        self.program(BINARY, words)
    }

    pub fn run(&self, words: &str) -> Ran {
        run(&mut self.command(words))
    }

    pub fn spawn(&self, words: &str) -> Running {
        Running::start(&mut self.command(words))
    }

    /// `$0` is the binary.
    pub fn shell(&self, script: &str) -> Ran {
        run(self.program("bash", "-o pipefail -c").args([&self.expand(script), BINARY]))
    }

    pub fn kubectl(&self, words: &str) -> Ran {
        run(&mut self.program(testbed::binaries::find("kubectl"), words))
    }

    /// Writes the documents to `in.yaml`.
    pub fn input(&self, documents: &[String]) -> &Self {
        self.write("in.yaml", &documents.concat());
        self
    }

    pub fn apply(&self, documents: &[String], flags: &str) -> Ran {
        self.input(documents).run(&format!("apply in.yaml {flags}"))
    }

    /// From `PLURAL/NAME`, `PLURAL` or a whole path.
    pub fn path(&self, short: &str) -> String {
        let base = match short.split(['/', '?']).next().unwrap() {
            "" => "",
            "namespaces" | "nodes" | "persistentvolumes" => "/api/v1/",
            "customresourcedefinitions" => "/apis/apiextensions.k8s.io/v1/",
            "clusterroles" | "clusterrolebindings" => "/apis/rbac.authorization.k8s.io/v1/",
            "apiservices" => "/apis/apiregistration.k8s.io/v1/",
            "validatingwebhookconfigurations" => "/apis/admissionregistration.k8s.io/v1/",
            "roles" | "rolebindings" => "/apis/rbac.authorization.k8s.io/v1/namespaces/$NS/",
            "daemonsets" | "deployments" | "replicasets" | "statefulsets" => "/apis/apps/v1/namespaces/$NS/",
            "jobs" => "/apis/batch/v1/namespaces/$NS/",
            "horizontalpodautoscalers" => "/apis/autoscaling/v2/namespaces/$NS/",
            "widgets" => "/apis/$NS.example.com/v1/namespaces/$NS/",
            _ => "/api/v1/namespaces/$NS/",
        };
        self.expand(&format!("{base}{short}"))
    }

    /// Whether the server is older than Kubernetes 1.`minor`, in which case the test is to end.
    pub fn lacks(&self, feature: &str, minor: u32) -> bool {
        let version = self.get("/version")["gitVersion"].as_str().unwrap().to_owned();
        let is_older = version.split('.').nth(1).unwrap().parse::<u32>().unwrap() < minor;
        if is_older {
            super::say_skipped(&format!("Kubernetes {version} has no {feature}"));
        }
        is_older
    }

    #[track_caller]
    pub fn get(&self, short: &str) -> Value {
        self.api().get(&self.path(short))
    }

    #[track_caller]
    pub fn find(&self, short: &str) -> Option<Value> {
        self.api().find(&self.path(short))
    }

    /// It exists, and is not being deleted.
    #[track_caller]
    pub fn has(&self, short: &str) -> bool {
        self.find(short).is_some_and(|object| object["metadata"]["deletionTimestamp"].is_null())
    }

    pub fn uid(&self, short: &str) -> Value {
        self.get(short)["metadata"]["uid"].clone()
    }

    pub fn names(&self, short: &str) -> Vec<String> {
        self.api()
            .list(&self.path(short))
            .iter()
            .map(|object| object["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// As the field manager `other`.
    #[track_caller]
    pub fn create(&self, short: &str, object: Value) -> Value {
        self.api().create(&self.path(short), &object)
    }

    /// As the field manager `other`.
    #[track_caller]
    pub fn merge(&self, short: &str, patch: Value) {
        self.api().merge(&self.path(short), &patch);
    }

    #[track_caller]
    pub fn delete(&self, short: &str) {
        self.api().delete(&self.path(short));
    }

    /// Gives the user `$NS`, for `--as`, these verbs in the case's namespace.
    pub fn grant(&self, verbs: &[&str], resources: &[&str]) {
        let name = format!("grant-{}", fastrand::u32(..));
        let rules = json!([{ "apiGroups": ["*"], "resources": resources, "verbs": verbs }]);
        self.create("roles", json!({ "metadata": { "name": name }, "rules": rules }));
        let subjects = json!([{ "kind": "User", "name": self.ns }, { "kind": "User", "name": "tenant" }]);
        self.create(
            "rolebindings",
            json!({ "metadata": { "name": name }, "roleRef": { "kind": "Role", "name": name }, "subjects": subjects }),
        );
        let attributes = json!({ "namespace": self.ns, "verb": verbs[0], "resource": resources[0] });
        let review = json!({ "spec": { "user": self.ns, "resourceAttributes": attributes } });
        let is_allowed = || {
            self.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review.clone())["status"]["allowed"]
                == true
        };
        eventually("the grant", || is_allowed().then_some(()));
    }
}
