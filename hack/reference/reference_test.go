package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const repository = "../.."

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

// readSources moves to the repository's root, where the reference is made.
func readSources(t *testing.T) {
	t.Chdir(repository)
	// go test reuses a result until a file that the test has looked at changes.
	must(t, filepath.WalkDir("cmd", func(_ string, _ fs.DirEntry, err error) error { return err }))
}

func TestReferenceIsFresh(t *testing.T) {
	readSources(t)
	page, err := render(t.Context())
	must(t, err)
	if diff := cmp.Diff(read(t, pagePath), page); diff != "" {
		t.Errorf("%s is stale; run make generate:\n%s", pagePath, diff)
	}
}

func TestTroubleshootingCoversEveryReason(t *testing.T) {
	t.Chdir(repository)
	rows, err := reasons()
	must(t, err)
	page := read(t, "docs/guides/troubleshooting.md")
	for _, r := range rows {
		if !strings.Contains(page, "\n| "+r[0]+" |") {
			t.Errorf("docs/guides/troubleshooting.md has no row for %s", r[0])
		}
	}
}
