apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "chart.fullname" . }}-settings
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "chart.labels" (dict "own" dict "context" $) | nindent 4 }}
data:
  {{- range $key, $value := .Values.settings }}
  {{ $key }}: {{ include "chart.render" (dict "value" $value "context" $) | quote }}
  {{- end }}
