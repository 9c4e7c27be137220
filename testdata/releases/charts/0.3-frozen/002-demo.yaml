---
apiVersion: v1
data:
  until: "2"
kind: ConfigMap
metadata:
  name: legacy
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      annotations:
        checksum/password: 90a9442b64027dd6da76dc915e7cb001bfe6a81a5b4c4a352fa620f11fb4c93d
      labels:
        app: web
    spec:
      containers:
      - image: app:1
        name: app
---
apiVersion: batch/v1
kind: Job
metadata:
  annotations:
    helm.sh/hook: post-install
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  name: check
spec:
  template:
    spec:
      containers:
      - image: app:1
        name: app
      restartPolicy: Never
---
apiVersion: batch/v1
kind: Job
metadata:
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  name: drain
spec:
  template:
    spec:
      containers:
      - image: app:1
        name: app
      restartPolicy: Never
---
apiVersion: batch/v1
kind: Job
metadata:
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  name: migrate
spec:
  template:
    spec:
      containers:
      - image: app:1
        name: app
      restartPolicy: Never
---
apiVersion: batch/v1
kind: Job
metadata:
  annotations:
    helm.sh/hook: pre-install
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  name: seed
spec:
  template:
    spec:
      containers:
      - image: app:1
        name: app
      restartPolicy: Never
