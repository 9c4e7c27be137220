{{- $own := .Values.@COMPONENT@ }}
{{- range $kind, $extra := $own.extras }}
{{- if and $own.enabled $extra.enabled @IS_SERVED@ }}
---
apiVersion: {{ $extra.apiVersion }}
kind: {{ $kind }}
metadata:
  name: {{ include "chart.fullname" $ }}-@COMPONENT@
  namespace: {{ $extra.namespace | default $.Release.Namespace }}
  labels:
    {{- include "chart.labels" (dict "own" $extra.labels "context" $) | nindent 4 }}
  {{- with $extra.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- include "chart.render" (dict "value" $extra.spec "context" $) | nindent 2 }}
{{- end }}
{{- end }}
