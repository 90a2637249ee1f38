{{/* Names are fixed, because two releases would fight over the same Services. */}}

{{/* The labels of a component. They hold no version, so they serve as its selector. */}}
{{- define "holdfast.labels" -}}
app.kubernetes.io/name: holdfast
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* The metadata of a component's object. Takes the component and, unless the object has none, a namespace. */}}
{{- define "holdfast.metadata" -}}
metadata:
  name: holdfast-{{ first . }}
  {{- range rest . }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "holdfast.labels" (first .) | nindent 4 }}
{{- end }}

{{/* Binds a role to a component's account. */}}
{{- define "holdfast.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: holdfast-{{ .component }}{{ .suffix }}
  {{- with .in }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "holdfast.labels" .component | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .role | default (print "holdfast-" .component) }}
subjects:
  - kind: ServiceAccount
    name: holdfast-{{ .component }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{/*
On GCE the lease is upstream's, so that the two never lead at once. On bare
metal it is Holdfast's own, so that another cloud controller can run beside it.
*/}}
{{- define "holdfast.leaseName" -}}
{{ eq .Values.provider "gce" | ternary "cloud-controller-manager" "holdfast-metal" }}
{{- end }}

{{- define "holdfast.leaseNamespace" -}}
{{ eq .Values.provider "gce" | ternary "kube-system" .Release.Namespace }}
{{- end }}

{{/* What the pods of the agent and of keepalived have in common. */}}
{{- define "holdfast.directorPod" -}}
hostNetwork: true
# The agent finds and signals keepalived by its PID.
hostPID: true
dnsPolicy: Default
priorityClassName: system-node-critical
nodeSelector:
  {{- .Values.metal.directors.nodeSelector | default (dict "holdfast-lb.io/director" "true") | toYaml | nindent 2 }}
tolerations:
  {{- toYaml .Values.metal.directors.tolerations | nindent 2 }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  # Kubernetes gives added capabilities to no other user.
  runAsUser: 0
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* A container's security context. Takes the capabilities to keep. */}}
{{- define "holdfast.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    {{- with . }}
    add: [{{ join ", " . }}]
    {{- end }}
{{- end }}
