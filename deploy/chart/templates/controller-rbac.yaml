{{- if not .Values.observeOnly -}}
{{- $gce := eq .Values.provider "gce" -}}
{{- $leaseNamespace := include "holdfast.leaseNamespace" . -}}
{{ include "holdfast.serviceAccount" (list "controller" .Release.Namespace .Values.controller) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "holdfast.metadata" (list "controller") }}
rules:
  - apiGroups: [""]
    resources: [services, nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- if $gce }}
  # With policy Local, endpoint groups hold the nodes that have a Service's pods.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- else }}
  # For pools with namespaceSelectors.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- end }}
  {{- if and $gce (not (include "holdfast.classOnly" .)) }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, update, patch, delete]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
  # To check who asks for /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
{{ include "holdfast.binding" (dict "root" . "component" "controller" "kind" "ClusterRole") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "holdfast.metadata" (list "controller" $leaseNamespace) }}
# RBAC cannot limit create to a name.
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "holdfast.leaseName" . }}]
    verbs: [get, update]
  {{- if $gce }}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [ingress-uid]
    verbs: [list]
  {{- else }}
  # The directors' Leases say which Services are served. Those of former nodes are deleted.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, delete]
  {{- end }}
---
{{ include "holdfast.binding" (dict "root" . "component" "controller" "kind" "Role" "in" $leaseNamespace) }}
---
{{ include "holdfast.binding" (dict "root" . "component" "controller" "kind" "Role" "in" "kube-system" "suffix" "-authentication" "role" "extension-apiserver-authentication-reader") }}
{{- end }}
