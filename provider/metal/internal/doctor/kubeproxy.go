package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
)

const findModeByHand = "run curl localhost:10249/proxyMode on a director; if that says ipvs, add the pools to " +
	"ipvs.excludeCIDRs. Then, or if there is no kube-proxy, give --skip kube-proxy"

// proxySettings is the part of a KubeProxyConfiguration that matters to a director.
type proxySettings struct {
	Mode string `json:"mode"`
	IPVS struct {
		ExcludeCIDRs []string `json:"excludeCIDRs"`
	} `json:"ipvs"`
}

func isKubeProxy(p checkup.Program) bool { return p.Runs("kube-proxy") }

// checkKubeProxy checks that kube-proxy leaves the directors' virtual servers alone.
func (c Cluster) checkKubeProxy(
	ctx context.Context, check *checkup.Check, cfg *config.Config, programs []checkup.Program,
) {
	// The pods of a DaemonSet share their settings, so each source is read once.
	sources := map[string]checkup.Program{}
	for _, p := range programs {
		name, key := p.ConfigMapOf(p.Flag("config"))
		source := fmt.Sprint([]string{p.Pod.Namespace, name, key, p.Flag("proxy-mode"), p.Flag("ipvs-exclude-cidrs")})
		if _, seen := sources[source]; isKubeProxy(p) && !seen {
			sources[source] = p
		}
	}
	if len(sources) == 0 {
		check.Add(checkup.NotChecked, "no pod runs kube-proxy, which may be built into the nodes' own program",
			findModeByHand)
	}
	var modes []string
	for _, source := range slices.Sorted(maps.Keys(sources)) {
		settings, err := c.settingsOf(ctx, sources[source])
		if err != nil {
			check.Add(checkup.NotChecked, err.Error(), findModeByHand)
			continue
		}
		modes = append(modes, cmp.Or(settings.Mode, "iptables"))
		if settings.Mode == "ipvs" {
			c.checkExcluded(check, cfg, settings.IPVS.ExcludeCIDRs)
		}
	}
	if len(modes) > 0 {
		check.Subject = checkup.Some("mode", modes)
	}
}

// settingsOf reads the flags, or the file of --config, which makes kube-proxy ignore them.
func (c Cluster) settingsOf(ctx context.Context, p checkup.Program) (settings proxySettings, err error) {
	file := p.Flag("config")
	if file == "" {
		settings.Mode = p.Flag("proxy-mode")
		settings.IPVS.ExcludeCIDRs = strings.Split(p.Flag("ipvs-exclude-cidrs"), ",")
		if strings.Contains(settings.Mode+p.Flag("ipvs-exclude-cidrs"), "$") {
			err = fmt.Errorf("the flags of pod %s have values that only the running pod knows", p.PodName())
		}
		return settings, err
	}
	name, key := p.ConfigMapOf(file)
	if name == "" {
		return settings, fmt.Errorf("pod %s reads %s, which is not from a ConfigMap", p.PodName(), file)
	}
	configMap, err := c.Client.CoreV1().ConfigMaps(p.Pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return settings, fmt.Errorf("read kube-proxy's configuration: %w", err)
	}
	text, found := configMap.Data[key]
	if !found {
		return settings, fmt.Errorf("the ConfigMap %s/%s has no key %s", p.Pod.Namespace, name, key)
	}
	if err := yaml.Unmarshal([]byte(text), &settings); err != nil {
		return settings, fmt.Errorf("read key %s of ConfigMap %s/%s: %w", key, p.Pod.Namespace, name, err)
	}
	return settings, nil
}

func (c Cluster) checkExcluded(check *checkup.Check, cfg *config.Config, excluded []string) {
	if cfg == nil {
		needsFile(check, "ipvs.excludeCIDRs")
		return
	}
	if cfg.Traffic.DataPlane == dataplane.Nftables {
		check.Add(checkup.Warning,
			"kube-proxy is in IPVS mode, which puts the VIP of a Service with policy Local on every node",
			"use only policy Cluster, or kube-proxy's mode nftables or iptables")
		return
	}
	var exposed netipx.IPSetBuilder
	for _, pool := range cfg.Pools {
		for _, addresses := range pool.Ranges {
			exposed.AddRange(addresses)
		}
	}
	for _, server := range cfg.ControlPlane.VirtualServers {
		exposed.Add(server.Address.Addr())
	}
	for _, text := range excluded {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
			exposed.RemovePrefix(prefix.Masked())
		}
	}
	set, _ := exposed.IPSet() // The file's ranges are valid.
	var prefixes []string
	for _, prefix := range set.Prefixes() {
		prefixes = append(prefixes, prefix.String())
	}
	if len(prefixes) > 0 {
		check.Add(checkup.Problem, "kube-proxy is in IPVS mode, and would keep deleting the directors' virtual servers",
			"add "+strings.Join(prefixes, ", ")+" to its ipvs.excludeCIDRs, and restart it")
	}
}

// checkIPMode checks that the API server keeps ipMode, which is what holds kube-proxy off the VIPs.
func (c Cluster) checkIPMode(check *checkup.Check) {
	info, err := c.Client.Discovery().ServerVersion()
	if err != nil {
		check.Unreadable(fmt.Errorf("read the version of Kubernetes: %w", err))
		return
	}
	if running, err := version.ParseGeneric(info.GitVersion); err != nil {
		check.Unreadable(err)
	} else if running.LessThan(version.MajorMinor(1, 30)) {
		check.Add(checkup.Problem,
			"Kubernetes "+info.GitVersion+" drops ipMode, "+
				"so kube-proxy would take the VIPs' traffic from the directors",
			"upgrade to 1.30 or later")
	}
}
