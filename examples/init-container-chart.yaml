# A Deployment whose init container installs a chart before the application starts. Both replicas do so at once: one
# makes the release and the other waits for it, so both get the same generated key.
# Build the image with `--target helm`, and put its name in place of example.com/bootapply.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-bootstrap
data:
  bootapply.yaml: |
    apiVersion: bootapply/v1
    kind: Bootstrap
    stages:
      - name: shop
        sources:
          - chart: chart
            values:
              - {keyLength: 32}
  Chart.yaml: |
    apiVersion: v2
    name: shop
    version: 1.0.0
  key.yaml: |
    {{- $name := printf "%s-key" .Release.Name }}
    {{- /* Without the lookup, each upgrade would make a new key. */}}
    {{- $kept := lookup "v1" "Secret" .Release.Namespace $name | dig "data" "SIGNING_KEY" "" }}
    apiVersion: v1
    kind: Secret
    metadata:
      name: {{ $name }}
    data:
      SIGNING_KEY: {{ $kept | default (randAlphaNum (int .Values.keyLength) | b64enc) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shop
---
# `bootapply rbac` prints these rules. A release is stored in Secrets, so the account can read all in its namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shop
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete, get, list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shop
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shop}
subjects:
  - {kind: ServiceAccount, name: shop}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      serviceAccountName: shop
      initContainers:
        - name: bootapply
          image: example.com/bootapply:0.4.0-helm
          args: [apply, /bootstrap, --timeout, 2m]
          volumeMounts:
            - {name: bootstrap, mountPath: /bootstrap, readOnly: true}
            # Helm's home and temporary files, since the root is read-only.
            - {name: tmp, mountPath: /tmp}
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
            - secretRef: {name: shop-key}
      volumes:
        - name: bootstrap
          configMap:
            name: shop-bootstrap
            # A ConfigMap's keys cannot hold a slash.
            items:
              - {key: bootapply.yaml, path: bootapply.yaml}
              - {key: Chart.yaml, path: chart/Chart.yaml}
              - {key: key.yaml, path: chart/templates/key.yaml}
        - name: tmp
          emptyDir: {}
