package conformance

import (
	"bytes"
	"context"
	"io"
	"log"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-lb/holdfast/fake"
)

const testPrefix = "hfconf-aaaaaaaa"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A tamperer stands between the suite and the fake, to make that answer otherwise.
type tamperer func(request *http.Request, next http.RoundTripper) (*http.Response, error)

// onFake returns a suite without a cluster, whose fake has two VMs.
func onFake(t *testing.T, opts fake.Options, tamper tamperer) (*Suite, *fake.Cloud) {
	opts.OperationLatency = 10 * time.Millisecond
	project := fake.New(opts)
	t.Cleanup(project.Close)
	PrepareFake(project)
	transport := project.Client().Transport
	if tamper != nil {
		next := transport
		transport = roundTripper(func(request *http.Request) (*http.Response, error) { return tamper(request, next) })
	}
	s := &Suite{
		opts: Options{
			Prefix: testPrefix, Internal: true, Settle: 200 * time.Millisecond, Timeout: time.Minute,
			Progress: log.New(io.Discard, "", 0),
		},
		guard: &guard{
			prefix: testPrefix, projects: []string{"acme"},
			balancerNames: func(context.Context) ([]string, error) { return nil, nil },
		},
		server: &url.URL{Host: "api.cluster.test:443"},
		site:   site{project: "acme", region: "us-central1", zones: []string{"us-central1-a"}},
	}
	s.cloud = cloud{
		client:   &http.Client{Transport: s.guard.compute(transport)},
		endpoint: "http://127.0.0.1/compute/v1/",
	}
	for _, name := range []string{"node-0", "node-1"} {
		project.AddInstance("us-central1-a", name, "workers")
		n := node{name: name, zone: "us-central1-a", vm: s.site.zonal("us-central1-a", "instances/"+name)}
		must(t, s.site.addNode(t.Context(), s.cloud, n))
	}
	return s, project
}

func reply(status int, body string) (*http.Response, error) {
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func pretendDone() (*http.Response, error) {
	return reply(http.StatusOK, `{"name": "other", "status": "DONE"}`)
}

func pretendRefused() (*http.Response, error) {
	return reply(http.StatusBadRequest, `{"error": {"code": 400, "errors": [{"reason": "invalid"}]}}`)
}

// answering answers some of the requests that match "METHOD URL": the nth, or with 0 all.
func answering(pattern string, nth int, answer func() (*http.Response, error)) func() tamperer {
	return func() tamperer {
		var seen atomic.Int64 // The sweep's calls run at once.
		return func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
			if regexp.MustCompile(pattern).MatchString(request.Method + " " + request.URL.RequestURI()) {
				if nth == 0 || seen.Add(1) == int64(nth) {
					return answer()
				}
			}
			return next.RoundTrip(request)
		}
	}
}

func accepting(pattern string, nth int) func() tamperer { return answering(pattern, nth, pretendDone) }

func refusing(pattern string, nth int) func() tamperer {
	return answering(pattern, nth, pretendRefused)
}

func showing(pattern, body string) func() tamperer {
	return answering("GET .*"+pattern, 0, func() (*http.Response, error) { return reply(http.StatusOK, body) })
}

func listingEndpoint(instance string) func() tamperer {
	return answering("/listNetworkEndpoints", 0, func() (*http.Response, error) {
		return reply(http.StatusOK, `{"items": [{"networkEndpoint": {"instance": "`+instance+`"}}]}`)
	})
}

// rewriting replaces a text in each request.
func rewriting(old, with string) func() tamperer {
	return func() tamperer {
		return func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
			body, err := readAndClose(request.Body)
			if err != nil {
				return nil, err
			}
			request.Body = io.NopCloser(bytes.NewReader(regexp.MustCompile(old).ReplaceAll(body, []byte(with))))
			return next.RoundTrip(request)
		}
	}
}

// A flip makes the fake take another reading: by a switch if it has one, or else from outside.
type flip struct {
	want    string
	options fake.Options
	tamper  func() tamperer
}

