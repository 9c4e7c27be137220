//! YAML documents. The last argument is more YAML, in flow style where it goes inside braces.

pub const RBAC: &str = "rbac.authorization.k8s.io/v1";
/// The schema of a CRD that takes anything.
pub const FREE_FORM: &str = "x-kubernetes-preserve-unknown-fields: true";
/// The schema of a CRD whose objects report conditions.
pub const WITH_CONDITIONS: &str = "properties: {spec: {type: object, x-kubernetes-preserve-unknown-fields: true}, \
    status: {type: object, properties: {phase: {type: string}, observedGeneration: {type: integer}, \
    conditions: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}";

pub fn object(api_version: &str, kind: &str, name: &str, rest: &str) -> String {
    format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: {name}\n{rest}\n")
}

pub trait Document {
    /// Adds a line to the metadata.
    fn with(&self, line: &str) -> String;

    fn annotated(&self, key: &str, value: &str) -> String {
        self.with(&format!("annotations: {{{key}: '{value}'}}"))
    }

    fn depending_on(&self, references: &str) -> String {
        self.annotated("config.kubernetes.io/depends-on", references)
    }
}

impl Document for String {
    fn with(&self, line: &str) -> String {
        self.replacen("\nmetadata:\n", &format!("\nmetadata:\n  {line}\n"), 1)
    }
}

pub fn namespace(name: &str) -> String {
    object("v1", "Namespace", name, "")
}

pub fn config_map(name: &str, data: &str) -> String {
    object("v1", "ConfigMap", name, &format!("data: {{{data}}}"))
}

pub fn config_maps(count: usize) -> Vec<String> {
    (0..count).map(|index| config_map(&format!("map-{index}"), "key: value")).collect()
}

pub fn secret(name: &str, string_data: &str) -> String {
    object("v1", "Secret", name, &format!("stringData: {{{string_data}}}"))
}

pub fn service(name: &str, spec: &str) -> String {
    object("v1", "Service", name, &format!("spec: {{selector: {{app: {name}}}, ports: [{{port: 80}}], {spec}}}"))
}

pub fn claim(name: &str, spec: &str) -> String {
    let spec = format!("spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}, {spec}}}");
    object("v1", "PersistentVolumeClaim", name, &spec)
}

/// Its pods have the label `app: NAME`.
pub fn workload(kind: &str, name: &str, spec: &str, pod: &str, container: &str) -> String {
    let template = format!(
        "metadata: {{labels: {{app: {name}}}}}, spec: {{containers: [{{name: app, image: 'app:1', {container}}}], {pod}}}"
    );
    let (api_version, selector) = if kind == "Job" {
        ("batch/v1", String::new())
    } else {
        ("apps/v1", format!("selector: {{matchLabels: {{app: {name}}}}}, "))
    };
    object(api_version, kind, name, &format!("spec: {{{selector}template: {{{template}}}, {spec}}}"))
}

pub fn deployment(name: &str, spec: &str) -> String {
    workload("Deployment", name, spec, "", "")
}

pub fn job(name: &str, spec: &str) -> String {
    workload("Job", name, spec, "restartPolicy: Never", "")
}

pub fn pod(name: &str, spec: &str) -> String {
    object("v1", "Pod", name, &format!("spec: {{containers: [{{name: app, image: 'app:1'}}], {spec}}}"))
}

/// Defines [`widget`]. It has a status subresource if its schema has a status.
pub fn crd(schema: &str) -> String {
    let subresources = if schema.contains("status:") { "subresources: {status: {}}, " } else { "" };
    let version = format!(
        "{{name: v1, served: true, storage: true, {subresources}schema: {{openAPIV3Schema: {{type: object, {schema}}}}}}}"
    );
    let names = "{kind: Widget, plural: widgets, shortNames: [w$NS]}";
    let spec = format!("spec: {{group: $NS.example.com, scope: Namespaced, names: {names}, versions: [{version}]}}");
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.$NS.example.com", &spec)
}

pub fn widget(name: &str, spec: &str) -> String {
    object("$NS.example.com/v1", "Widget", name, &format!("spec: {{{spec}}}"))
}

pub fn role(name: &str, verbs: &str) -> String {
    object(RBAC, "Role", name, &format!("rules: [{{apiGroups: [''], resources: [configmaps], verbs: [{verbs}]}}]"))
}

pub fn role_binding(name: &str, role: &str) -> String {
    let rest = format!(
        "roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: {role}}}\nsubjects: [{{kind: ServiceAccount, name: {name}}}]"
    );
    object(RBAC, "RoleBinding", name, &rest)
}

/// It has no backend.
pub fn api_service() -> String {
    let spec = "spec: {group: $NS.aggregated.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1, \
        insecureSkipTLSVerify: true, service: {namespace: $NS, name: absent}}";
    object("apiregistration.k8s.io/v1", "APIService", "v1.$NS.aggregated.test", spec)
}

/// It has no rules and no CA, and calls the Service `hook`.
pub fn fail_open_webhook(name: &str) -> String {
    let hook = "{name: open.$NS.test, admissionReviewVersions: [v1], sideEffects: None, failurePolicy: Ignore, \
        clientConfig: {service: {namespace: $NS, name: hook}}}";
    object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name, &format!("webhooks: [{hook}]"))
}
