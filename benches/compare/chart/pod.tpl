  {{- if semverCompare "<1.22-0" .Capabilities.KubeVersion.Version }}
  {{- fail "the chart needs Kubernetes 1.22" }}
  {{- end }}
  {{- $own := .Values.@COMPONENT@ }}
  template:
    metadata:
      labels:
        {{- include "chart.labels" (dict "own" $own.podLabels "context" $) | nindent 8 }}
      annotations:
        checksum/config: {{ include (print $.Template.BasePath "/config.yaml") $ | sha256sum }}
        {{- range $key, $value := $own.podAnnotations }}
        {{ $key }}: {{ $value | quote }}
        {{- end }}
    spec:
@POD_OPTIONS@
      containers:
        {{- range $container := $own.containers }}
        - name: {{ $container.name }}
          image: {{ include "chart.image" (dict "image" $container.image "context" $) | quote }}
@CONTAINER_OPTIONS@
        {{- end }}
