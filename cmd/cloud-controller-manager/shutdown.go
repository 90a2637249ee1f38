package main

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"k8s.io/klog/v2"
)

// A resigner is a cloud that can stop all writes, and then release the lease. That takes a few seconds at most.
type resigner interface {
	Resign(ctx context.Context) error
}

// shutdown ends the process without winding the controllers down. A successor can
// start from whatever state is left, whereas the framework would report work
// that was cancelled half-way as a fatal error.
type shutdown struct {
	// loggingReady says that klog, which is not safe to use while it is being configured, may be used.
	loggingReady atomic.Bool
	// leader is set before the election begins.
	leader    atomic.Pointer[resigner]
	signalled atomic.Bool
}

// onSignal makes SIGTERM and SIGINT end the process. A second signal does not wait for the lease's release.
func (s *shutdown) onSignal() {
	klog.OsExit = s.exit
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		received := <-signals
		s.signalled.Store(true)
		if !s.loggingReady.Load() {
			s.exit(0)
		}
		go func() {
			<-signals
			s.exit(0)
		}()
		klog.InfoS("Exiting", "signal", received.String())
		if leader := s.leader.Load(); leader != nil {
			if err := (*leader).Resign(context.Background()); err != nil {
				klog.ErrorS(err, "The lease is left to expire")
			}
		}
		klog.FlushAndExit(klog.ExitFlushTimeout, 0)
	}()
}

// exit keeps the code 0 after a signal, when the framework may take its refused writes for a lost lease.
func (s *shutdown) exit(code int) {
	if s.signalled.Load() {
		code = 0
	}
	os.Exit(code)
}
