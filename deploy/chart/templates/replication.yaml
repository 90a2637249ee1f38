{{- if and (eq .Values.provider "metal") (not .Values.observeOnly) (not (.Values.metal.replication).existingSecret) -}}
{{- /* An upgrade keeps the certificate, because directors with different ones do not trust each other. */ -}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace "holdfast-replication").data -}}
{{- if not $data -}}
{{- $made := genSelfSignedCertWithKey "holdfast-replication" nil (list "holdfast-replication") 36500 (genPrivateKey "ecdsa") -}}
{{- $data = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) -}}
{{- end -}}
apiVersion: v1
kind: Secret
{{ include "holdfast.metadata" (list "replication" .Release.Namespace) }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
