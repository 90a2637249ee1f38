apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  imagePullPolicy: Never
  ignorePreflightErrors: [NumCPU, SystemVerification, ExternalEtcdVersion]
skipPhases: [addon]
timeouts: {controlPlaneComponentHealthCheck: 8m, kubernetesAPICall: 5m}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: ${VERSION}
controlPlaneEndpoint: 192.0.2.5:6443
encryptionAlgorithm: ECDSA-P256
etcd: {external: {endpoints: ["http://192.0.2.1:2379"]}}
# No registry is in reach. These images are small ones, and the programs are the node's.
imageRepository: localhost
apiServer:
  certSANs: [192.0.2.5]
  extraArgs: [{name: shutdown-delay-duration, value: 10s}]
  extraVolumes: &programs [{name: programs, hostPath: /usr/local/bin, mountPath: /usr/local/bin, readOnly: true}]
controllerManager: {extraVolumes: *programs}
scheduler: {extraVolumes: *programs}
