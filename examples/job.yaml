# A Job that applies manifests once, and prunes those that an earlier version had.
# Build the image from the Dockerfile, and put its name in place of example.com/bootapply.
apiVersion: v1
kind: ConfigMap
metadata:
  name: setup-manifests
data:
  defaults.yaml: |
    apiVersion: v1
    kind: LimitRange
    metadata:
      name: defaults
    spec:
      limits:
        - type: Container
          defaultRequest: {cpu: 100m, memory: 64Mi}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: setup
---
# `bootapply rbac` prints these rules for any manifests.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: setup
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [setup]
    verbs: [create, get, patch]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [delete, list]
  - apiGroups: [""]
    resources: [limitranges]
    resourceNames: [defaults]
    verbs: [create, get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: setup
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: setup}
subjects:
  - {kind: ServiceAccount, name: setup}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: setup
  annotations:
    # A Job's pod cannot be changed, so a new version replaces it.
    bootapply/recreate: "true"
spec:
  backoffLimit: 3
  template:
    spec:
      serviceAccountName: setup
      restartPolicy: Never
      containers:
        - name: bootapply
          image: example.com/bootapply:0.4.0
          args: [apply, /manifests, --applyset, setup, --prune]
          volumeMounts:
            - {name: manifests, mountPath: /manifests, readOnly: true}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: manifests
          configMap: {name: setup-manifests}
