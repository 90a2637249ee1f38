# Holds the control plane's address. Any edit restarts it, so hand over first.
apiVersion: v1
kind: Pod
metadata:
  name: holdfast-keepalived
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
    - name: keepalived
      image: localhost/holdfast-agent:dev
      command: [/bin/sh, -ec]
      # The track files keep every instance out until the agent lets it in, since the
      # file may be an earlier install's. BFD would need a PID file outside the folder.
      args:
        - >-
          touch /run/holdfast-control-plane/keepalived.conf;
          find /run/holdfast-control-plane -name '*[0-9].track' ! -name 'quiet_*' -exec sed -i s/0/1/ {} +;
          exec keepalived -n -l -G -P --no_bfd -f /run/holdfast-control-plane/keepalived.conf
          -p /run/holdfast-control-plane/keepalived.pid -r /run/holdfast-control-plane/vrrp.pid
      resources:
        requests: {cpu: 50m, memory: 16Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
          add: [NET_ADMIN, NET_RAW, SYS_NICE]
      volumeMounts:
        - {name: run, mountPath: /run/holdfast-control-plane}
  volumes:
    - name: run
      hostPath: {path: /run/holdfast-control-plane, type: DirectoryOrCreate}
