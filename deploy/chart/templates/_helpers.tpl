{{/*
Names are fixed, because two releases would fight over the same Services. Only an observer has others.
A value that an earlier release lacks may be absent, as after helm upgrade --reuse-values.
*/}}

{{/* The controller's component. */}}
{{- define "holdfast.controller" -}}
{{ .Values.observeOnly | empty | ternary "controller" "observer" }}
{{- end }}

{{/* The component of the chart's own ConfigMap. */}}
{{- define "holdfast.config" -}}
{{ .Values.observeOnly | empty | ternary "config" "observer-config" }}
{{- end }}

{{/* The name of the ConfigMap that the pods mount. */}}
{{- define "holdfast.configMap" -}}
{{ with .Values.existingConfigMap }}{{ quote . }}{{ else }}holdfast-{{ include "holdfast.config" . }}{{ end }}
{{- end }}

{{/* The text of gce.conf. Of two lines with one key, the last counts. */}}
{{- define "holdfast.gceConfig" -}}
{{ (.Values.gce).config }}
{{- if (.Values.gce).classOnly }}
[global]
serve-without-class = false
{{ end }}
{{- end }}

{{/* Is not empty if, on GCE, Services without a class are another controller's. */}}
{{- define "holdfast.classOnly" -}}
{{- if eq .Values.provider "gce" -}}
{{- $lines := regexFindAll `(?im)^[ \t]*serve-without-class\b.*$` (include "holdfast.gceConfig" .) -1 -}}
{{ if regexMatch `(?i)^[^=;#]*=\s*"?(false|no|off|0)\b` (last $lines | default "") }}true{{ end }}
{{- end }}
{{- end }}

{{/* The controller's port. On GCE it is the node's, where another cloud controller has 10258. */}}
{{- define "holdfast.port" -}}
{{- if .Values.observeOnly -}}
{{ .Values.controller.observerPort | default 10278 }}
{{- else if and (include "holdfast.classOnly" .) (eq (int .Values.controller.port) 10258) -}}
10268
{{- else -}}
{{ .Values.controller.port }}
{{- end }}
{{- end }}

{{/* An image, with the tag and the digest that its values give in place of its own. */}}
{{- define "holdfast.image" -}}
{{- $image := .image -}}
{{- with .imageTag }}{{ $image = print (regexReplaceAll `(:[^:/@]+)?(@.*)?$` $image "") ":" . }}{{ end -}}
{{- with .imageDigest }}{{ $image = print (regexReplaceAll `@.*$` $image "") "@" . }}{{ end -}}
{{ quote $image }}
{{- end }}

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

{{/* A component's account. Takes the component, the namespace and the component's values. */}}
{{- define "holdfast.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "holdfast.metadata" (initial .) }}
  {{- with (last .).serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* The metadata of a component's pods. Takes the component, its values and the chart's own annotations. */}}
{{- define "holdfast.podMetadata" -}}
{{- $values := index . 1 -}}
metadata:
  labels:
    {{- include "holdfast.labels" (first .) | nindent 4 }}
    {{- with $values.podLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with merge (last .) ($values.podAnnotations | default dict) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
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
metal, and for classed Services alone, it is Holdfast's own, so that another
cloud controller can run beside it.
*/}}
{{- define "holdfast.leaseName" -}}
{{- if include "holdfast.classOnly" . -}}
holdfast
{{- else -}}
{{ eq .Values.provider "gce" | ternary "cloud-controller-manager" "holdfast-metal" }}
{{- end }}
{{- end }}

{{- define "holdfast.leaseNamespace" -}}
{{ eq .Values.provider "gce" | ternary "kube-system" .Release.Namespace }}
{{- end }}

{{/* What the pods of the agent and of keepalived have in common. */}}
{{- define "holdfast.directorPod" -}}
hostNetwork: true
# The agent finds and signals keepalived by its PID.
hostPID: true
{{ include "holdfast.onDirectors" . }}
{{- end }}

{{/* Where and as whom the pods of a director run. */}}
{{- define "holdfast.onDirectors" -}}
dnsPolicy: Default
priorityClassName: {{ with .Values.metal.directors.priorityClassName }}{{ quote . }}{{ else }}system-node-critical{{ end }}
nodeSelector:
  {{- .Values.metal.directors.nodeSelector | default (dict "holdfast-lb.io/director" "true") | toYaml | nindent 2 }}
tolerations:
  {{- toYaml .Values.metal.directors.tolerations | nindent 2 }}
{{- with .Values.metal.directors.affinity }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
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
