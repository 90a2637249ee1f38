{{- $bird := .Values.metal.bird | default dict -}}
{{- if and (eq .Values.provider "metal") (not .Values.observeOnly) (or $bird.enabled (.Values.metal.config).bgp) -}}
apiVersion: apps/v1
kind: DaemonSet
{{ include "holdfast.metadata" (list "bird" .Release.Namespace) }}
spec:
  # A restart withdraws the director's routes, so the operator chooses the moment.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels:
      {{- include "holdfast.labels" "bird" | nindent 6 }}
  template:
    {{- include "holdfast.podMetadata" (list "bird" $bird dict) | nindent 4 }}
    spec:
      automountServiceAccountToken: false
      hostNetwork: true
      {{- include "holdfast.onDirectors" . | nindent 6 }}
      containers:
        - name: bird
          image: {{ include "holdfast.image" .Values.metal.agent }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [/bin/sh, -ec]
          # BIRD does not start without a file. -R asks routers to keep the routes of one that crashed.
          args:
            - >-
              trap exit TERM;
              until test -s /run/holdfast/bird.conf; do sleep 1; done;
              exec bird -f -R -c /run/holdfast/bird.conf -s /run/holdfast/bird.ctl
          resources:
            {{- toYaml ($bird.resources | default dict) | nindent 12 }}
          {{- include "holdfast.confined" (list "NET_ADMIN" "NET_RAW") | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: run, mountPath: /run/holdfast}
      volumes:
        - name: run
          hostPath: {path: /run/holdfast, type: DirectoryOrCreate}
{{- end }}
