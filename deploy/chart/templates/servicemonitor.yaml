{{- $monitor := .Values.serviceMonitor | default dict -}}
{{- if $monitor.enabled -}}
{{- $schemes := dict (include "holdfast.controller" .) "https" -}}
{{- if and (eq .Values.provider "metal") (not .Values.observeOnly) }}{{ $_ := set $schemes "agent" "http" }}{{ end -}}
{{- range $component, $scheme := $schemes }}
---
apiVersion: v1
kind: Service
{{ include "holdfast.metadata" (list $component $.Release.Namespace) }}
spec:
  clusterIP: None
  # The metrics of a pod that is not ready say why.
  publishNotReadyAddresses: true
  selector:
    {{- include "holdfast.labels" $component | nindent 4 }}
  ports:
    - name: {{ $scheme }}
      port: {{ if eq $component "agent" }}{{ $.Values.metal.agent.port }}{{ else }}{{ include "holdfast.port" $ }}{{ end }}
      targetPort: {{ $scheme }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "holdfast.metadata" (list $component $.Release.Namespace) }}
    {{- with $monitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "holdfast.labels" $component | nindent 6 }}
  endpoints:
    - port: {{ $scheme }}
      scheme: {{ $scheme }}
      {{- with $monitor.interval }}
      interval: {{ . }}
      {{- end }}
      {{- if eq $scheme "https" }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # The controller signs its own certificate.
      tlsConfig: {insecureSkipVerify: true}
      {{- end }}
      # The alerts and the dashboard expect these labels. An observer is a job apart, since it never leads.
      relabelings:
        - {targetLabel: job, replacement: holdfast{{ if eq $component "observer" }}-observer{{ end }}}
        - {targetLabel: component, replacement: {{ $component }}}
        - {targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}
{{- end }}
