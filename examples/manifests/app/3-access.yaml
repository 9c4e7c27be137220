apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: greeter
  namespace: demo
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: greeter}
subjects:
  - {kind: ServiceAccount, name: greeter, namespace: demo}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: greeter
  namespace: demo
rules:
  - apiGroups: [demo.example.com]
    resources: [greetings]
    verbs: [get, list, watch]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: greeter
  namespace: demo
