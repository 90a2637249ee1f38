//go:build linux

package tutorials

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	repository = "../.."
	// timeout includes a first build.
	timeout = 20 * time.Minute
	marker  = "=== the command has ended with"
)

var (
	consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")
	// varying matches what differs from run to run: the fake's IPs, names with a UID or
	// a cluster ID, which machine or pod was picked, ports of clients, ages and counts.
	varying = regexp.MustCompile(
		`127(\.\d+){3}|\b[0-9a-f]{32}\b|\b[0-9a-f]{16}\b|(node-|director)\d|\S*pod\d+|:\d{5}\b|\b\d+[sm]\b|^\d{2,} `)
)

// A step is a command, and the lines that the page shows after it. The line "…" stands for any number of lines.
type step struct {
	command string
	output  []string
}

func readSteps(t *testing.T, page string) []step {
	t.Helper()
	text, err := os.ReadFile(repository + "/docs/tutorials/" + page)
	if err != nil {
		t.Fatal(err)
	}
	var steps []step
	for _, block := range consoleBlock.FindAllStringSubmatch(string(text), -1) {
		for line := range strings.Lines(block[1]) {
			if command, isCommand := strings.CutPrefix(line, "$ "); isCommand {
				steps = append(steps, step{command: strings.TrimSpace(command)})
			} else {
				steps[len(steps)-1].output = append(steps[len(steps)-1].output, line)
			}
		}
	}
	if len(steps) < 3 || steps[len(steps)-1].command != "exit" {
		t.Fatalf("%s must open a shell, use it, and leave it with exit", page)
	}
	return steps
}

func matches(shown, printed []string) bool {
	plain := func(lines []string) string {
		var words []string
		for _, line := range lines {
			words = append(words, varying.ReplaceAllString(strings.Join(strings.Fields(line), " "), "_")+"\n")
		}
		return strings.Join(words, "")
	}
	pattern := strings.NewReplacer("…\n", "(.*\n)*", "…", ".*").Replace(regexp.QuoteMeta(plain(shown)))
	return regexp.MustCompile(`\A` + pattern + `\z`).MatchString(plain(printed))
}

// follow runs a page's first command, and types the others into the shell which that opens.
func follow(t *testing.T, page string) {
	t.Helper()
	steps := readSteps(t, page)
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-c", "exec "+steps[0].command+" 2>&1")
	cmd.Dir, cmd.Env = repository, append(os.Environ(), "LAB_DIR="+t.TempDir(), "MAKEFLAGS=--no-print-directory")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	keyboard, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	defer func() {
		keyboard.Close()
		_, _ = io.Copy(io.Discard, output) // It ends when the shell has gone and everything is cleaned up.
		must(t, cmd.Wait())
	}()

	screen := bufio.NewScanner(output)
	for i, s := range steps {
		typed := s.command
		if i == 0 {
			typed = "true"
		}
		_, err := fmt.Fprintf(keyboard, "%s\necho %s $?\n", typed, marker)
		must(t, err)
		var printed []string
		for screen.Scan() && !strings.HasPrefix(screen.Text(), marker) {
			printed = append(printed, screen.Text())
		}
		succeeded := screen.Text() == marker+" 0" || s.command == "exit"
		if !succeeded || !matches(s.output, printed) {
			t.Fatalf("$ %s\n%s\n%s\nThe page shows:\n%s",
				s.command, strings.Join(printed, "\n"), screen.Text(), strings.Join(s.output, ""))
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheTutorialForGCE(t *testing.T) { follow(t, "gce.md") }

func TestTheTutorialForBareMetal(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("it needs root")
	}
	follow(t, "bare-metal.md")
}

func TestOutputThatDiffersIsNoticed(t *testing.T) {
	shown := []string{"node-1  answers at 127.0.0.2", "…", "0 failures"}
	if !matches(shown, []string{"node-2 answers at 127.9.0.3", "a", "b", "0 failures"}) {
		t.Error("output that differs only in what varies does not match")
	}
	for _, last := range []string{"1 failures", "12 failures", "0 failures and more"} {
		if matches(shown, append(slices.Clone(shown[:1]), last)) {
			t.Errorf("%q passes for %q", last, shown[2])
		}
	}
}
