//! A generated workload: five CRDs, and tenants of ten objects each.

use std::fs;
use std::path::Path;

const LETTERS: [char; 5] = ['A', 'B', 'C', 'D', 'E'];

/// Writes `tenants * 10 + 5` objects, a file for each tenant.
pub fn write(directory: &Path, tenants: usize) {
    fs::create_dir_all(directory.join("setup")).unwrap();
    fs::write(directory.join("setup/crds.yaml"), LETTERS.map(definition).concat()).unwrap();
    for index in 0..tenants {
        fs::write(directory.join(format!("t{index:05}.yaml")), tenant(index)).unwrap();
    }
}

fn definition(letter: char) -> String {
    let plural = format!("widget{}s", letter.to_ascii_lowercase());
    format!(
        "---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: {plural}.example.com}}
spec:
  group: example.com
  scope: Namespaced
  names: {{kind: Widget{letter}, plural: {plural}}}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema: {{type: object, properties: {{spec: {{type: object, properties: {{size: {{type: integer}}}}}}}}}}
"
    )
}

fn tenant(index: usize) -> String {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    const DEPLOYMENT: &str = "spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      serviceAccountName: web
      containers:
      - name: web
        image: example.com/web:1
        ports: [{containerPort: 8080}]
        resources: {requests: {cpu: 100m, memory: 64Mi}}";
    let namespace = format!("t{index:05}");
    let settings: String = (0..10).map(|key| format!("\n  key{key}: {}", "v".repeat(40))).collect();
    let binding = format!(
        "roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: web}}\n\
         subjects: [{{kind: ServiceAccount, name: web, namespace: {namespace}}}]"
    );
    let members = [
        ("v1", "ServiceAccount", ""),
        ("v1", "ConfigMap", &format!("data:{settings}")),
        ("v1", "Secret", "data: {token: c2VjcmV0}"),
        (RBAC, "Role", "rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]"),
        (RBAC, "RoleBinding", &binding),
        ("v1", "Service", "spec: {clusterIP: None, selector: {app: web}, ports: [{port: 80}]}"),
        ("apps/v1", "Deployment", DEPLOYMENT),
        ("networking.k8s.io/v1", "NetworkPolicy", "spec: {podSelector: {}, policyTypes: [Ingress]}"),
        ("example.com/v1", &format!("Widget{}", LETTERS[index % LETTERS.len()]), &format!("spec: {{size: {index}}}")),
    ]
    .map(|(api_version, kind, rest)| {
        format!(
            "---\napiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: web\n  namespace: {namespace}\n{rest}\n"
        )
    });
    format!("apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {namespace}\n{}", members.concat())
}
