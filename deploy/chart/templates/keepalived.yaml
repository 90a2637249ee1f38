{{- if and (eq .Values.provider "metal") (not .Values.observeOnly) -}}
apiVersion: apps/v1
kind: DaemonSet
{{ include "holdfast.metadata" (list "keepalived" .Release.Namespace) }}
spec:
  # A restart on the master is a failover, so the operator chooses the moment.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels:
      {{- include "holdfast.labels" "keepalived" | nindent 6 }}
  template:
    {{- include "holdfast.podMetadata" (list "keepalived" .Values.metal.keepalived dict) | nindent 4 }}
    spec:
      automountServiceAccountToken: false
      {{- include "holdfast.directorPod" . | nindent 6 }}
      containers:
        - name: keepalived
          image: {{ include "holdfast.image" .Values.metal.agent }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [/bin/sh, -ec]
          # The track files keep every instance out until the agent lets it in, since the
          # file may be an earlier install's. BFD would need a PID file outside the folder.
          args:
            - >-
              touch /run/holdfast/keepalived.conf;
              find /run/holdfast -name '*[0-9].track' ! -name 'quiet_*' -exec sed -i s/0/1/ {} +;
              exec keepalived -n -l -G -P --no_bfd -f /run/holdfast/keepalived.conf
              -p /run/holdfast/keepalived.pid -r /run/holdfast/vrrp.pid
          resources:
            {{- toYaml .Values.metal.keepalived.resources | nindent 12 }}
          {{- include "holdfast.confined" (list "NET_ADMIN" "NET_RAW" "SYS_NICE") | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: run, mountPath: /run/holdfast}
      volumes:
        - name: run
          hostPath: {path: /run/holdfast, type: DirectoryOrCreate}
{{- end }}
