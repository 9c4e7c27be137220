{{- range $name, $event := dict "seed" "pre-install" "check" "post-install" "migrate" "pre-upgrade" "drain" "pre-delete" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: {{ $event }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: app, image: "app:{{ $.Values.tag }}"}]
{{- end }}
