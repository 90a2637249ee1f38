package config

// CommandLine is what the controller would make of its flags.
type CommandLine struct {
	// Refusals each keep the controller from starting. Warnings name the flags that have no effect.
	Refusals []error
	Warnings []string

	// These say which controllers would run.
	Services, Nodes, NodeLifecycle, Routes, PodCIDRs bool

	// CloudConfig and Kubeconfig are paths in the controller's container.
	CloudConfig, Kubeconfig   string
	ServiceAccountCredentials bool
	ObserveOnly               bool
	// LeaderElection holds the Lease LeaseName, or the default one if that is empty.
	LeaderElection            bool
	LeaseNamespace, LeaseName string

	DenyFirewalls, RemoveDenyFirewalls, HandOverExternal bool
}
