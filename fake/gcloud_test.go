package fake_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/holdfast-lb/holdfast/fake"
)

func TestGcloud(t *testing.T) {
	if _, err := exec.LookPath("gcloud"); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal("gcloud is not installed")
		}
		t.Skip("gcloud is not installed")
	}
	h := start(t, fake.Options{})
	flow := h.external()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/compute/v1/") {
			t.Errorf("gcloud strayed to %s", r.URL.Path)
		}
		h.cloud.ServeHTTP(w, r)
	}))
	defer server.Close()

	gcloud := func(args ...string) string {
		command := exec.CommandContext(t.Context(), "gcloud", args...)
		command.Env = loopbackEnvironment(t.TempDir(), server.Listener.Addr().String())
		output, err := command.CombinedOutput()
		if err != nil {
			t.Fatalf("gcloud %v: %v\n%s", args, err, output)
		}
		return string(output)
	}
	h.contains(gcloud("compute", "forwarding-rules", "list"), flow.IP.String())
	h.contains(gcloud("compute", "target-pools", "describe", "web", "--region", region), zoneURL+"instances/a")

	h.dualStack("EXTERNAL")
	h.do(h.insertAddress(ipv6Address("reserved", "EXTERNAL")))
	for command, want := range map[string]string{
		"network-endpoint-groups list":                                        "GCE_VM_IP",
		"network-endpoint-groups list-network-endpoints nodes --zone " + zone: "127.128.0.3",
		"backend-services list":                                               zone + "/networkEndpointGroups/nodes",
		"backend-services get-health modern --region " + region:               "healthState: HEALTHY",
		"health-checks list":                                                  region,
		"forwarding-rules list":                                               h.rule("six").IPAddress,
		"addresses list":                                                      "::/96",
		"networks subnets list":                                               "IPV4_IPV6",
	} {
		h.contains(gcloud(strings.Fields("compute "+command)...), want)
	}
}

// loopbackEnvironment keeps gcloud from contacting anything but host. It
// inherits neither proxies nor credentials.
func loopbackEnvironment(dir, host string) []string {
	return []string{
		"PATH=" + os.Getenv("PATH"),
		"HOME=" + dir,
		"CLOUDSDK_CONFIG=" + dir,
		"CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE=http://" + host + "/compute/v1/",
		"CLOUDSDK_AUTH_DISABLE_CREDENTIALS=true",
		"CLOUDSDK_CORE_CHECK_GCE_METADATA=false",
		"CLOUDSDK_METRICS_ENVIRONMENT=test", // Without it, building the User-Agent probes the real metadata server.
		"GCE_METADATA_ROOT=" + host,
		"GCE_METADATA_HOST=" + host,
		"GCE_METADATA_IP=" + host,
		"CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK=true",
		"CLOUDSDK_CORE_DISABLE_USAGE_REPORTING=true",
		"CLOUDSDK_CORE_DISABLE_PROMPTS=true",
		"CLOUDSDK_CORE_DISABLE_FILE_LOGGING=true",
		"CLOUDSDK_CORE_PROJECT=" + project,
	}
}
