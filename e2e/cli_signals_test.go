package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func TestSignalsEndTheCommandLine(t *testing.T) {
	holdfast := program(t, "holdfast")
	t.Parallel()
	// More than a pipe holds, so that a write of it returns only once the other end is reading.
	filler := strings.Repeat("#\n", 1<<20)
	const manyServices = 5000

	// Each state's function returns once the command is in it.
	type pipes struct {
		in    io.Writer
		out   io.Reader
		asked <-chan struct{}
	}
	for name, state := range map[string]struct {
		args  string
		reach func(pipes) error
	}{
		"reading an idle pipe": {"plan -f -", func(p pipes) error {
			_, err := io.WriteString(p.in, filler)
			return err
		}},
		"waiting for the API server": {"doctor --cloud-provider=metal", func(p pipes) error {
			<-p.asked
			return nil
		}},
		"writing to a full pipe": {"status --cloud-provider=metal", func(p pipes) error {
			_, err := p.out.Read(make([]byte, 1))
			return err
		}},
	} {
		for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
			t.Run(name+"/"+signal.String(), func(t *testing.T) {
				ctx, asked := bounded(t), make(chan struct{}, 1)
				server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					w.Header().Set("Content-Type", "application/json")
					const service = `{"metadata": {"name": "web"}, "spec": {"type": "LoadBalancer"}}`
					switch r.URL.Path {
					case "/api/v1/services":
						_, _ = io.WriteString(w, `{"items": [`+strings.Repeat(service+",", manyServices)+service+"]}")
					case "/api/v1/nodes":
						asked <- struct{}{}
						<-r.Context().Done()
					default:
						_, _ = io.WriteString(w, "{}")
					}
				}))
				defer server.Close()
				cmd := exec.CommandContext(ctx, holdfast, append(strings.Fields(state.args), "--server="+server.URL)...)
				cmd.Env = []string{"HOME=" + t.TempDir()}
				in, err := cmd.StdinPipe()
				must(t, err)
				out, err := cmd.StdoutPipe()
				must(t, err)
				must(t, cmd.Start())
				reached := make(chan error, 1)
				go func() { reached <- state.reach(pipes{in, out, asked}) }()
				select {
				case err := <-reached:
					must(t, err)
				case <-ctx.Done():
					close(asked)
				}
				must(t, cmd.Process.Signal(signal))
				if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
					t.Errorf("got %v, want exit code 1", err)
				}
			})
		}
	}
}
