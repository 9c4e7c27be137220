# Version 0.2 stored a digest on the first of these. The second has only a name.
apiVersion: v1
kind: ConfigMap
metadata:
  name: frozen
  annotations: {bootapply/recreate: "true"}
immutable: true
data: {size: large}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: plain}
