# A Deployment whose init container applies what the application needs before it starts.
# Build the image from the Dockerfile, and put its name in place of example.com/bootapply.
apiVersion: v1
kind: ConfigMap
metadata:
  name: web-manifests
data:
  settings.yaml: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: web-settings
    data:
      greeting: hello
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: web
---
# `bootapply rbac` prints these rules for any manifests.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: web
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [web-settings]
    verbs: [create, get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: web
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: web}
subjects:
  - {kind: ServiceAccount, name: web}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      serviceAccountName: web
      initContainers:
        - name: bootapply
          image: example.com/bootapply:0.4.0
          args: [apply, /manifests, --timeout, 2m]
          volumeMounts:
            - {name: manifests, mountPath: /manifests, readOnly: true}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      containers:
        - name: web
          image: example.com/web:1
          envFrom:
            - configMapRef: {name: web-settings, optional: true}
      volumes:
        - name: manifests
          configMap: {name: web-manifests}
