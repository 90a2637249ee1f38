package main

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/holdfast-lb/holdfast/fake"
)

// runAsProgram makes the test binary act as fake-compute, so that a test can signal it.
const runAsProgram = "FAKE_COMPUTE_RUN_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(runAsProgram) != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

func stateFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "state.json")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func dump(t *testing.T, base string) fake.State {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, base+"/fake/dump", http.NoBody)
	if err != nil {
		t.Fatal(err)
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	state, err := fake.ReadState(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return state
}

func TestServesUntilSignalled(t *testing.T) {
	state := stateFile(t,
		"\ufeff{\r\n\"targetPools\": [{\"selfLink\": \"projects/acme/regions/us-central1/targetPools/web\"}]\r\n}\r\n")
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			program := exec.CommandContext(t.Context(), os.Args[0], "--listen=localhost:0", "--nodes=4",
				"--state", state)
			program.Env = append(os.Environ(), runAsProgram+"=1")
			program.Stderr = t.Output()
			stdout, err := program.StdoutPipe()
			if err != nil {
				t.Fatal(err)
			}
			if err := program.Start(); err != nil {
				t.Fatal(err)
			}
			line, err := bufio.NewReader(stdout).ReadString('\n')
			if err != nil {
				t.Fatalf("reading the address: %v", err)
			}
			base := strings.TrimSuffix(strings.TrimPrefix(line, "Serving project acme at "), "/compute/v1/\n")
			if got := dump(t, base); len(got.Instances) != 4 || len(got.TargetPools) != 1 {
				t.Errorf("got %d VMs and %d pools, want 4 and 1", len(got.Instances), len(got.TargetPools))
			}
			if err := program.Process.Signal(signal); err != nil {
				t.Fatal(err)
			}
			if err := program.Wait(); err != nil {
				t.Errorf("the program ended with %v, want success", err)
			}
		})
	}
}

func TestRefusesBadInput(t *testing.T) {
	for arg, want := range map[string]string{
		"--nodes=-1":                     "--nodes must not be negative",
		"--project=":                     "--project must not be empty",
		"--probe-delay=-1s":              "--probe-delay must not be negative",
		"--zones=a-b,c-d":                "all in one region",
		"--zones=nowhere":                "not a zone name",
		"--internal-range=127.9.0.0/32":  "or wider",
		"--ipv6=default=PUBLIC":          "Must be one of",
		"--ipv6=nowhere=EXTERNAL":        "was not found",
		"--unheard-of":                   "unknown flag",
		"stray":                          "unexpected argument",
		"--state=" + t.TempDir() + "/no": "no such file",

		"--state=" + stateFile(t, ""):                            "line 1: unexpected end",
		"--state=" + stateFile(t, "{\r\n\"routes\": [,]\r\n}"):   "state.json: parsing: line 2: invalid character",
		"--state=" + stateFile(t, `{"pools": []}`):               `unknown field "pools"`,
		"--state=" + stateFile(t, `{"routes": [null]}`):          "holds null",
		"--state=" + stateFile(t, `{"routes": [{"name": "a"}]}`): `routes[0]: selfLink ""`,
	} {
		err := run(t.Context(), []string{"--listen=127.0.0.1:0", arg}, io.Discard)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", arg, err, want)
		}
	}
}

func TestIPv6AndSwitches(t *testing.T) {
	args := []string{"--ipv6=default=EXTERNAL,other=INTERNAL", "--allow-backend-type-change"}
	cfg, err := parseFlags(args, io.Discard)
	if err != nil || !cfg.options.AllowBackendTypeChange || cfg.options.AllowSetTargetFromService {
		t.Fatalf("got %+v, %v; want only one switch set", cfg.options, err)
	}
	cloud := fake.New(cfg.options)
	defer cloud.Close()
	if err := populate(cloud, cfg); err != nil {
		t.Fatal(err)
	}
	if nic := cloud.Dump().Instances[0].NetworkInterfaces[0]; nic.Ipv6AccessType != "EXTERNAL" {
		t.Errorf("got the NIC %+v, want one with external IPv6", nic)
	}
}

func TestListenAddressMustBeLoopback(t *testing.T) {
	for address, valid := range map[string]bool{
		"127.0.0.1:80": true,
		"[::1]:0":      true,
		"localhost:1":  true,
		":80":          false,
		"0.0.0.0:80":   false,
		"127.0.0.1":    false,
	} {
		if _, err := parseListenAddress(address); (err == nil) != valid {
			t.Errorf("%s: got %v, want valid = %t", address, err, valid)
		}
	}
}
