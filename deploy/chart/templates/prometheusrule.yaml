{{- $rule := .Values.prometheusRule | default dict -}}
{{- /* The alerts are about a controller that leads, which an observer never does. */ -}}
{{- if and $rule.enabled (not .Values.observeOnly) -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "holdfast.metadata" (list "alerts" .Release.Namespace) }}
    {{- with $rule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
