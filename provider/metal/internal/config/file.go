package config

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/provider/internal/textfile"
)

const (
	maxFileSize = 256 << 10
	// The file is polled, because a ConfigMap's is replaced through links that
	// a watch on it would miss.
	pollInterval = time.Second
)

// File is a configuration file that may change. A bad version never replaces a good one.
type File struct {
	path string
	// loaded is the latest version, good or bad. Only Open and Watch use it.
	loaded reading

	mu      sync.Mutex
	current *Config
	text    string
	fault   error
}

// Open reads and checks a file.
func Open(path string) (*File, error) {
	f := Follow(path)
	if f.fault != nil {
		return nil, f.fault
	}
	return f, nil
}

// Follow is like Open, but accepts a file that is missing or invalid for now.
func Follow(path string) *File {
	f := &File{path: path}
	f.load(f.read())
	return f
}

// Current returns the latest good version, or nil if there has been none. It is never changed in place.
func (f *File) Current() *Config {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}

// CurrentText is Current, with the text that it was read from.
func (f *File) CurrentText() (*Config, string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current, f.text
}

// Fault says why the file on disk is not the one in force, or is nil.
func (f *File) Fault() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.fault
}

// reading is the result of reading the file once.
type reading struct{ text, failure string }

func (f *File) read() reading {
	text, err := textfile.Read(f.path, maxFileSize)
	if err != nil {
		return reading{failure: err.Error()}
	}
	return reading{text: text}
}

func (f *File) load(r reading) {
	parsed, err := Parse(f.path, r.text)
	if r.failure != "" {
		err = fmt.Errorf("%s: %s", f.path, r.failure)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.loaded, f.fault = r, err
	if err == nil {
		f.current, f.text = parsed, r.text
	}
}

// Watch calls changed after each good new version, until ctx ends.
func (f *File) Watch(ctx context.Context, changed func()) {
	logger, previous := klog.FromContext(ctx), f.loaded
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollInterval):
		}
		// A half-written file can be valid, so load a version only after two polls have read the same text.
		now := f.read()
		if now == previous && now != f.loaded {
			f.load(now)
			if f.Fault() != nil {
				logger.Error(f.Fault(), "The configuration is refused, and the old one stays in force")
			} else {
				logger.Info("Loaded a new configuration", "file", f.path)
				changed()
			}
		}
		previous = now
	}
}
