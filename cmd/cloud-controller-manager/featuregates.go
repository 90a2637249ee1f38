package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/featuregate"
)

// lenientGates is --feature-gates for a command line that was written for another Kubernetes
// release. The framework refuses a gate that it has since removed or locked.
type lenientGates struct {
	pflag.Value
	// warnings name the ignored gates. Flags are parsed before logging is set up.
	warnings []string
}

func makeLenient(flag *pflag.Flag) *lenientGates {
	gates := &lenientGates{Value: flag.Value}
	flag.Value = gates
	return gates
}

// Set implements pflag.Value.
func (g *lenientGates) Set(list string) error {
	known := feature.DefaultMutableFeatureGate.GetAll()
	var kept []string
	for pair := range strings.SplitSeq(list, ",") {
		name, value, _ := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		on, err := strconv.ParseBool(strings.TrimSpace(value))
		switch spec, exists := known[featuregate.Feature(name)]; {
		case err == nil && !exists:
			g.ignore(name, on, "this release has no such gate")
		case err == nil && spec.LockToDefault && on != spec.Default:
			g.ignore(name, on, "this release has locked that gate")
		default:
			// The framework explains a malformed pair.
			kept = append(kept, pair)
		}
	}
	return g.Value.Set(strings.Join(kept, ","))
}

func (g *lenientGates) ignore(name string, on bool, why string) {
	g.warnings = append(g.warnings, fmt.Sprintf("--feature-gates: %s=%t is ignored: %s", name, on, why))
}
