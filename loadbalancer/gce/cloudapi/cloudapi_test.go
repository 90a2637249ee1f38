package cloudapi_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

func newClient(t *testing.T, httpClient *http.Client) *cloudapi.Client {
	t.Helper()
	client, err := cloudapi.New(t.Context(), cloudapi.Options{HTTPClient: httpClient})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func insertPool(t *testing.T, client *cloudapi.Client) error {
	t.Helper()
	return cloudapi.Write(t.Context(), client,
		client.Compute.TargetPools.Insert("acme", "us-central1", &compute.TargetPool{Name: "web"}))
}

func TestErrorsHaveOneClassHoweverTheyArrive(t *testing.T) {
	for want, faults := range map[cloudapi.Class][]fake.Fault{
		cloudapi.NotFound:  {{Status: 404, Reason: "notFound"}},
		cloudapi.Conflict:  {{Status: 409, Reason: "alreadyExists"}, {Status: 400, Reason: "memberAlreadyExists"}},
		cloudapi.InUse:     {{Status: 400, Reason: "resourceInUseByAnotherResource"}},
		cloudapi.Stale:     {{Status: 412, Reason: "conditionNotMet"}},
		cloudapi.Throttled: {{Status: 403, Reason: "rateLimitExceeded"}, {Status: 429, Reason: "other"}},
		cloudapi.Transient: {
			{Status: 400, Reason: "resourceNotReady"},
			{Status: 502, Reason: "other"},
			{Status: 401, Reason: "authError"},
		},
		cloudapi.Quota:   {{Status: 403, Reason: "quotaExceeded"}},
		cloudapi.Invalid: {{Status: 400, Reason: "invalid"}},
		cloudapi.Forbidden: {
			{Status: 403, Reason: "forbidden"},
			{
				Status:  412,
				Reason:  "conditionNotMet",
				Message: "Constraint constraints/compute.restrictLoadBalancerCreationForTypes violated",
			},
		},
	} {
		for _, fault := range faults {
			for _, fault.InOperation = range []bool{false, true} {
				synctest.Test(t, func(t *testing.T) {
					cloud := fake.New(fake.Options{})
					defer cloud.Close()
					cloud.Intercept(func(call fake.Call) *fake.Fault {
						if call.Kind == fake.Write {
							return &fault
						}
						return nil
					})
					err := insertPool(t, newClient(t, cloud.Client()))
					got := cloudapi.ClassOf(err)
					if got != want || !strings.Contains(err.Error(), "targetPools.insert: ") {
						t.Errorf("%+v: class %q of %v, want %q", fault, got, err, want)
					}
				})
			}
		}
	}
}

func TestAWaitsErrorIsNotTheResources(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := fake.New(fake.Options{OperationLatency: 1})
		defer cloud.Close()
		cloud.Intercept(func(call fake.Call) *fake.Fault {
			if call.Kind == fake.Wait {
				return &fake.Fault{Status: 404, Reason: "notFound"}
			}
			return nil
		})
		err := insertPool(t, newClient(t, cloud.Client()))
		if !errors.Is(err, cloudapi.ErrUnconfirmed) || cloudapi.ClassOf(err) != "" {
			t.Errorf("got %v of class %q", err, cloudapi.ClassOf(err))
		}
	})
}

type canned string

func (c canned) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(string(c)))}, nil
}

func TestAPartialListIsAnError(t *testing.T) {
	for body, partial := range map[canned]bool{
		`{"warning":{"code":"UNREACHABLE"}}`: true, `{"warning":{"code":"NO_RESULTS_ON_PAGE"}}`: false,
	} {
		client := newClient(t, &http.Client{Transport: body})
		err := cloudapi.Pages(t.Context(), client, client.Compute.Firewalls.List("acme"),
			func(*compute.FirewallList) {})
		if (err != nil) != partial {
			t.Errorf("%s: %v", body, err)
		}
	}
}

func TestParseLink(t *testing.T) {
	want := cloudapi.Link{Project: "acme", Scope: "zones/z", Collection: "instances", Name: "projects"}
	for _, text := range []string{
		want.URL(),
		"http://127.0.0.1:1/compute/v1/projects/acme/zones/z/instances/projects",
		"projects/acme/zones/z/instances/projects/",
	} {
		if got, err := cloudapi.ParseLink(text); got != want {
			t.Errorf("%s: %+v, %v", text, got, err)
		}
	}
	if got, err := cloudapi.ParseLink("/zones/z/instances/n"); err != nil || got.Project != "" ||
		got.Location() != "z" {
		t.Errorf("a relative link: %+v, %v", got, err)
	}
	for _, text := range []string{"", "name", "projects/acme/zones/z", "projects/acme/global//n"} {
		if got, err := cloudapi.ParseLink(text); err == nil {
			t.Errorf("%q parsed as %+v", text, got)
		}
	}
}
