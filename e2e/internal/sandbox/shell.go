// Package sandbox gives the reader of a tutorial a shell beside a throwaway cluster.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// endJobsAtExit keeps a reader's background loop from outliving the cluster.
const endJobsAtExit = `trap 'kill $(jobs -p) 2>/dev/null' EXIT`

// Shell is a bash that works in a folder of its own.
type Shell struct {
	// Files are put in that folder, by name. Scripts go on PATH, and so do the folders in Path.
	Files, Scripts map[string]string
	Path           []string
	Env            []string
	// Start starts the shell, for a caller that wants it in another network namespace.
	Start func(*exec.Cmd) error
}

// Run returns when the user leaves the shell.
func (s Shell) Run(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp("", "holdfast-tutorial-")
	if err != nil {
		return fmt.Errorf("make the shell's folder: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	scripts := filepath.Join(dir, ".bin")
	if err := errors.Join(write(dir, s.Files, 0o600), write(scripts, s.Scripts, 0o700)); err != nil {
		return fmt.Errorf("fill the shell's folder: %w", err)
	}

	path := append(append([]string{scripts}, s.Path...), os.Getenv("PATH"))
	shell := exec.CommandContext(ctx, "bash", "--norc")
	shell.Dir, shell.Stdin, shell.Stdout, shell.Stderr = dir, os.Stdin, os.Stdout, os.Stderr
	shell.Env = append(os.Environ(), "PATH="+strings.Join(path, string(os.PathListSeparator)),
		"PROMPT_COMMAND="+endJobsAtExit, "PS1=(holdfast) $ ",
		"KUBECACHEDIR="+filepath.Join(dir, ".cache"), "no_proxy=*")
	shell.Env = append(shell.Env, s.Env...)
	if s.Start == nil {
		s.Start = (*exec.Cmd).Start
	}
	fmt.Fprintln(os.Stdout, "This shell has kubectl and holdfast for that cluster. Leave it with exit.")
	if err := s.Start(shell); err != nil {
		return fmt.Errorf("start bash: %w", err)
	}
	_ = shell.Wait() // Its status is only that of the user's last command.
	return ctx.Err()
}

func write(dir string, files map[string]string, mode os.FileMode) error {
	errs := []error{os.MkdirAll(dir, 0o700)}
	for name, text := range files {
		errs = append(errs, os.WriteFile(filepath.Join(dir, name), []byte(text), mode))
	}
	return errors.Join(errs...)
}
