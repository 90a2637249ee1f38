{{- if .Values.observeOnly -}}
{{ include "holdfast.serviceAccount" (list "observer" .Release.Namespace .Values.controller) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "holdfast.metadata" (list "observer") }}
rules:
  - apiGroups: [""]
    resources: [services, nodes]
    verbs: [get, list, watch]
  {{- if eq .Values.provider "gce" }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- else }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- end }}
  # To check who asks for /metrics. A review is a question, and stores nothing.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
{{ include "holdfast.binding" (dict "root" . "component" "observer" "kind" "ClusterRole") }}
{{- if eq .Values.provider "gce" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "holdfast.metadata" (list "observer" "kube-system") }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [ingress-uid]
    verbs: [list]
---
{{ include "holdfast.binding" (dict "root" . "component" "observer" "kind" "Role" "in" "kube-system") }}
{{- end }}
---
{{ include "holdfast.binding" (dict "root" . "component" "observer" "kind" "Role" "in" "kube-system" "suffix" "-authentication" "role" "extension-apiserver-authentication-reader") }}
{{- end }}
