// Package deploy_test checks the files that operators install against the code.
package deploy_test

import (
	"go/types"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/tools/go/packages"
	"sigs.k8s.io/yaml"
)

const module = "github.com/holdfast-lb/holdfast"

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func set(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

// computeCalls finds every use of a method of a generated Compute service.
func computeCalls(t *testing.T) []string {
	t.Helper()
	config := &packages.Config{
		Mode:    packages.NeedTypes | packages.NeedTypesInfo | packages.NeedSyntax | packages.NeedName,
		Context: t.Context(),
	}
	loaded, err := packages.Load(config, module+"/loadbalancer/...", module+"/provider/...", module+"/cmd/...",
		module+"/internal/...")
	if err != nil || packages.PrintErrors(loaded) > 0 {
		t.Fatalf("load the packages: %v", err)
	}
	method := regexp.MustCompile(`^\(\*google\.golang\.org/api/compute/v1\.(\w+)Service\)\.(\w+)$`)
	lowerFirst := func(word string) string { return strings.ToLower(word[:1]) + word[1:] }
	var calls []string
	for _, pkg := range loaded {
		if pkg.Name == "doctor" {
			continue // It runs with the user's credentials, not with the controller's role.
		}
		for _, object := range pkg.TypesInfo.Uses {
			if function, ok := object.(*types.Func); ok {
				if parts := method.FindStringSubmatch(function.FullName()); parts != nil {
					calls = append(calls, lowerFirst(parts[1])+"."+lowerFirst(parts[2]))
				}
			}
		}
	}
	return set(calls)
}

func TestIAMRoleMatchesTheCallsInTheCode(t *testing.T) {
	var calls, permissions []string
	name := regexp.MustCompile(`\w+\.\w+`)
	for line := range strings.Lines(read(t, "../docs/reference/permissions.md")) {
		if strings.HasPrefix(line, "| `") {
			cells := strings.Split(line, "|")
			calls = append(calls, name.FindAllString(cells[1], -1)...)
			for _, permission := range name.FindAllString(cells[2], -1) {
				permissions = append(permissions, "compute."+permission)
			}
		}
	}
	if diff := cmp.Diff(computeCalls(t), set(calls)); diff != "" {
		t.Errorf("-code +docs/reference/permissions.md:\n%s", diff)
	}

	var role struct{ IncludedPermissions []string }
	if err := yaml.Unmarshal([]byte(read(t, "gce-role.yaml")), &role); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(set(permissions), role.IncludedPermissions); diff != "" {
		t.Errorf("-docs/reference/permissions.md +gce-role.yaml:\n%s", diff)
	}
}
