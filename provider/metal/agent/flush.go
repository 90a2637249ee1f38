package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	// flushTimeout outlasts the time that replication takes to drop a peer that has died.
	flushTimeout = 7 * time.Second
	flushed      = "flushed"
)

// flushSocket is where the command handover asks the agent to have its peers acknowledge all connections.
// Connecting is the request. The answer is the word flushed, or the reason for a failure.
func flushSocket(runDir string) string { return filepath.Join(runDir, "flush.sock") }

func listenForFlushes(ctx context.Context, runDir string) (net.Listener, error) {
	// A killed agent leaves the socket behind. The lock on the folder shows that none uses it.
	_ = os.Remove(flushSocket(runDir))
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", flushSocket(runDir))
	if err != nil {
		return nil, fmt.Errorf("listen for handovers: %w", err)
	}
	return listener, nil
}

func serveFlushes(ctx context.Context, listener net.Listener, flush func(context.Context) error) {
	var closing sync.WaitGroup
	defer closing.Wait()
	closing.Go(func() {
		<-ctx.Done()
		_ = listener.Close()
	})
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			sleep.For(ctx, retryInterval)
			continue
		}
		bounded, cancel := context.WithTimeout(ctx, flushTimeout)
		answer := flushed
		if err := flush(bounded); err != nil {
			answer = err.Error()
		}
		cancel()
		_, _ = io.WriteString(conn, answer) // The command notices.
		_ = conn.Close()
	}
}

// requestFlush succeeds at once if no agent replicates, because there is then nothing to wait for.
func requestFlush(ctx context.Context, runDir string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", flushSocket(runDir))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EINVAL) {
		return nil
	}
	var answer []byte
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		err = conn.SetDeadline(time.Now().Add(2 * flushTimeout))
	}
	if err == nil {
		answer, err = io.ReadAll(conn)
	}
	switch {
	case err != nil:
		return fmt.Errorf("ask the agent to flush its connections: %w", err)
	case len(answer) == 0:
		return errors.New("the agent stopped before it had flushed its connections")
	case string(answer) != flushed:
		return errors.New(string(answer))
	default:
		return nil
	}
}
