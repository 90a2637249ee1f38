package loadbalancer

// Part is one part of a balancer, with those that it sends traffic to.
type Part struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Detail string `json:"detail,omitempty"`
	// Fault says that the part is missing, or gets no traffic although it should.
	Fault bool   `json:"fault,omitempty"`
	Parts []Part `json:"parts,omitempty"`
}

// Description is a balancer as it serves now.
type Description struct {
	// IPs holds a tree for each of its addresses.
	IPs []Part `json:"ips"`
	// Backends counts nodes or pods. Healthy is nil if their health was not read.
	Backends int  `json:"backends"`
	Healthy  *int `json:"healthy"`
}
