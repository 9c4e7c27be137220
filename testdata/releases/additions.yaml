# These objects were made by another tool. The first release took them into the set all the same.
apiVersion: v1
kind: Node
metadata:
  name: worker
  labels: {ingress: "true"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: theirs}
data: {added: by us}
