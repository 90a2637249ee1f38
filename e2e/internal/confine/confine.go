// Package confine defines the argument of the confine command.
package confine

import "encoding/json"

// Spec is a command, and all that it may see and do.
type Spec struct {
	// Root becomes the read-only root. Scratch is any empty folder.
	Root, Scratch string
	// Mounts are made in their order.
	Mounts       []Mount
	Capabilities []int
	User         int
	Env, Command []string
}

// Mount is a file or folder of the host.
type Mount struct {
	Source, Target string
	ReadOnly       bool
}

// Argument returns the spec as the command takes it.
func (s Spec) Argument() string {
	text, _ := json.Marshal(s) // Its fields are plain.
	return string(text)
}
