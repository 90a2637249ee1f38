package agent

import (
	"path/filepath"

	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
)

// lastGoodFile keeps the text of the configuration that was last in force, for a
// start with a bad one. Two agents can share the state folder, but not the run folder.
func lastGoodFile(opts Options) stateFile[string] {
	return stateFile[string]{path: filepath.Join(opts.StateDir, "last-good-"+filepath.Base(opts.RunDir)+".json")}
}

// loadConfig returns nil if the file is absent or bad.
func loadConfig(file *stateFile[string]) (*config.Config, error) {
	text, found, err := file.load()
	if !found {
		return nil, err
	}
	return config.Parse(file.path, text)
}
