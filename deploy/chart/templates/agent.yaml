{{- if and (eq .Values.provider "metal") (not .Values.observeOnly) -}}
{{- $agent := .Values.metal.agent -}}
apiVersion: apps/v1
kind: DaemonSet
{{ include "holdfast.metadata" (list "agent" .Release.Namespace) }}
spec:
  selector:
    matchLabels:
      {{- include "holdfast.labels" "agent" | nindent 6 }}
  template:
    {{- include "holdfast.podMetadata" (list "agent" $agent dict) | nindent 4 }}
    spec:
      serviceAccountName: holdfast-agent
      {{- include "holdfast.directorPod" . | nindent 6 }}
      containers:
        - name: agent
          image: {{ include "holdfast.image" $agent }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [/usr/local/bin/holdfast-agent]
          args:
            - --config=/etc/holdfast/holdfast.yaml
            - --run-dir=/run/holdfast
            - --sysctl-dir=/host/proc/sys/net
            - --node-name=$(NODE_NAME)
            - --listen=[$(NODE_IP)]:{{ $agent.port }}
            - --lease-namespace={{ .Release.Namespace }}
            - --daemon-set={{ .Release.Namespace }}/holdfast-agent
            {{- with $agent.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- with $agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ $agent.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml $agent.resources | nindent 12 }}
          {{- include "holdfast.confined" (list "NET_ADMIN") | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # A whole folder, so that an edit arrives without a restart.
            - {name: config, mountPath: /etc/holdfast, readOnly: true}
            - {name: replication, mountPath: /etc/holdfast-replication, readOnly: true}
            - {name: bgp, mountPath: /etc/holdfast-bgp, readOnly: true}
            - {name: run, mountPath: /run/holdfast}
            - {name: state, mountPath: /var/lib/holdfast}
            # A container's own /proc/sys is read-only.
            - {name: sysctl, mountPath: /host/proc/sys/net}
      volumes:
        - name: config
          configMap: {name: {{ include "holdfast.configMap" . }}}
        - name: replication
          secret:
            secretName: {{ (.Values.metal.replication).existingSecret | default "holdfast-replication" | quote }}
            defaultMode: 256
            # IPVS needs none, and the agent says if the data plane nftables lacks it.
            optional: true
        - name: bgp
          secret:
            secretName: {{ (.Values.metal.bird).passwordsSecret | default "holdfast-bgp" | quote }}
            defaultMode: 256
            optional: true
        - name: run
          hostPath: {path: /run/holdfast, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/holdfast, type: DirectoryOrCreate}
        - name: sysctl
          hostPath: {path: /proc/sys/net, type: Directory}
{{- end }}
