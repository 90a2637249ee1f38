package conformance

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/process"
	"github.com/holdfast-lb/holdfast/fake"
)

func TestGuardPassesOnlyWritesToWhatIsTheSuites(t *testing.T) {
	const (
		ours, theirs = "a1111111111111111111111111111111", "a2222222222222222222222222222222"
		global       = "/compute/v1/projects/acme/global/"
		region       = "/compute/v1/projects/acme/regions/r/"
		zone         = "/compute/v1/projects/acme/zones/z/"
		namespaces   = "/proxy/api/v1/namespaces/"
	)
	for request, passes := range map[string]bool{
		"GET " + region + "targetPools/" + theirs:                                    true,
		"POST " + region + "targetPools/" + theirs + "/getHealth":                    true,
		"POST " + zone + "networkEndpointGroups/" + theirs + "/listNetworkEndpoints": true,
		"POST " + zone + "networkEndpointGroups/" + ours + "/attachNetworkEndpoints": true,
		"POST " + region + "operations/operation-1/wait":                             true,
		"POST " + region + `addresses {"name":"` + testPrefix + `-r1-a-1"}`:          true,
		"POST " + region + `forwardingRules {"name":"` + ours + `-1"}`:               true,
		"PATCH " + global + "firewalls/k8s-fw-" + ours:                               true,
		"DELETE " + global + "firewalls/k8s-" + testPrefix + "-node-hc":              true,
		"POST " + zone + "instanceGroups/k8s-ig--" + testPrefix + "/addThings":       true,
		"POST " + namespaces + testPrefix + "/services":                              true,
		"PATCH " + namespaces + testPrefix:                                           true,
		"GET /proxy/api/v1/nodes":                                                    true,

		"POST " + region + `addresses {"name":"web"}`:                                  false,
		"POST " + region + "addresses":                                                 false,
		"DELETE " + region + "targetPools/" + theirs:                                   false,
		"DELETE " + region + "targetPools/wait":                                        false,
		"DELETE " + region + "targetPools/" + testPrefix + "b":                         false,
		"DELETE " + region + "targetPools/copy-of-" + ours:                             false,
		"PATCH " + global + `firewalls/ssh {"name":"` + testPrefix + `"}`:              false,
		"POST " + zone + "instanceGroups/k8s-ig--cluster/addInstances":                 false,
		"POST " + zone + "networkEndpointGroups/" + theirs + "/detachNetworkEndpoints": false,
		"POST " + region + "forwardingRules/" + theirs + "/setLabels":                  false,
		"DELETE " + region + "healthChecks/" + theirs:                                  false,
		"POST " + zone + "instances/node-0/setTags":                                    false,
		"DELETE /compute/v1/projects/other/global/routes/" + testPrefix:                false,
		"POST /compute/v1/projects/acme/setDefaultNetworkTier":                         false,
		"PATCH " + namespaces + "default/services/web/status":                          false,
		"POST " + namespaces + testPrefix + "b/services":                               false,
		"POST " + namespaces + testPrefix + "/../kube-system/configmaps":               false,
		"PATCH /proxy/api/v1/nodes/node-0":                                             false,
	} {
		g := &guard{
			prefix: testPrefix, projects: []string{"acme"},
			balancerNames: func(context.Context) ([]string, error) { return []string{ours}, nil },
		}
		passed := false
		server := roundTripper(func(*http.Request) (*http.Response, error) {
			passed = true
			return pretendDone()
		})
		words := append(strings.Fields(request), "")
		transport := g.kubernetes("/proxy/", server)
		if strings.HasPrefix(words[1], "/compute/") {
			transport = g.compute(server)
		}
		sent, err := http.NewRequestWithContext(t.Context(), words[0], "http://127.0.0.1"+words[1],
			strings.NewReader(words[2]))
		must(t, err)
		response, err := transport.RoundTrip(sent)
		must(t, err)
		must(t, response.Body.Close())
		_, stopped := g.tally()
		if passed != passes || (Report{refused: stopped}).Differs() == passes {
			t.Errorf("%s: passed: %t, want %t; recorded as refused: %q", request, passed, passes, stopped)
		}
	}
}

