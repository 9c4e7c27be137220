---
apiVersion: v1
data:
  password: cjY5MUx6OGF6MnJsNWNwUg==
kind: Secret
metadata:
  name: db
---
apiVersion: v1
data:
  key: ZEpuUW42TE51MTlUcDNaVA==
kind: Secret
metadata:
  name: session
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
        checksum/password: c76de2bb673d4abeee97d0be6c0ddc0376590988ec58966b3168d134666071ef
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
