package main

import (
	"context"
	"flag"
	"fmt"
	"go/ast"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/provider/gce"
	"github.com/holdfast-lb/holdfast/provider/metal"
)

func controllerFlags() ([]row, error) {
	var sets cliflag.NamedFlagSets
	gce.NewProvider(nil).AddFlags(&sets)
	metal.NewProvider(nil).AddFlags(&sets)
	var rows []row
	for _, name := range sets.Order {
		sets.FlagSet(name).VisitAll(func(f *pflag.Flag) {
			rows = append(rows, row{code("--" + f.Name), code(f.DefValue), f.Usage})
		})
	}
	return rows, nil
}

// agentFlags reads the source, so that a program which changes the host's
// network is never started for the sake of a document.
func agentFlags() ([]row, error) {
	calls, err := find[*ast.CallExpr]("cmd/holdfast-agent")
	if err != nil {
		return nil, err
	}
	logFlags := flag.NewFlagSet("log", flag.ContinueOnError)
	klog.InitFlags(logFlags)
	var rows []row
	for _, call := range calls {
		switch method := callee(call); {
		case method == "Lookup":
			name, _ := literal(call.Args[0])
			if f := logFlags.Lookup(name); f != nil {
				rows = append(rows, row{code("--" + name), code(f.DefValue), sentence(f.Usage) + "."})
			}
		case strings.HasSuffix(method, "Var") || strings.HasSuffix(method, "VarP"):
			last := len(call.Args) - 1
			name, named := literal(call.Args[1])
			usage, explained := literal(call.Args[last])
			if !named || !explained {
				return nil, fmt.Errorf("%s needs a literal name and usage", types.ExprString(call))
			}
			rows = append(rows, row{
				code("--" + name), code(strings.Trim(types.ExprString(call.Args[last-1]), `"`)), usage,
			})
		}
	}
	return rows, nil
}

// commandLineFlags reads holdfast's help, because many of its flags are kubectl's.
func commandLineFlags(ctx context.Context) ([]row, error) {
	dir, err := os.MkdirTemp("", "holdfast-reference-")
	if err != nil {
		return nil, fmt.Errorf("create a folder for holdfast: %w", err)
	}
	defer os.RemoveAll(dir)
	program := filepath.Join(dir, "holdfast")
	build := exec.CommandContext(ctx, "go", "build", "-ldflags=-s", "-o", program, "./cmd/holdfast")
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build holdfast: %w\n%s", err, output)
	}

	var rows []row
	// The root comes first, and adds its commands to the queue.
	for queue := []string{""}; len(queue) > 0; queue = queue[1:] {
		command := queue[0]
		cmd := exec.CommandContext(ctx, program, append(strings.Fields(command), "--help")...)
		// Some defaults are under the home folder.
		cmd.Env = []string{"HOME=~"}
		help, err := cmd.Output()
		if err != nil {
			return nil, fmt.Errorf("run holdfast %s --help: %w", command, err)
		}
		flags, commands := parseHelp(string(help))
		for _, f := range flags {
			rows = addFlag(rows, f, command)
		}
		for _, name := range commands {
			queue = append(queue, strings.TrimSpace(command+" "+name))
		}
	}
	return rows, nil
}

type helpFlag struct{ names, value, usage string }

// addFlag gives a flag that several commands have in common one row.
func addFlag(rows []row, f helpFlag, command string) []row {
	i := slices.IndexFunc(rows, func(r row) bool { return r[0] == f.names && r[2] == code(f.value) && r[3] == f.usage })
	switch {
	case i < 0:
		return append(rows, row{f.names, code(command), code(f.value), f.usage})
	case rows[i][1] != "":
		rows[i][1] += ", " + code(command)
	}
	return rows
}

// parseHelp returns the flags and commands in cobra's help, but for cobra's own.
func parseHelp(help string) (flags []helpFlag, commands []string) {
	flagLine := regexp.MustCompile(`^ +(?:(-\w), )?(--[\w-]+)\S*(?: \S+)?  +(.*?)(?: \(default "?(.*?)"?\))?$`)
	var heading string
	for line := range strings.SplitSeq(help, "\n") {
		match := flagLine.FindStringSubmatch(line)
		switch {
		case !strings.HasPrefix(line, " "):
			heading = strings.ToLower(line)
		case strings.HasSuffix(heading, "commands:"):
			if name := strings.Fields(line)[0]; name != "help" && name != "completion" {
				commands = append(commands, name)
			}
		case strings.HasSuffix(heading, "flags:") && match != nil && match[2] != "--help" && match[2] != "--version":
			flags = append(flags, helpFlag{names: code(match[2], match[1]), usage: match[3], value: match[4]})
		}
	}
	return flags, commands
}
