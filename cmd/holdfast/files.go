package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/provider/manifest"
)

// An edit is one Service of a manifest.
type edit struct {
	*v1.Service
	// source is the Service as it was written, in JSON.
	source json.RawMessage
}

// readManifests reads the files, directories and standard input that --filename names.
func (c *cli) readManifests(arguments []string, recursive bool) ([]edit, error) {
	var edits []edit
	var names []string
	others := 0
	for _, argument := range arguments {
		files, err := filesIn(argument, recursive)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			read, err := c.readManifest(file)
			if err != nil {
				return nil, err
			}
			for i, service := range read.Services {
				edits = append(edits, edit{service, read.Sources[i]})
			}
			others += len(read.Others)
		}
		names = append(names, fileName(argument))
	}
	switch {
	case len(arguments) == 0 || len(edits) > 0:
		return edits, nil
	case others == 0:
		return nil, fmt.Errorf("there is no object in %s", strings.Join(names, ", "))
	default:
		return nil, fmt.Errorf("there is no Service in %s, only %s",
			strings.Join(names, ", "), count(others, "other object"))
	}
}

// filesIn returns the files that kubectl would read for an argument.
func filesIn(argument string, recursive bool) ([]string, error) {
	if info, err := os.Stat(argument); argument == "-" || err != nil || !info.IsDir() {
		return []string{argument}, nil //nolint:nilerr // Opening the file reports the error.
	}
	files, err := manifestsIn(argument, recursive)
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("the directory %s has no .yaml, .yml or .json file; -R also reads the directories in it",
			argument)
	}
	return files, err
}

func manifestsIn(directory string, recursive bool) ([]string, error) {
	entries, err := os.ReadDir(directory)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		path := filepath.Join(directory, entry.Name())
		switch {
		case entry.IsDir() && recursive:
			below, err := manifestsIn(path, recursive)
			if err != nil {
				return nil, err
			}
			files = append(files, below...)
		case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path)):
			files = append(files, path)
		}
	}
	return files, nil
}

func (c *cli) readManifest(name string) (manifest.Manifest, error) {
	reader := c.in
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return manifest.Manifest{}, err
		}
		defer file.Close()
		reader = file
	}
	read, err := manifest.Read(reader)
	if err != nil {
		return read, fmt.Errorf("%s: %w", fileName(name), err)
	}
	return read, nil
}

func fileName(argument string) string {
	if argument == "-" {
		return "standard input"
	}
	return argument
}
