{{- $password := randAlphaNum 16 | b64enc }}
{{- $session := lookup "v1" "Secret" .Release.Namespace "session" }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  password: {{ $password }}
---
apiVersion: v1
kind: Secret
metadata: {name: session}
data:
  key: {{ dig "data" "key" (randAlphaNum 16 | b64enc) $session }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
      annotations:
        checksum/password: {{ sha256sum $password | quote }}
    spec:
      containers: [{name: app, image: "app:{{ .Values.tag }}"}]
{{- if eq (int .Values.tag) 1 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: legacy}
data: {until: "2"}
{{- end }}