func flips() map[string]flip {
	const (
		rules, addresses, pools = "POST .*/forwardingRules$", "POST .*/addresses$", `POST .*/targetPools(\?|$)`
		firewalls, routes       = "POST .*/firewalls$", "POST .*/routes$"
		refusedInvalid, newOne  = "Refused with 400", "A new operation"
	)
	by := func(want string, tamper func() tamperer) flip { return flip{want: want, tamper: tamper} }
	var sameOrder []string
	for n := 1; n <= 20; n++ {
		sameOrder = append(sameOrder, `"`+netip.AddrFrom4([4]byte{192, 0, 2, byte(n * 37 % 251)}).String()+`/32"`)
	}
	return map[string]flip{
		"delete-used-address":        {want: refused, options: fake.Options{RefuseInUseAddressDelete: true}},
		"delete-used-shared-address": {want: refused, options: fake.Options{RefuseInUseAddressDelete: true}},
		"delete-used-pool": {
			want:    "Refused in the operation",
			options: fake.Options{ErrorsInOperations: true},
		},
		"echoed-affinity":             {want: "Absent", options: fake.Options{OmitDefaultAffinity: true}},
		"first-wait":                  {want: "Earlier", options: fake.Options{EarlyWait: true}},
		"idle-pool-health":            {want: "Healthy", options: fake.Options{ProbeIdlePools: true}},
		"connection-after-set-target": {want: cut, options: fake.Options{SetTargetCutsConnections: true}},
		"traffic-after-set-target":    {want: "After ", options: fake.Options{TrafficDelay: 3 * time.Second}},

		"set-target-from-service":            {want: accepted, options: fake.Options{AllowSetTargetFromService: true}},
		"set-target-to-pool":                 {want: accepted, options: fake.Options{AllowSetTargetFromService: true}},
		"set-target-to-other-service":        {want: accepted, options: fake.Options{AllowSetTargetFromService: true}},
		"instance-groups-to-endpoint-groups": {want: accepted, options: fake.Options{AllowBackendTypeChange: true}},
		"endpoint-groups-to-instance-groups": {want: accepted, options: fake.Options{AllowBackendTypeChange: true}},
		"l3-default-beside-pool":             {want: accepted, options: fake.Options{AllowL3DefaultBesidePool: true}},
		"strong-affinity":                    {want: accepted, options: fake.Options{AllowStrongAffinity: true}},

		"endpoint-twice":                   {want: accepted, options: fake.Options{IgnoreRepeatedAttach: true}},
		"endpoint-non-member":              {want: accepted, options: fake.Options{IgnoreDetachOfNonMember: true}},
		"attach-during-attach":             {want: notReady, options: fake.Options{SerialEndpointOperations: true}},
		"detach-operation":                 {want: "Earlier", options: fake.Options{EarlyDetach: true}},
		"connection-after-move-to-service": {want: cut, options: fake.Options{SetTargetCutsConnections: true}},

		"deleted-vm-in-endpoint-group": {want: "Leaves the list", options: fake.Options{DropDeletedEndpoints: true}},

		"attach-missing-vm":              by(accepted, accepting("/"+attachVerb, 0)),
		"listed-endpoint":                by("Its URL", listingEndpoint("zones/z/instances/node-0")),
		"disable-logging-alone":          by(accepted, accepting("PATCH", 0)),
		"ipv6-rule-without-version":      by(accepted, rewriting(`"portRange"`, `"ipVersion":"IPV6",$0`)),
		"promote-ipv6-with-version":      by(accepted, rewriting(`"ipVersion":"IPV6",("ipv6EndpointType")`, "$1")),
		"promote-ipv6-with-subnetwork":   by(accepted, rewriting(`("prefixLength":96),"subnetwork":"[^"]*"`, "$1")),
		"reserve-released-external-ipv6": by(accepted, accepting(addresses, 2)),
		"shared-internal-ipv6":           by(refused, rewriting(sharedPurpose, "GCE_ENDPOINT")),
		"internal-ipv6-l3-default":       by(accepted, rewriting("L3_DEFAULT", "TCP")),
		"connection-over-l3-default":     by(kept, accepting("DELETE .*/forwardingRules/", 1)),
		"endpoint-while-draining":        by("Listed", listingEndpoint("node-0")),
		"attach-while-draining":          by(accepted, accepting("/"+attachVerb, 2)),
		"ipv6-health": by("healthState", answering("/getHealth", 0, func() (*http.Response, error) {
			return reply(http.StatusOK, `{"healthStatus": [{"healthState": "HEALTHY"}]}`)
		})),

		"second-rule-on-ephemeral-ip":  by(accepted, accepting(rules, 2)),
		"pool-and-service-on-one-ip":   by(refused, refusing(rules, 2)),
		"reserve-released-external-ip": by(accepted, accepting(addresses, 2)),
		"reserve-released-internal-ip": by(refused, refusing(addresses, 2)),
		"next-internal-ip":             by("The released one", showing("/addresses/", `{"address": "10.0.0.2"}`)),
		"rule-on-free-internal-ip":     by(refused, refusing(rules, 1)),
		"promote-ip-to-shared":         by(accepted, rewriting(sharedPurpose, "GCE_ENDPOINT")),
		"share-ip-without-purpose":     by(accepted, rewriting(`"addressType"`, `"purpose":"`+sharedPurpose+`",$0`)),
		"default-purpose":              by(sharedPurpose, showing("/addresses/", `{"purpose": "`+sharedPurpose+`"}`)),
		"patch-tier":                   by(accepted, accepting("PATCH", 0)),
		"default-port-range":           by("0-65535", showing("/forwardingRules/", `{"portRange": "0-65535"}`)),
		"default-protocol":             by("UDP", showing("/forwardingRules/", `{"IPProtocol": "UDP"}`)),
		"pool-rule-with-ports":         by(accepted, rewriting(`"ports":\["1"\]`, `"portRange":"1"`)),
		"pool-with-missing-vm":         by(refused, refusing(pools, 1)),
		"add-missing-vm":               by(accepted, accepting("/addInstance", 0)),
		"deleted-vm-in-pool":           by("Leaves the list", showing("/targetPools/", `{}`)),
		"pool-member-twice":            by(refusedInvalid, refusing("/addInstance", 0)),
		"pool-non-member":              by(refusedInvalid, refusing("/removeInstance", 0)),
		"group-member-twice":           by(accepted, accepting("/addInstances", 2)),
		"group-non-member":             by(accepted, accepting("/removeInstances", 0)),
		"delete-used-check":            by(accepted, accepting("DELETE .*/httpHealthChecks/", 1)),
		"delete-used-group":            by(accepted, accepting("DELETE .*/instanceGroups/", 1)),
		"delete-used-service":          by(accepted, accepting("DELETE .*/backendServices/", 1)),
		"change-protocol-under-rule":   by(accepted, accepting("PATCH", 0)),
		"remove-unused-check":          by(accepted, accepting("/removeHealthCheck", 0)),
		"write-during-operation":       by(accepted, accepting("/addInstance", 2)),
		"refer-during-insert":          by(refusedInvalid, refusing(rules, 1)),
		"refer-during-delete":          by(accepted, accepting(rules, 1)),
		"get-during-insert":            by(accepted, showing("/targetPools/", `{}`)),
		"insert-during-insert":         by(accepted, accepting(pools, 2)),
		"writes-that-race": by("The deletion is refused in the reply",
			refusing("DELETE .*/targetPools/", 1)),
		"repeated-request":          by(refusedInvalid, refusing("requestId", 2)),
		"repeated-id-other-request": by(newOne, accepting("requestId", 2)),
		"repeated-failed-request":   by(newOne, accepting("requestId", 2)),
		"route-to-missing-vm":       by(accepted, accepting(routes, 1)),
		"route-to-unassigned-ip":    by(accepted, showing("/routes/", `{}`)),
		"route-to-shared-ip":        by(accepted, rewriting(sharedPurpose, "GCE_ENDPOINT")),
		"order-of-lists": by(kept,
			showing("/firewalls/", `{"sourceRanges": [`+strings.Join(sameOrder, ",")+`]}`)),
		"labels-on-address":     by(kept, showing("/addresses/", `{"labels": {"conformance": "true"}}`)),
		"labels-on-rule":        by(kept, showing("/forwardingRules/", `{"labels": {"conformance": "true"}}`)),
		"unknown-field":         by(accepted, showing("nonesuch", `{}`)),
		"unselected-page-token": by(kept, showing("fields=items", `{"nextPageToken": "a"}`)),
		"members-on-insert":     by("Over 200", accepting(pools, 2)),
		"members-per-call":      by("1000 are refused", refusing("/removeInstance", 1)),
		"firewall-ports":        by("Over 100", accepting(firewalls, 2)),
		"firewall-tags":         by("70 are refused", refusing(firewalls, 1)),
		"description-length":    by("Over 2048", accepting(pools, 2)),

		"connection-after-rule-deletion":     by(kept, accepting("DELETE .*/forwardingRules/", 1)),
		"connection-after-firewall-deletion": by(kept, accepting("DELETE .*/firewalls/", 1)),
		"connection-after-pool-removal":      by(kept, accepting("/removeInstance", 0)),
		"connection-after-group-detachment":  by(kept, accepting("PATCH", 0)),
		"connection-while-draining":          by("Cut at once", slowRemovalWithoutDraining),
		"member-while-draining": by("Listed", answering("/listInstances", 0, func() (*http.Response, error) {
			return reply(http.StatusOK, `{"items": [{"instance": "node-0"}]}`)
		})),
		"write-while-draining": by(accepted, accepting("/setNamedPorts", 0)),
	}
}

