package metallb

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These types have only the fields that the conversion looks at. Every other field is reported as not carried over.

type selectors = []metav1.LabelSelector

type poolSpec struct {
	Addresses         []string `json:"addresses"`
	AutoAssign        *bool    `json:"autoAssign"`
	AvoidBuggyIPs     bool     `json:"avoidBuggyIPs"`
	ServiceAllocation struct {
		Priority           uint32    `json:"priority"`
		Namespaces         []string  `json:"namespaces"`
		NamespaceSelectors selectors `json:"namespaceSelectors"`
		ServiceSelectors   selectors `json:"serviceSelectors"`
	} `json:"serviceAllocation"`
}

type advertisementSpec struct {
	Pools         []string  `json:"ipAddressPools"`
	PoolSelectors selectors `json:"ipAddressPoolSelectors"`
	NodeSelectors selectors `json:"nodeSelectors"`
}

type l2Spec struct {
	advertisementSpec
	Interfaces []string `json:"interfaces"`
}

type bgpSpec struct {
	advertisementSpec
	Peers               []string `json:"peers"`
	AggregationLength   *int     `json:"aggregationLength"`
	AggregationLengthV6 *int     `json:"aggregationLengthV6"`
	LocalPref           uint32   `json:"localPref"`
	Communities         []string `json:"communities"`
}

type peerSpec struct {
	MyASN                  uint32             `json:"myASN"`
	LocalASN               uint32             `json:"localASN"`
	PeerASN                uint32             `json:"peerASN"`
	PeerAddress            string             `json:"peerAddress"`
	PeerPort               uint16             `json:"peerPort"`
	SourceAddress          string             `json:"sourceAddress"`
	HoldTime               metav1.Duration    `json:"holdTime"`
	KeepaliveTime          metav1.Duration    `json:"keepaliveTime"`
	Password               string             `json:"password"`
	PasswordSecret         v1.SecretReference `json:"passwordSecret"`
	BFDProfile             string             `json:"bfdProfile"`
	EnableGracefulRestart  bool               `json:"enableGracefulRestart"`
	EBGPMultiHop           bool               `json:"ebgpMultiHop"`
	NodeSelectors          selectors          `json:"nodeSelectors"`
	DualStackAddressFamily bool               `json:"dualStackAddressFamily"`
	// DisableMP is how every session here behaves. A pool that this leaves without a peer is reported.
	DisableMP bool `json:"disableMP"`
}

type bfdSpec struct {
	ReceiveInterval  uint32 `json:"receiveInterval"`
	TransmitInterval uint32 `json:"transmitInterval"`
	DetectMultiplier uint32 `json:"detectMultiplier"`
}

type communitySpec struct {
	Communities []struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	} `json:"communities"`
}
