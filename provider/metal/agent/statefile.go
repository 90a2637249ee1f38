package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2/maybe"
)

const stateVersion = 1

// stateFile keeps a value for the next process.
type stateFile[T any] struct {
	path  string
	saved []byte
}

type envelope[T any] struct {
	Version int `json:"version"`
	State   T   `json:"state"`
}

func (f *stateFile[T]) load() (state T, found bool, err error) {
	f.saved, err = os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return state, false, nil
	}
	var stored envelope[T]
	if err == nil {
		err = json.Unmarshal(f.saved, &stored)
	}
	if err == nil && stored.Version != stateVersion {
		err = fmt.Errorf("it has version %d, and this release reads version %d", stored.Version, stateVersion)
	}
	if err != nil {
		return state, false, fmt.Errorf("read %s: %w", f.path, err)
	}
	return stored.State, true, nil
}

// save replaces the file whole, and only if it differs.
func (f *stateFile[T]) save(state T) error {
	text, err := json.Marshal(envelope[T]{Version: stateVersion, State: state})
	if err == nil && !bytes.Equal(text, f.saved) {
		err = os.MkdirAll(filepath.Dir(f.path), 0o750)
		if err == nil {
			err = maybe.WriteFile(f.path, text, 0o644)
		}
	}
	if err != nil {
		return fmt.Errorf("save %s: %w", f.path, err)
	}
	f.saved = text
	return nil
}
