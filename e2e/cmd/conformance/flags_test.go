package main

import (
	"strings"
	"testing"
	"time"
)

func TestARealTargetMustBeNamedInFull(t *testing.T) {
	t.Setenv("KUBECONFIG", "ambient")
	t.Setenv("GOOGLE_CLOUD_PROJECT", "ambient")
	t.Setenv("CLOUDSDK_CORE_PROJECT", "ambient")
	const full = "-project=p -region=r -kubeconfig=k -context=c"
	for args, want := range map[string]string{
		"-project=p":                         "give -region and -kubeconfig and -context",
		"-project=p -region=r -kubeconfig=k": "give -context",
		"-kubeconfig=k -context=c -region=r": "give -project",
		"-project=":                          "give -project",
		"-clean=hfconf-aaaaaaaa":             "give -project",
		full + " -clean=":                    "-clean needs the prefix",
		"acme":                               `unexpected argument "acme"`,
		"-run=(":                             "-run:",
		"-timeout=0":                         "must be positive",
	} {
		if _, err := parseFlags(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
	if f, err := parseFlags(nil); err != nil || f.isReal() || !f.Internal {
		t.Errorf("without flags: got %+v and %v, want the fake", f, err)
	}
	if f, err := parseFlags(strings.Fields(full)); err != nil || !f.isReal() || f.Internal ||
		f.Settle != 30*time.Second {
		t.Errorf("%s: got %+v and %v", full, f, err)
	}
}