func TestCleanupWaitsForAWriteWhoseSenderHasGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, project := onFake(t, fake.Options{}, func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if strings.HasSuffix(r.URL.Path, "/targetPools") && r.Method == http.MethodPost {
				time.Sleep(time.Second)
			}
			return next.RoundTrip(r)
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		err := s.cloud.write(ctx, http.MethodPost, s.site.regional("targetPools"),
			compute.TargetPool{Name: testPrefix + "-" + slow})
		if err == nil {
			t.Fatal("the write outlasted its context")
		}
		must(t, errors.Join(s.awaitOperations(t.Context()), s.sweep(t.Context(), s.guard.owns)))
		project.Settle()
		if calls := project.Calls(); len(project.Dump().TargetPools) > 0 || s.guard.writes != 2 {
			t.Errorf("the pool was not both made and deleted: %v", calls)
		}
	})
}

func TestCleanupCoversEndpointGroupsAndIPv6(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, project := onFake(t, fake.Options{}, nil)
		before := project.Dump()
		subnetwork, err := s.findIPv6Subnetwork(t.Context(), schemeExternal)
		must(t, err)
		builder := &trial{Suite: s, ctx: t.Context(), stem: testPrefix, ipv6Subnetwork: subnetwork}
		builder.externalIPv6Rule(builder.externalBackend(builder.endpointGroup(s.site.nodes[0].vm)))
		builder.do(builder.ipv6Address(compute.Address{Ipv6EndpointType: "NETLB"}))
		must(t, errors.Join(builder.err, s.sweep(t.Context(), s.guard.owns)))
		if diff := cmp.Diff(before, project.Dump()); diff != "" {
			t.Errorf("the project (-before +after):\n%s", diff)
		}
	})
}

func TestReportNamesNothingOfTheUsers(t *testing.T) {
	s, _ := onFake(t, fake.Options{}, nil)
	report := s.newReport()
	report.readings = []result{result{name: "check"}.fail(t.Context(), errors.New(
		"User \"alice\" or bob@corp.test | Get \"https://proxy.test:8443/x\": lookup api.cluster.test\n\x1b[2J"+
			"'projects/acme/zones/us-central1-a/instances/node-1' of 123456789012, tag workers, "+
			"subnetworks/ipv6-only, '2001:db8:0:1:8000:0:0:0/96', 2001:db8:0:1::, "+
			"subnetworks/default, 203.0.113.7:80 and [2001:db8::1]:443; 409 alreadyExists. Response: {\"token\": 1}"))}
	const want = "| check | NO ANSWER |  |  | ACCOUNT or ACCOUNT Get \"HOST/x\": lookup HOST [2J" +
		"'projects/PROJECT/zones/us-central1-a/instances/NODE' of NUMBER, tag TAG, " +
		"subnetworks/NETWORK, 'IP/96', IP, " +
		"subnetworks/NETWORK, IP:80 and IP:443; 409 alreadyExists. (the token server's reply) |\n"
	if got := report.String(); !strings.HasSuffix(got, want) || report.Complete() {
		t.Errorf("got:\n%s\nwant it to end in:\n%s", got, want)
	}
}

// The fake plays the pods, so this is the one test of their script.
func TestEchoScriptAnswersAsTheFakesVMsDo(t *testing.T) {
	if _, err := exec.LookPath("socat"); err != nil {
		t.Skip(err)
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp4", "127.0.0.1:0")
	must(t, err)
	at := netip.MustParseAddrPort(listener.Addr().String())
	must(t, listener.Close())
	cmd := exec.CommandContext(t.Context(), "sh", "-c", echoScript)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "NODE=node-7", "BIND=127.0.0.1", "PORT=" + strconv.Itoa(int(at.Port())),
	}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	pod, err := process.Start(cmd, t.TempDir())
	must(t, err)
	t.Cleanup(func() { <-pod.Done() })

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, protocol := range []v1.Protocol{v1.ProtocolUDP, v1.ProtocolTCP} {
		var conn *connection
		must(t, until(ctx, 10*time.Millisecond, func() (err error) {
			conn, err = connect(ctx, protocol, at)
			return err
		}))
		again, err := conn.ask(ctx)
		must(t, errors.Join(err, conn.Close()))
		if conn.answerer != "node-7" || again != "node-7" {
			t.Errorf("over %s, %q and %q answered:\n%s", protocol, conn.answerer, again, pod.Output())
		}
	}
}
