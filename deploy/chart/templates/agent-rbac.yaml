{{- if and (eq .Values.provider "metal") (not .Values.observeOnly) -}}
{{ include "holdfast.serviceAccount" (list "agent" .Release.Namespace .Values.metal.agent) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "holdfast.metadata" (list "agent") }}
rules:
  - apiGroups: [""]
    resources: [services, nodes]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
{{ include "holdfast.binding" (dict "root" . "component" "agent" "kind" "ClusterRole") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "holdfast.metadata" (list "agent" .Release.Namespace) }}
rules:
  # Each agent publishes its status in a Lease, and reads the others'.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch, delete, list, watch]
  # To tell an uninstall from a restart.
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [holdfast-agent]
    verbs: [list, watch]
---
{{ include "holdfast.binding" (dict "root" . "component" "agent" "kind" "Role" "in" .Release.Namespace) }}
{{- end }}