// slowRemovalWithoutDraining cuts a member's connections at once, though its removal seems to go on.
func slowRemovalWithoutDraining() tamperer {
	noDraining := rewriting(`"drainingTimeoutSec":\d+`, `"drainingTimeoutSec":0`)()
	stillRunning := showing("/zones/.*/operations/", `{"status": "RUNNING"}`)()
	return func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		return stillRunning(request, roundTripper(func(request *http.Request) (*http.Response, error) {
			return noDraining(request, next)
		}))
	}
}

func TestEachCheckTellsTheFakesReadingFromAnother(t *testing.T) {
	flipped := flips()
	for i, r := range readings() {
		if r.check == nil {
			continue
		}
		// The checks of traffic need sockets, and so real time. The whole suite's test has their unflipped answers.
		needsSockets := slices.ContainsFunc(slices.Concat(trafficReadings(), endpointTrafficReadings()),
			func(other reading) bool { return other.id == r.id })
		check := func(t *testing.T, f flip, want verdict) {
			var tamper tamperer
			if f.tamper != nil {
				tamper = f.tamper()
			}
			f.options.ExternalRange = netip.PrefixFrom(netip.AddrFrom4([4]byte{127, 40, byte(i), 0}), 24)
			f.options.InternalRange = netip.PrefixFrom(netip.AddrFrom4([4]byte{127, byte(i + 1), 0, 0}), 16)
			s, project := onFake(t, f.options, tamper)
			if needsSockets {
				project.Listen()
			}
			got := s.checkReading(t.Context(), r, testPrefix+"-r")
			matches := got.observed == f.want ||
				strings.HasSuffix(f.want, " ") && strings.HasPrefix(got.observed, f.want)
			if got.verdict != want || !matches {
				t.Errorf("got %+v, want %q and %q", got, want, f.want)
			}
		}
		t.Run(r.id, func(t *testing.T) {
			t.Parallel()
			if needsSockets {
				check(t, flipped[r.id], differs)
				return
			}
			synctest.Test(t, func(t *testing.T) {
				check(t, flip{want: r.fake}, agrees)
				check(t, flipped[r.id], differs)
			})
		})
	}
}

