{{- $name := printf "%s-tls" (include "chart.fullname" .) }}
{{- $live := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
data:
  {{- if $live }}
  {{- toYaml $live.data | nindent 2 }}
  {{- else }}
  {{- $ca := genCA $name 365 }}
  {{- $own := genSignedCert $name nil (list $name) 365 $ca }}
  ca.crt: {{ $ca.Cert | b64enc }}
  tls.crt: {{ $own.Cert | b64enc }}
  tls.key: {{ $own.Key | b64enc }}
  {{- end }}
