{{- $sessions := lookup "v1" "Secret" .Release.Namespace "sessions" }}
# The key is made once, and every upgrade finds it again.
apiVersion: v1
kind: Secret
metadata:
  name: sessions
data:
  SESSION_KEY: {{ dig "data" "SESSION_KEY" (randAlphaNum 32 | b64enc) $sessions }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      containers:
        - name: shop
          image: {{ .Values.image }}:{{ .Values.tag }}
          envFrom:
            - secretRef: {name: database}
            - secretRef: {name: sessions}
