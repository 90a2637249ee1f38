# Steers keepalived and the data plane for the control plane's address. A restart moves nothing.
apiVersion: v1
kind: Pod
metadata:
  name: holdfast-agent
  namespace: kube-system
spec:
  hostNetwork: true
  # The agent finds and signals keepalived by its PID.
  hostPID: true
  priorityClassName: system-node-critical
  securityContext:
    runAsUser: 0
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: agent
      image: localhost/holdfast-agent:dev
      command: [/usr/local/bin/holdfast-agent]
      args:
        - --config=/etc/holdfast/holdfast.yaml
        - --run-dir=/run/holdfast-control-plane
        - --sysctl-dir=/host/proc/sys/net
        - --listen=127.0.0.1:10271
      # It starts together with the API server, which can leave it little processor time.
      startupProbe:
        httpGet: {host: 127.0.0.1, path: /healthz, port: 10271}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 60
      livenessProbe:
        httpGet: {host: 127.0.0.1, path: /healthz, port: 10271}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {host: 127.0.0.1, path: /readyz, port: 10271}
        timeoutSeconds: 5
      resources:
        requests: {cpu: 50m, memory: 64Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
          add: [NET_ADMIN]
      volumeMounts:
        - {name: config, mountPath: /etc/holdfast, readOnly: true}
        # The whole folder, because kubeadm may not have written the CA and kubeconfig yet.
        - {name: kubernetes, mountPath: /etc/kubernetes, readOnly: true}
        - {name: run, mountPath: /run/holdfast-control-plane}
        - {name: state, mountPath: /var/lib/holdfast}
        # A container's own /proc/sys is read-only.
        - {name: sysctl, mountPath: /host/proc/sys/net}
  volumes:
    - name: config
      hostPath: {path: /etc/holdfast, type: Directory}
    - name: kubernetes
      hostPath: {path: /etc/kubernetes, type: Directory}
    - name: run
      hostPath: {path: /run/holdfast-control-plane, type: DirectoryOrCreate}
    - name: state
      hostPath: {path: /var/lib/holdfast, type: DirectoryOrCreate}
    - name: sysctl
      hostPath: {path: /proc/sys/net, type: Directory}
