package ipvs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	lvs "github.com/cloudflare/ipvs"
	"github.com/cloudflare/ipvs/netmask"
	"github.com/mdlayher/genetlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-lb/holdfast/internal/nft"
)

type linuxKernel struct {
	*nftTable
	ipvs lvs.Client
	// netlink makes the calls that the IPVS library lacks.
	netlink   *genetlink.Conn
	family    genetlink.Family
	sysctlDir string
}

func openKernel(opts Options) (kernel, error) {
	k := &linuxKernel{sysctlDir: opts.SysctlDir}
	var nftErr error
	k.nftTable, nftErr = openTable(opts.Dir)
	if err := errors.Join(k.connect(), nftErr); err != nil {
		return nil, errors.Join(err, k.close())
	}
	return k, nil
}

// openKernelToClean needs no nft program, and so cannot read or replace the filter.
func openKernelToClean(opts Options) (kernel, error) {
	k := &linuxKernel{sysctlDir: opts.SysctlDir, nftTable: &nftTable{name: nft.TableName(opts.Dir)}}
	if err := k.connect(); err != nil {
		return nil, errors.Join(err, k.close())
	}
	return k, nil
}

func (k *linuxKernel) connect() error {
	client, err := lvs.New()
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("the kernel has no IPVS: load it with modprobe ip_vs")
	} else if err != nil {
		return fmt.Errorf("connect to IPVS: %w", err)
	}
	k.ipvs = client
	if _, err := client.Info(); errors.Is(err, fs.ErrPermission) {
		return errors.New("IPVS needs the capability CAP_NET_ADMIN")
	} else if err != nil {
		return fmt.Errorf("ask IPVS for its version: %w", err)
	}
	if err := unix.Access(filepath.Join(k.sysctlDir, expireOrphans), unix.W_OK); err != nil {
		return fmt.Errorf("the settings in %s cannot be written: %w", k.sysctlDir, err)
	}
	k.netlink, err = genetlink.Dial(nil)
	if err == nil {
		k.family, err = k.netlink.GetFamily("IPVS")
	}
	if err != nil {
		return fmt.Errorf("connect to IPVS: %w", err)
	}
	return nil
}

func (k *linuxKernel) close() error {
	errs := []error{k.closeTable()}
	if closer, ok := k.ipvs.(io.Closer); ok {
		errs = append(errs, closer.Close())
	}
	if k.netlink != nil {
		errs = append(errs, k.netlink.Close())
	}
	return errors.Join(errs...)
}

func (k *linuxKernel) servers(match func(Key) bool) (map[Key]liveServer, error) {
	// The library reports an empty list as a missing file.
	services, err := k.ipvs.Services()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	servers := map[Key]liveServer{}
	for _, service := range services {
		protocol := map[lvs.Protocol]Protocol{lvs.TCP: TCP, lvs.UDP: UDP}[service.Protocol]
		key := Key{Protocol: protocol, Address: netip.AddrPortFrom(service.Address, service.Port)}
		if service.FWMark != 0 || !match(key) {
			continue
		}
		server := liveServer{
			settings: settings{
				Scheduler: Scheduler(service.Scheduler),
				Flags:     uint32(service.Flags &^ (lvs.ServiceHashed | lvs.ServicePersistent)),
			},
			destinations: map[netip.AddrPort]destination{},
		}
		if service.Flags&lvs.ServicePersistent != 0 {
			server.Persistence = time.Duration(service.Timeout) * time.Second
		}
		destinations, err := k.ipvs.Destinations(service.Service)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("destinations of %s: %w", key, err)
		}
		for _, d := range destinations {
			server.destinations[netip.AddrPortFrom(d.Address, d.Port)] = destination{
				Weight:      d.Weight,
				NAT:         d.FwdMethod == lvs.Masquerade,
				connections: int(d.ActiveConnections) + int(d.InactiveConnections),
				counters: counters{
					connections: d.Stats64.Connections,
					sent:        d.Stats64.IncomingPackets,
					received:    d.Stats64.OutgoingPackets,
				},
			}
		}
		servers[key] = server
	}
	return servers, nil
}

func familyOf(addr netip.Addr) lvs.AddressFamily {
	if addr.Is4() {
		return lvs.INET
	}
	return lvs.INET6
}

func serviceOf(key Key) lvs.Service {
	addr := key.Address.Addr()
	service := lvs.Service{
		Address: addr, Port: key.Address.Port(), Family: familyOf(addr), Protocol: lvs.TCP,
		Netmask: netmask.MaskFrom(addr.BitLen(), addr.BitLen()),
	}
	if key.Protocol == UDP {
		service.Protocol = lvs.UDP
	}
	return service
}

func destinationOf(address netip.AddrPort, weight uint32) lvs.Destination {
	return lvs.Destination{
		Address:   address.Addr(),
		Port:      address.Port(),
		Family:    familyOf(address.Addr()),
		FwdMethod: lvs.Masquerade,
		Weight:    weight,
	}
}

func (k *linuxKernel) putServer(key Key, s settings, exists bool) error {
	service := serviceOf(key)
	service.Scheduler, service.Flags = string(s.Scheduler), lvs.Flags(s.Flags)
	if s.Persistence > 0 {
		service.Flags, service.Timeout = service.Flags|lvs.ServicePersistent, uint32(s.Persistence.Seconds())
	}
	put := k.ipvs.CreateService
	if exists {
		put = k.ipvs.UpdateService
	}
	err := put(service)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the kernel lacks the scheduler: load it with modprobe ip_vs_%s", s.Scheduler)
	}
	return err
}

func (k *linuxKernel) removeServer(key Key) error { return k.ipvs.RemoveService(serviceOf(key)) }

func (k *linuxKernel) putDestination(key destinationKey, weight uint32, exists bool) error {
	if exists {
		return k.ipvs.UpdateDestination(serviceOf(key.server), destinationOf(key.address, weight))
	}
	return k.ipvs.CreateDestination(serviceOf(key.server), destinationOf(key.address, weight))
}

func (k *linuxKernel) removeDestination(key destinationKey) error {
	return k.ipvs.RemoveDestination(serviceOf(key.server), destinationOf(key.address, 0))
}

func (k *linuxKernel) sysctl(name string) (string, error) {
	text, err := os.ReadFile(filepath.Join(k.sysctlDir, name))
	return strings.Join(strings.Fields(string(text)), " "), err
}

func (k *linuxKernel) setSysctl(name, value string) error {
	return os.WriteFile(filepath.Join(k.sysctlDir, name), []byte(value), 0)
}

func (*linuxKernel) hasLink(name string) bool {
	_, err := net.InterfaceByName(name)
	return err == nil
}
