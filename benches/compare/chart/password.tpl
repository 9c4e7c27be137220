---
{{- $name := printf "%s-password" (include "chart.fullname" .) }}
{{- $live := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
data:
  password: {{ dig "data" "password" (randAlphaNum 24 | b64enc) $live }}
