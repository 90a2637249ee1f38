# Rendered from deploy/chart by make generate. docs/guides/install.md says what to set in your copy.
apiVersion: v1
kind: Namespace
metadata:
  name: holdfast-system
  labels:
    # Pods here use the host's network.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: holdfast-controller
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
      app.kubernetes.io/component: controller
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: holdfast-agent
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: agent
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: holdfast-controller
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: holdfast-config
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: config
data:
  holdfast.yaml: |
    pools:
    - addresses:
      - 192.0.2.10-192.0.2.20
      name: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-agent
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: agent
rules:
  - apiGroups: [""]
    resources: [services, nodes]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-controller
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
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
  # For pools with namespaceSelectors.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # To check who asks for /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast-agent
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holdfast-agent
subjects:
  - kind: ServiceAccount
    name: holdfast-agent
    namespace: "holdfast-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast-controller
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holdfast-controller
subjects:
  - kind: ServiceAccount
    name: holdfast-controller
    namespace: "holdfast-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: holdfast-agent
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: agent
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
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: holdfast-controller
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
# RBAC cannot limit create to a name.
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [holdfast-metal]
    verbs: [get, update]
  # The directors' Leases say which Services are served. Those of former nodes are deleted.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: holdfast-agent
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: holdfast-agent
subjects:
  - kind: ServiceAccount
    name: holdfast-agent
    namespace: "holdfast-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: holdfast-controller
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: holdfast-controller
subjects:
  - kind: ServiceAccount
    name: holdfast-controller
    namespace: "holdfast-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: holdfast-controller-authentication
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
  - kind: ServiceAccount
    name: holdfast-controller
    namespace: "holdfast-system"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: holdfast-agent
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdfast
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: holdfast-agent
      hostNetwork: true
      # The agent finds and signals keepalived by its PID.
      hostPID: true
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
        - name: agent
          image: "localhost/holdfast-agent:dev"
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/holdfast-agent]
          args:
            - --config=/etc/holdfast/holdfast.yaml
            - --run-dir=/run/holdfast
            - --sysctl-dir=/host/proc/sys/net
            - --node-name=$(NODE_NAME)
            - --listen=[$(NODE_IP)]:10270
            - --lease-namespace=holdfast-system
            - --daemon-set=holdfast-system/holdfast-agent
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: http, containerPort: 10270}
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
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN]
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
          configMap: {name: holdfast-config}
        - name: replication
          secret:
            secretName: "holdfast-replication"
            defaultMode: 256
            # IPVS needs none, and the agent says if the data plane nftables lacks it.
            optional: true
        - name: bgp
          secret:
            secretName: "holdfast-bgp"
            defaultMode: 256
            optional: true
        - name: run
          hostPath: {path: /run/holdfast, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/holdfast, type: DirectoryOrCreate}
        - name: sysctl
          hostPath: {path: /proc/sys/net, type: Directory}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: holdfast-keepalived
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: keepalived
spec:
  # A restart on the master is a failover, so the operator chooses the moment.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
      app.kubernetes.io/component: keepalived
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdfast
        app.kubernetes.io/component: keepalived
    spec:
      automountServiceAccountToken: false
      hostNetwork: true
      # The agent finds and signals keepalived by its PID.
      hostPID: true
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
        - name: keepalived
          image: "localhost/holdfast-agent:dev"
          imagePullPolicy: IfNotPresent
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
            requests:
              cpu: 50m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, NET_RAW, SYS_NICE]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: run, mountPath: /run/holdfast}
      volumes:
        - name: run
          hostPath: {path: /run/holdfast, type: DirectoryOrCreate}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: holdfast-controller
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
spec:
  replicas: 2
  strategy:
    # On the host's network, a further pod may find no node with the port free.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdfast
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: holdfast-controller
      priorityClassName: system-cluster-critical
      dnsPolicy: Default
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: CriticalAddonsOnly, operator: Exists}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: holdfast
                    app.kubernetes.io/component: controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: "localhost/holdfast-controller:dev"
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/cloud-controller-manager]
          args:
            - --cloud-provider=metal
            - --cloud-config=/etc/holdfast/holdfast.yaml
            - --leader-elect-resource-namespace=holdfast-system
            - --leader-elect-resource-name=holdfast-metal
            - --secure-port=10258
            - --director-lease-namespace=holdfast-system
          ports:
            - {name: https, containerPort: 10258}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/holdfast, readOnly: true}
      volumes:
        - name: config
          configMap: {name: holdfast-config}
