package deploy

import _ "embed" // For the role.

//go:embed gce-role.yaml
var role string

// GCERole returns gce-role.yaml, the IAM role that the controller needs.
func GCERole() string { return role }
