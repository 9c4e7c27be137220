  labels:
    {{- include "chart.labels" (dict "own" (fromJson @LABELS@) "context" $) | nindent 4 }}
  {{- with mergeOverwrite (fromJson @ANNOTATIONS@) .Values.commonAnnotations }}
  annotations:
    {{- range $key, $value := . }}
    {{ $key }}: {{ $value | quote }}
    {{- end }}
  {{- end }}
