# Rendered from deploy/chart by make generate. docs/guides/install.md says what to set in your copy.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: holdfast-bird
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: bird
spec:
  # A restart withdraws the director's routes, so the operator chooses the moment.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
      app.kubernetes.io/component: bird
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdfast
        app.kubernetes.io/component: bird
    spec:
      automountServiceAccountToken: false
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: system-node-critical
      nodeSelector:
        holdfast-lb.io/director: "true"
      tolerations:
        - operator: Exists
      securityContext:
        # Kubernetes gives added capabilities to no other user.
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bird
          image: "localhost/holdfast-agent:dev"
          imagePullPolicy: IfNotPresent
          command: [/bin/sh, -ec]
          # BIRD does not start without a file. -R asks routers to keep the routes of one that crashed.
          args:
            - >-
              trap exit TERM;
              until test -s /run/holdfast/bird.conf; do sleep 1; done;
              exec bird -f -R -c /run/holdfast/bird.conf -s /run/holdfast/bird.ctl
          resources:
            requests:
              cpu: 20m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, NET_RAW]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: run, mountPath: /run/holdfast}
      volumes:
        - name: run
          hostPath: {path: /run/holdfast, type: DirectoryOrCreate}
