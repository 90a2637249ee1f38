package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	// stuckAfter is how long the traffic loop may go without a pass before /healthz fails.
	stuckAfter    = time.Minute
	headerTimeout = 10 * time.Second
)

func (s *agentStatus) serve(ctx context.Context, listener net.Listener) {
	server := &http.Server{Handler: s.handler(), ReadHeaderTimeout: headerTimeout}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		s.logger.Error(err, "Stopped serving HTTP")
	}
}

func (s *agentStatus) handler() http.Handler {
	answer := func(w http.ResponseWriter, ok bool, lines ...string) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		if ok {
			lines = append([]string{"ok"}, lines...)
		} else {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintln(w, strings.Join(lines, "\n"))
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		silence := s.sinceLastPass()
		answer(w, silence < stuckAfter, fmt.Sprintf("the last pass was %s ago", silence.Round(time.Second)))
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		status, ready := s.snapshot()
		answer(w, ready, status.Problems...)
	})
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		status, _ := s.snapshot()
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(status) // The client has gone.
	})
	metrics := promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		_, ready := s.snapshot()
		s.metrics.ready.Set(oneIf(ready))
		metrics.ServeHTTP(w, r)
	})
	return mux
}
