package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/providertest"
)

func load(t *testing.T, text string) (*File, error) {
	path := filepath.Join(t.TempDir(), "gce.conf")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

func sample(tb testing.TB) string {
	tb.Helper()
	data, err := os.ReadFile("testdata/gce.conf")
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

// The file has every key of the first release.
func TestKeysOfVersion1(t *testing.T) {
	if _, unknown, err := read("testdata/version1/gce.conf"); err != nil || len(unknown) > 0 {
		t.Errorf("these are no longer known: %v: %v", unknown, err)
	}
	if _, err := Load("testdata/version1/gce.conf"); err != nil {
		t.Error(err)
	}
}

func TestSpellingsGiveOneResult(t *testing.T) {
	want := &File{
		Project: "acme", NetworkProject: "host", Zone: "us-central1-a", MultiZone: true,
		Network:    cloudapi.Link{Collection: "networks", Name: "default"},
		Subnetwork: cloudapi.Link{Collection: "subnetworks", Name: "nodes"},
		NodeTags:   []string{"web", "db"}, NodeInstancePrefix: "node-", IPv6First: true, SecondaryRangeName: "pods",
		Endpoint: "https://compute.example/compute/v1/",
		TokenURL: "https://token.example/new", TokenBody: `{"cluster": "Prod"}`,
		UnmanagedFirewalls: true, UnmanagedGroups: true, HandOverInternal: true,
	}
	plain := sample(t)
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(plain) }
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) string {
		text, err := unicode.UTF16(order, bom).NewEncoder().String(with("\n", "\r\n"))
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	for name, text := range map[string]string{
		"plain":              plain,
		"BOM":                "\ufeff" + plain,
		"CRLF":               with("\n", "\r\n"),
		"CR":                 with("\n", "\r"),
		"UTF-16LE":           utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":           utf16(unicode.BigEndian, unicode.UseBOM),
		"UTF-16 without BOM": utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"Latin-1 comment":    "# caf\xe9\n" + plain,
		"no last newline":    strings.TrimSpace(plain),
		"no-break spaces":    with(" = ", "\u00a0=\u00a0"),
		"case of keys":       with("global", "Global", "project-id", "Project-ID"),
		"case of values": with("acme", "Acme", "IPV6", "IPv6", "ILBSubsets", "ilbsubsets", "true", "TRUE",
			"web", "Web"),
		"quotes":             with("acme", `"acme"`, "host", "'host'", "default", "“default”", "web", "'web'"),
		"comments":           "; ours\n" + with("acme", "acme # the project", "default", "default ; shared"),
		"no trailing slash":  with("v1/", "v1"),
		"only a host":        with("/compute/v1/", ""),
		"a list on one line": with("web\nnode-tags = db", "web, db, web"),
		"regional":           with("multizone = true", "regional"),
		"links": with("us-central1-a",
			"https://www.googleapis.com/compute/v1/projects/acme/zones/us-central1-a", "acme", "projects/acme"),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := load(t, text)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(File{}, "Path")); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestSettingsForTheWholeCluster(t *testing.T) {
	for text, want := range map[string]File{
		"firewall-rules-management = Enabled":     {},
		"firewall-rules-management = Disabled":    {UnmanagedFirewalls: true},
		"external-instance-groups-prefix = acme-": {ExternalGroupsPrefix: "acme-"},
		"load-balancer-classes =":                 {Classes: []string{}},
		"load-balancer-classes = a.io/Lb, 'b'":    {Classes: []string{"a.io/Lb", "b"}},
		"serve-without-class = false":             {SkipClassless: true},
		"default-backend = Endpoint-Groups":       {DefaultBackend: "endpoint-groups"},
		"default-interruptions = Never":           {DefaultInterruptions: "never"},
		"paused = true\nrollback-safe = true":     {Paused: true, RollbackSafe: true},
	} {
		got, err := load(t, "[global]\n"+text)
		if diff := cmp.Diff(&want, got, cmpopts.IgnoreFields(File{}, "Path")); err != nil || diff != "" {
			t.Errorf("%q: %v (-want +got):\n%s", text, err, diff)
		}
	}
}

func TestEmptyFilesGiveTheDefaults(t *testing.T) {
	for _, text := range []string{"", "[global]\n", "[global]\nproject-id =\nnode-tags = \"\"\n"} {
		got, err := load(t, text)
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		if diff := cmp.Diff(&File{Path: got.Path}, got); diff != "" {
			t.Errorf("%q (-want +got):\n%s", text, diff)
		}
	}
}

func TestIgnoredKeysAreNamedOnce(t *testing.T) {
	for line, want := range map[string]string{
		"projectid = acme":                    `"projectid"`,
		"[globl]\nproject-id = acme":          `"globl"`,
		"container-api-endpoint = https://x/": "container-api-endpoint",
		"token-body = x":                      "token-body",
		"alpha-features = Teleport":           `"Teleport"`,
		"project-id = a\nproject-id = b":      `only the last value, "b"`,
	} {
		got, err := load(t, "[global]\n"+line)
		if err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		if len(got.Warnings) != 1 || !strings.Contains(got.Warnings[0], want) ||
			!strings.Contains(got.Warnings[0], got.Path) {
			t.Errorf("%q gave the warnings %q, want one with the file and %s", line, got.Warnings, want)
		}
	}
}

func TestErrorsNameFileKeyAndCause(t *testing.T) {
	for line, cause := range map[string]string{
		"project-id = my project":                              "not a project's ID",
		"local-zone = us-central1":                             "not a zone",
		"network-name = a_b":                                   "not a name",
		"network-name = regions/r/subnetworks/s":               "global/networks/NAME",
		"subnetwork-name = global/subnetworks/s":               "regions/REGION",
		"node-tags = web, 1st":                                 `"1st" is not a name`,
		"node-instance-prefix = .*":                            "start of a name",
		"firewall-rules-management = off":                      "Enabled or Disabled",
		"default-backend = neg":                                "classic or endpoint-groups",
		"default-interruptions = always":                       "unavoidable, never or allowed",
		"load-balancer-classes = a/b/c":                        "not a class",
		"paused = soon":                                        "soon",
		"load-balancer-classes =\nserve-without-class = false": "nothing is served",
		"stack-type = dual":                                    "IPV4_IPV6",
		"api-endpoint = compute.example":                       "not an http or https URL",
		"token-url = none":                                     "nor nil",
		"multizone = maybe":                                    "maybe",
		"project_id = acme":                                    "line 2",
		"project-id : acme":                                    "key = value",
		`token-body = "open`:                                   "not terminated",
	} {
		t.Run(line, func(t *testing.T) {
			_, err := load(t, "[global]\n"+line+"\n")
			providertest.WantError(t, err, "gce.conf", strings.Fields(line)[0], cause)
		})
	}
}

func TestEveryMistakeIsReportedAtOnce(t *testing.T) {
	_, err := load(t, "[global]\nlocal-zone = x\nstack-type = y\n")
	providertest.WantError(t, err, "local-zone", "stack-type")
}

func TestOtherFilesAreRefused(t *testing.T) {
	_, err := Load(filepath.Join(t.TempDir(), "missing.conf"))
	providertest.WantError(t, err, "missing.conf", "no such file")
	_, err = load(t, strings.Repeat("#", maxFileSize+1))
	providertest.WantError(t, err, "gce.conf", "larger than 64 KiB")
	_, err = load(t, "\x7fELF\x02\x00\x00")
	providertest.WantError(t, err, "gce.conf", "not text")
	_, err = load(t, "project-id = acme\n")
	providertest.WantError(t, err, "gce.conf", "[global]")
}

func FuzzLoad(f *testing.F) {
	f.Add(sample(f))
	f.Add("[global \"x\"]\na = \"\\b\" \\\n")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := load(t, text); err != nil {
			providertest.WantError(t, err, "gce.conf")
		}
	})
}
