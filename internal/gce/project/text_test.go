package project

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestAShellReadsAWordBackAsItIs(t *testing.T) {
	for _, text := range []string{"plain-1.2,3", "", "it's", `"$(echo x)" \ ; # *`, "two\nlines"} {
		out, err := exec.CommandContext(t.Context(), "sh", "-c", "printf '<%s>' "+shellWord(text)).Output()
		if err != nil || string(out) != "<"+text+">" {
			t.Errorf("%q came back as %q: %v", text, out, err)
		}
	}
}

func TestTextCannotEscapeAFilter(t *testing.T) {
	if pattern := regexp.MustCompile("^" + literal("10.0.0.1") + "$"); !pattern.MatchString("10.0.0.1") ||
		pattern.MatchString("10x0.0.1") {
		t.Errorf("pattern %s", pattern)
	}
	if pattern := literal(`a") (name ne "*|\`); strings.ContainsAny(pattern, `"()*|\ `) {
		t.Errorf("pattern %s", pattern)
	}
}
