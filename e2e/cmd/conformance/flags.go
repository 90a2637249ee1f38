package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/conformance"
)

const (
	googleEndpoint         = "https://compute.googleapis.com/compute/v1/"
	realSettle, fakeSettle = 30 * time.Second, 300 * time.Millisecond
)

type flags struct {
	conformance.Options
	project, region, kubeconfig, context, endpoint string
	clean                                          string
	yes                                            bool
}

func (f *flags) isReal() bool { return f.project != "" }

// parseFlags reads nothing from the environment: a real target has no default.
func parseFlags(args []string) (*flags, error) {
	f := &flags{}
	set := flag.NewFlagSet("conformance", flag.ContinueOnError)
	set.StringVar(&f.project, "project", "", "a real project's `ID`; it needs -region, -kubeconfig and -context")
	set.StringVar(&f.region, "region", "", "the `region` of the cluster's nodes")
	set.StringVar(&f.kubeconfig, "kubeconfig", "", "the real cluster's kubeconfig `file`")
	set.StringVar(&f.context, "context", "", "the real cluster's `context` in that file")
	set.StringVar(&f.endpoint, "api-endpoint", googleEndpoint, "the Compute API's `URL`")
	set.BoolVar(&f.Internal, "internal", false,
		"also send traffic through internal load balancers, from a VM in the cluster's network and region")
	set.BoolVar(&f.yes, "yes", false, "do not ask before creating anything")
	set.StringVar(&f.clean, "clean", "", "only remove what the run with this `prefix` has left")
	set.StringVar(&f.Controller, "controller", "bin/cloud-controller-manager", "the controller's `program`")
	set.StringVar(&f.Image, "image", "alpine/socat", "an `image` with sh and socat, for the pods that answer")
	set.DurationVar(&f.Settle, "settle-time", 0,
		"the controller's --cloud-settle-time, and how long traffic is watched (default 30s, or 300ms on the fake)")
	set.DurationVar(&f.Timeout, "timeout", 15*time.Minute, "how long one check may take")
	only := set.String("run", "", "run only the checks whose names match this `expression`")
	if err := set.Parse(args); err != nil {
		return nil, err
	}
	if err := f.check(set); err != nil {
		return nil, err
	}
	var err error
	f.Only, err = regexp.Compile(*only)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	f.Prefix = cmp.Or(f.clean, conformance.NewPrefix())
	if f.isReal() {
		f.Settle = cmp.Or(f.Settle, realSettle)
	} else {
		f.Settle, f.Internal = cmp.Or(f.Settle, fakeSettle), true
	}
	return f, nil
}

func (f *flags) check(set *flag.FlagSet) error {
	given := map[string]bool{}
	set.Visit(func(each *flag.Flag) { given[each.Name] = true })
	wantsReal := given["api-endpoint"] || given["clean"]
	var missing []string
	for _, name := range []string{"project", "region", "kubeconfig", "context"} {
		wantsReal = wantsReal || given[name]
		if set.Lookup(name).Value.String() == "" {
			missing = append(missing, "-"+name)
		}
	}
	switch {
	case set.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", set.Arg(0))
	case wantsReal && len(missing) > 0:
		return fmt.Errorf("a real target must be named in full: give %s", strings.Join(missing, " and "))
	case given["clean"] && f.clean == "":
		return errors.New("-clean needs the prefix that the run has printed")
	case f.Settle < 0 || f.Timeout <= 0:
		return errors.New("-settle-time and -timeout must be positive")
	default:
		return nil
	}
}
