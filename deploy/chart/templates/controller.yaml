{{- $gce := eq .Values.provider "gce" -}}
{{- $controller := .Values.controller -}}
apiVersion: apps/v1
kind: Deployment
{{ include "holdfast.metadata" (list "controller" .Release.Namespace) }}
spec:
  replicas: {{ $controller.replicas }}
  strategy:
    # On the host's network, a further pod may find no node with the port free.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      {{- include "holdfast.labels" "controller" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "holdfast.labels" "controller" | nindent 8 }}
      {{- if $gce }}
      annotations:
        # gce.conf is read only at the start.
        checksum/config: {{ sha256sum .Values.gce.config }}
      {{- end }}
    spec:
      serviceAccountName: holdfast-controller
      priorityClassName: system-cluster-critical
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
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "holdfast.labels" "controller" | nindent 20 }}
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
          image: {{ $controller.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [/usr/local/bin/cloud-controller-manager]
          args:
            - --cloud-provider={{ .Values.provider }}
            - --cloud-config=/etc/holdfast/{{ $gce | ternary "gce.conf" "holdfast.yaml" }}
            - --leader-elect-resource-namespace={{ include "holdfast.leaseNamespace" . }}
            - --leader-elect-resource-name={{ include "holdfast.leaseName" . }}
            - --secure-port={{ $controller.port }}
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
            - {name: https, containerPort: {{ $controller.port }}}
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
          configMap: {name: holdfast-config}
        {{- with $controller.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "holdfast.metadata" (list "controller" .Release.Namespace) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "holdfast.labels" "controller" | nindent 6 }}
