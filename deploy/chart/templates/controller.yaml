{{- $gce := eq .Values.provider "gce" -}}
{{- $controller := .Values.controller -}}
{{- $component := include "holdfast.controller" . -}}
{{- $classOnly := include "holdfast.classOnly" . -}}
{{- $port := include "holdfast.port" . -}}
{{- $annotations := dict -}}
{{- if and $gce (not .Values.existingConfigMap) -}}
{{- /* gce.conf is read only at the start. */ -}}
{{- $annotations = dict "checksum/config" (include "holdfast.gceConfig" . | sha256sum) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "holdfast.metadata" (list $component .Release.Namespace) }}
spec:
  replicas: {{ if .Values.observeOnly }}{{ min 1 $controller.replicas }}{{ else }}{{ $controller.replicas }}{{ end }}
  strategy:
    # On the host's network, a further pod may find no node with the port free.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      {{- include "holdfast.labels" $component | nindent 6 }}
  template:
    {{- include "holdfast.podMetadata" (list $component $controller $annotations) | nindent 4 }}
    spec:
      serviceAccountName: holdfast-{{ $component }}
      {{- if $controller.priorityClassName }}
      priorityClassName: {{ quote $controller.priorityClassName }}
      {{- else if not .Values.observeOnly }}
      priorityClassName: system-cluster-critical
      {{- end }}
      {{- if $gce }}
      # The pod network may be waiting for this controller's routes.
      hostNetwork: true
      {{- end }}
      dnsPolicy: Default
      {{- with $controller.nodeSelector | default ($gce | ternary (dict "node-role.kubernetes.io/control-plane" "") dict) }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: CriticalAddonsOnly, operator: Exists}
        {{- if $gce }}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
        {{- end }}
        {{- with $controller.extraTolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      affinity:
        {{- with $controller.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if not (hasKey ($controller.affinity | default dict) "podAntiAffinity") }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "holdfast.labels" $component | nindent 20 }}
        {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: {{ include "holdfast.image" $controller }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [/usr/local/bin/cloud-controller-manager]
          args:
            - --cloud-provider={{ .Values.provider }}
            - --cloud-config=/etc/holdfast/{{ $gce | ternary "gce.conf" "holdfast.yaml" }}
            {{- if .Values.observeOnly }}
            - --observe-only
            {{- else }}
            - --leader-elect-resource-namespace={{ include "holdfast.leaseNamespace" . }}
            {{- /* Left to itself, the controller takes the lease that suits its file. If the chart has
            been told otherwise, the role refuses that lease, and no Service gets two controllers or none. */}}
            {{- if not (and $gce (or $classOnly .Values.existingConfigMap)) }}
            - --leader-elect-resource-name={{ include "holdfast.leaseName" . }}
            {{- end }}
            {{- end }}
            {{- if $classOnly }}
            - --controllers=service
            {{- end }}
            - --secure-port={{ $port }}
            {{- if not $gce }}
            - --director-lease-namespace={{ .Release.Namespace }}
            {{- end }}
            {{- with $controller.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with $controller.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ $port }}}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            {{- toYaml $controller.resources | nindent 12 }}
          {{- include "holdfast.confined" list | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/holdfast, readOnly: true}
            {{- with $controller.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "holdfast.configMap" . }}}
        {{- with $controller.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if not .Values.observeOnly }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "holdfast.metadata" (list $component .Release.Namespace) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "holdfast.labels" $component | nindent 6 }}
{{- end }}
