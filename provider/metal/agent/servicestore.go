package agent

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// serviceStore keeps the Services for the next process, which applies them before it has heard from the
// API server. So a change must be saved before it is applied, or a restart would undo it.
//
// Writing services.json takes longer the more Services there are. Edits are therefore
// appended to a log, until that is as large as the file.
type serviceStore struct {
	file    stateFile[serviceState]
	logPath string
	// digest is that of the file as this process wrote it. It is nil while the log cannot be appended to.
	digest  []byte
	logSize int
}

// logEntry is one line of the log.
type logEntry struct {
	// Digest is the SHA-256 of the file that the entry applies to. An earlier release replaces the file alone.
	Digest   []byte    `json:"digest"`
	Services []service `json:"services"`
}

func newServiceStore(runDir string) *serviceStore {
	return &serviceStore{
		file:    stateFile[serviceState]{path: filepath.Join(runDir, "services.json")},
		logPath: filepath.Join(runDir, "services.log"),
	}
}

// load returns a state that is not Known if there is none, or with an error.
func (s *serviceStore) load() (serviceState, error) {
	state, found, err := s.file.load()
	if !found {
		return serviceState{}, err
	}
	log, err := os.ReadFile(s.logPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return serviceState{}, fmt.Errorf("read the saved edits of Services: %w", err)
	}
	digest, edited := sha256.Sum256(s.file.saved), map[string]service{}
	for line := range bytes.Lines(log) {
		var entry logEntry
		// A line that was cut short was never applied.
		if json.Unmarshal(line, &entry) == nil && bytes.Equal(entry.Digest, digest[:]) {
			for _, newer := range entry.Services {
				edited[newer.Name] = newer
			}
		}
	}
	for i, older := range state.Services {
		if newer, found := edited[older.Name]; found {
			state.Services[i] = newer
		}
	}
	state.Known = true
	state.fromFile()
	return state, nil
}

// save stores a state, which differs from the last one by a change.
func (s *serviceStore) save(state serviceState, change serviceChange) error {
	if change.addedOrRemoved || s.digest == nil || s.logSize > len(s.file.saved) {
		return s.saveAll(state)
	}
	if err := s.appendToLog(change.edited); err != nil {
		return s.saveAll(state)
	}
	return nil
}

func (s *serviceStore) appendToLog(edited []service) error {
	line, err := json.Marshal(logEntry{Digest: s.digest, Services: edited})
	if err != nil {
		return err
	}
	log, err := os.OpenFile(s.logPath, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	written, err := log.Write(append(line, '\n'))
	s.logSize += written
	return errors.Join(err, log.Close())
}

// saveAll writes services.json, which is all that an earlier release reads, and removes the log.
func (s *serviceStore) saveAll(state serviceState) error {
	s.digest, s.logSize = nil, 0
	if err := s.file.save(state.forFile()); err != nil {
		return err
	}
	if err := os.Remove(s.logPath); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("remove the saved edits of Services: %w", err)
	}
	digest := sha256.Sum256(s.file.saved)
	s.digest = digest[:]
	return nil
}
