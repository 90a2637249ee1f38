# For the control plane that runs outside the guests. kubeadm only makes its credentials.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.1}
nodeRegistration: {name: lan, criSocket: "unix:///nonexistent"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: ${VERSION}
controlPlaneEndpoint: 192.0.2.1:6443
certificatesDir: ${PKI}
encryptionAlgorithm: ECDSA-P256
