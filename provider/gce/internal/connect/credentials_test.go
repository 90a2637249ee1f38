package connect

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/providertest"
)

// googleAPIs serves the fake and two token endpoints, and notes who asked for what.
type googleAPIs struct {
	cloud http.Handler

	mu       sync.Mutex
	requests []string
}

func (g *googleAPIs) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	note := func(what string) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.requests = append(g.requests, strings.TrimSpace(what))
	}
	w.Header().Set("Content-Type", "application/json")
	switch {
	case r.URL.Path == "/exchange":
		body, _ := io.ReadAll(r.Body)
		note(fmt.Sprintf("%s exchange %s %s", r.Method, body, r.Header.Get("Authorization")))
		fmt.Fprint(w, `{"accessToken": "exchanged", "expireTime": "2999-01-01T00:00:00Z"}`)
	case r.URL.Path == "/oauth":
		fmt.Fprint(w, `{"access_token": "of-user", "expires_in": 3600}`)
	case r.URL.Path == "/empty":
		fmt.Fprint(w, `{}`)
	case strings.HasPrefix(r.URL.Path, "/compute/"):
		note("compute " + r.Header.Get("Authorization"))
		fallthrough
	default:
		g.cloud.ServeHTTP(w, r)
	}
}

func TestCredentials(t *testing.T) {
	for name, tc := range map[string]struct {
		tokenURL string
		want     []string
	}{
		"the VM's": {"", []string{"compute Bearer fake-token", "compute Bearer fake-token"}},
		"default":  {config.DefaultCredentials, []string{"compute Bearer of-user", "compute Bearer of-user"}},
		"exchanged": {"SERVER/exchange", []string{
			"POST exchange ticket Bearer fake-token", "compute Bearer exchanged", "compute Bearer exchanged",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			server := &googleAPIs{cloud: providertest.NewCloud(t, fake.Options{})}
			url := providertest.Serve(t, server)
			credentials := filepath.Join(t.TempDir(), "user.json")
			user := fmt.Appendf(nil, `{"type": "authorized_user", "refresh_token": "r", "token_uri": %q}`, url+"/oauth")
			if err := os.WriteFile(credentials, user, 0o600); err != nil {
				t.Fatal(err)
			}
			t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", credentials)

			file := &config.File{
				Endpoint:  url + "/compute/v1/",
				TokenURL:  strings.Replace(tc.tokenURL, "SERVER", url, 1),
				TokenBody: "ticket",
			}
			api, err := Client(t.Context(), file, cloudapi.Options{})
			if err != nil {
				t.Fatal(err)
			}
			for range 2 {
				if _, err := api.Zones(t.Context(), providertest.Project, providertest.Region); err != nil {
					t.Fatal(err)
				}
			}
			if diff := cmp.Diff(tc.want, server.requests); diff != "" {
				t.Errorf("requests (-want +got):\n%s", diff)
			}
		})
	}
}

func TestMissingDefaultCredentialsStopStartUp(t *testing.T) {
	providertest.Serve(t, http.NotFoundHandler())
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", filepath.Join(t.TempDir(), "missing.json"))
	_, err := Client(t.Context(), &config.File{Path: "gce.conf", TokenURL: config.DefaultCredentials},
		cloudapi.Options{})
	providertest.WantError(t, err, "gce.conf: token-url", "missing.json")
}

func TestFailedExchangeIsNoComputeError(t *testing.T) {
	url := providertest.Serve(t, &googleAPIs{cloud: providertest.NewCloud(t, fake.Options{})})
	for path, want := range map[string]string{"/nowhere": "404", "/empty": "lacks accessToken"} {
		var first cloudapi.Class
		ctx, cancel := context.WithCancel(t.Context())
		file := &config.File{Path: "gce.conf", Endpoint: url + "/compute/v1/", TokenURL: url + path}
		api, err := Client(ctx, file, cloudapi.Options{OnCall: func(_ string, class cloudapi.Class) {
			first = class
			cancel()
		}})
		if err != nil {
			t.Fatal(err)
		}
		_, err = api.Zones(ctx, providertest.Project, providertest.Region)
		providertest.WantError(t, err, "gce.conf: token-url", want)
		if first != cloudapi.Transient {
			t.Errorf("%s: the class is %q, want %q", path, first, cloudapi.Transient)
		}
	}
}
