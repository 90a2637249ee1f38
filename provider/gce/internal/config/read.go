package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gopkg.in/gcfg.v1"
	"gopkg.in/warnings.v0"
)

// maxFileSize is far more than any real gce.conf needs.
const maxFileSize = 64 << 10

// section is [global] as it was written. Keys that take one value are slices
// too, so that a repeated one can be noticed.
type section struct {
	ProjectID            []string `gcfg:"project-id"`
	NetworkProjectID     []string `gcfg:"network-project-id"`
	LocalZone            []string `gcfg:"local-zone"`
	NetworkName          []string `gcfg:"network-name"`
	SubnetworkName       []string `gcfg:"subnetwork-name"`
	Multizone            bool     `gcfg:"multizone"`
	Regional             bool     `gcfg:"regional"`
	NodeTags             []string `gcfg:"node-tags"`
	NodeInstancePrefix   []string `gcfg:"node-instance-prefix"`
	StackType            []string `gcfg:"stack-type"`
	SecondaryRangeName   []string `gcfg:"secondary-range-name"`
	APIEndpoint          []string `gcfg:"api-endpoint"`
	ContainerAPIEndpoint string   `gcfg:"container-api-endpoint"`
	TokenURL             []string `gcfg:"token-url"`
	TokenBody            string   `gcfg:"token-body"`
	AlphaFeatures        []string `gcfg:"alpha-features"`
	ManageFirewalls      bool     `gcfg:"manage-firewalls"`
}

// read returns the file's known keys, and the places of the unknown ones.
func read(path string) (keys section, unknown []string, err error) {
	data, err := readAtMost(path, maxFileSize)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return section{}, nil, pathErr.Err // The caller names the file.
	} else if err != nil {
		return section{}, nil, err
	}
	text, err := decode(data)
	if err != nil {
		return section{}, nil, err
	}

	file := struct{ Global section }{section{ManageFirewalls: true}}
	err = gcfg.ReadStringInto(&file, text)
	if fatal := gcfg.FatalOnly(err); fatal != nil {
		return section{}, nil, withLine(fatal, text)
	}
	for _, warning := range warnings.WarningsOnly(err) {
		if place := strings.TrimPrefix(warning.Error(), "can't store data at "); !slices.Contains(unknown, place) {
			unknown = append(unknown, place)
		}
	}
	return file.Global, unknown, nil
}

func readAtMost(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(data) > limit {
		return nil, fmt.Errorf("the file is larger than %d KiB, so it is no gce.conf", limit>>10)
	}
	return data, err
}

// decode undoes what editors do to text: encodings, line ends, odd spaces.
func decode(data []byte) (string, error) {
	// Without a byte-order mark, UTF-16 shows by the zero half of its first character.
	encoding := unicode.UTF8
	switch slices.Index(data[:min(2, len(data))], 0) {
	case 0:
		encoding = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case 1:
		encoding = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	text, _, err := transform.String(unicode.BOMOverride(encoding.NewDecoder()), string(data))
	if err != nil || strings.ContainsRune(text, 0) {
		return "", errors.New("the file is not text in UTF-8 or UTF-16")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ", "\u200b", "", "\ufeff", "").Replace(text), nil
}

// withLine adds the key to a syntax error, which gcfg gives only a position.
// The value stays out, since token-body may be a secret.
func withLine(err error, text string) error {
	lines := strings.Split(text, "\n")
	var line int
	if _, scanErr := fmt.Sscanf(err.Error(), "%d:", &line); scanErr != nil || line < 1 || line > len(lines) {
		return err
	}
	start := strings.FieldsFunc(lines[line-1], func(r rune) bool { return strings.ContainsRune("=: \t", r) })
	if len(start) == 0 {
		return err
	}
	return fmt.Errorf("%.40s: line %w (the form is key = value, under [global])", start[0], err)
}