func TestAReadingOfIPv6NeedsASubnetwork(t *testing.T) {
	s, _ := onFake(t, fake.Options{}, showing(`/subnetworks\?`, `{}`)())
	got := s.checkReading(t.Context(), ipv6Readings()[0], testPrefix+"-r")
	if got.verdict != skipped || !strings.Contains(got.detail, "EXTERNAL IPv6") {
		t.Errorf("got %+v, want it skipped for want of a subnetwork", got)
	}
}

func TestAFailureOfAnotherKindIsNoAnswer(t *testing.T) {
	byID := func(id string) reading {
		return readings()[slices.IndexFunc(readings(), func(r reading) bool { return r.id == id })]
	}
	for name, test := range map[string]struct {
		reading string
		outage  fake.Outage
		want    string
	}{
		"a permission": {"patch-tier", fake.Outage{
			Method: "*.patch", Fault: fake.Fault{Status: http.StatusForbidden, Reason: "forbidden"},
		}, "403 forbidden"},
		"a refused preparation": {"patch-tier", fake.Outage{
			Method: "targetPools.insert", Fault: fake.Fault{Status: http.StatusBadRequest, Reason: "invalid"},
		}, "prepare: 400"},
		"an operation that is over": {"get-during-insert", fake.Outage{
			Method: "targetPools.get", Fault: fake.Fault{CallLatency: 2 * time.Second},
		}, errTooQuick.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, project := onFake(t, fake.Options{}, nil)
				project.Break(test.outage)
				got := s.checkReading(t.Context(), byID(test.reading), testPrefix+"-r")
				if got.verdict != failed || !strings.Contains(got.detail, test.want) {
					t.Errorf("got %+v, want no answer because of %q", got, test.want)
				}
				if state := project.Dump(); len(state.TargetPools)+len(state.ForwardingRules) > 0 {
					t.Errorf("the attempts have left %d pools", len(state.TargetPools))
				}
			})
		})
	}
}
