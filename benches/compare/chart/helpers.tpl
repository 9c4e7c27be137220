{{- define "chart.name" -}}
{{- default .Chart.Name .Values.nameOverride | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "chart.fullname" -}}
{{- $name := include "chart.name" . -}}
{{- if contains $name .Release.Name -}}
{{- .Release.Name | trunc 63 | trimSuffix "-" -}}
{{- else -}}
{{- printf "%s-%s" .Release.Name $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}
{{- end -}}

{{/* Takes a value, which may be a template itself, and the context. */}}
{{- define "chart.render" -}}
{{- $text := typeIs "string" .value | ternary .value (toYaml .value) -}}
{{- if contains "{{" $text }}{{ tpl $text .context }}{{ else }}{{ $text }}{{ end -}}
{{- end -}}

{{/* Takes an object's own labels, which win, and the context. */}}
{{- define "chart.labels" -}}
{{- $chart := printf "%s-%s" .context.Chart.Name .context.Chart.Version | replace "+" "_" -}}
{{- $standard := dict "helm.sh/chart" $chart "app.kubernetes.io/managed-by" .context.Release.Service -}}
{{- $_ := set $standard "app.kubernetes.io/part-of" (include "chart.fullname" .context) -}}
{{- $common := include "chart.render" (dict "value" .context.Values.commonLabels "context" .context) | fromYaml -}}
{{- mergeOverwrite $standard $common .own | toYaml -}}
{{- end -}}

{{- define "chart.image" -}}
{{- with .context.Values.global.imageRegistry }}{{ . }}/{{ end }}{{ .image -}}
{{- end -}}
