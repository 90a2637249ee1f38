// Command conformance checks the fake's readings of the Compute API, and restarts and
// edits under traffic. It uses the fake, unless its flags name a real project and cluster.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/holdfast-lb/holdfast/e2e/internal/conformance"
)

const (
	exitError       = 1
	exitDiffers     = 2
	exitInterrupted = 130
)

var errDiffers = errors.New("the target differs from the docs; please paste the report into an issue")

func main() {
	// The signals stay caught to the end, so that a second Ctrl-C does not cut the cleanup short.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP,
		syscall.SIGPIPE)
	err := run(ctx, os.Args[1:])
	interrupted := ctx.Err() != nil
	stop()
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return
	}
	fmt.Fprintln(os.Stderr, "Error:", err)
	switch {
	case interrupted:
		os.Exit(exitInterrupted)
	case errors.Is(err, errDiffers):
		os.Exit(exitDiffers)
	default:
		os.Exit(exitError)
	}
}

func run(ctx context.Context, args []string) (err error) {
	f, err := parseFlags(args)
	if err != nil {
		return err
	}
	if _, err := exec.LookPath(f.Controller); err != nil && f.clean == "" {
		return fmt.Errorf("find the controller, which make build builds: %w", err)
	}
	f.Progress = log.New(os.Stderr, "", 0)
	if f.isReal() {
		f.Target, err = f.realTarget(ctx)
	} else {
		var stop func() error
		f.Target, stop, err = fakeTarget(ctx)
		defer func() { err = errors.Join(err, stop()) }()
	}
	if err != nil {
		return err
	}
	suite, err := conformance.Open(ctx, f.Options)
	if err != nil {
		return err
	}
	if f.clean != "" {
		return suite.Clean(ctx)
	}
	f.Progress.Print(suite.Plan())
	if f.isReal() && !f.yes && !confirm(ctx) {
		return errors.New("nothing was created")
	}
	report, err := suite.Run(ctx)
	fmt.Printf("\n%s", report)
	switch {
	case err != nil:
		return err
	case report.Differs():
		return errDiffers
	case !report.Complete():
		return errors.New("some checks have no answer")
	default:
		return nil
	}
}

func confirm(ctx context.Context) bool {
	fmt.Fprint(os.Stderr, "These are billed while they exist. Go on? [y/N] ")
	answers := make(chan string, 1)
	// A read of the terminal cannot be cancelled. After Ctrl-C it ends with the process.
	go func() {
		answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		return slices.Contains([]string{"y", "yes"}, answer)
	case <-ctx.Done():
		return false
	}
}
