apiVersion: v1
kind: ConfigMap
{{ include "holdfast.metadata" (list "config" .Release.Namespace) }}
data:
  {{- if eq .Values.provider "gce" }}
  {{- dict "gce.conf" .Values.gce.config | toYaml | nindent 2 }}
  {{- else }}
  holdfast.yaml: |
    {{- toYaml .Values.metal.config | nindent 4 }}
  {{- end }}
