{{- if not .Values.existingConfigMap -}}
apiVersion: v1
kind: ConfigMap
{{ include "holdfast.metadata" (list (include "holdfast.config" .) .Release.Namespace) }}
data:
  {{- if eq .Values.provider "gce" }}
  {{- dict "gce.conf" (include "holdfast.gceConfig" .) | toYaml | nindent 2 }}
  {{- else }}
  holdfast.yaml: |
    {{- toYaml .Values.metal.config | nindent 4 }}
  {{- end }}
{{- end }}
