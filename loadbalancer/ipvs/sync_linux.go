package ipvs

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/mdlayher/genetlink"
	"github.com/mdlayher/netlink"
)

// From linux/ip_vs.h.
const (
	commandNewDaemon = 9
	commandDelDaemon = 10
	commandGetDaemon = 11

	attributeDaemon = 3

	daemonState     = 1
	daemonInterface = 2
	daemonSyncID    = 3
	daemonGroup6    = 6
)

func (k *linuxKernel) daemonCall(
	command uint8, flags netlink.HeaderFlags, fill func(*netlink.AttributeEncoder),
) ([]genetlink.Message, error) {
	encoder := netlink.NewAttributeEncoder()
	if fill != nil {
		nest(encoder, attributeDaemon, fill)
	}
	data, err := encoder.Encode()
	if err != nil {
		return nil, fmt.Errorf("encode the request: %w", err)
	}
	message := genetlink.Message{Header: genetlink.Header{Command: command, Version: k.family.Version}, Data: data}
	return k.netlink.Execute(message, k.family.ID, netlink.Request|flags)
}

func (k *linuxKernel) syncDaemons() (map[role]SyncGroup, error) {
	messages, err := k.daemonCall(commandGetDaemon, netlink.Dump, nil)
	if err != nil {
		return nil, err
	}
	daemons := map[role]SyncGroup{}
	for _, message := range messages {
		decoder, decodeErr := netlink.NewAttributeDecoder(message.Data)
		if decodeErr != nil {
			return nil, fmt.Errorf("decode a daemon: %w", decodeErr)
		}
		for decoder.Next() {
			if decoder.Type() == attributeDaemon {
				decoder.Nested(func(daemon *netlink.AttributeDecoder) error {
					r, group := decodeDaemon(daemon)
					daemons[r] = group
					return nil
				})
			}
		}
		err = errors.Join(err, decoder.Err())
	}
	return daemons, err
}

func decodeDaemon(daemon *netlink.AttributeDecoder) (r role, group SyncGroup) {
	for daemon.Next() {
		switch daemon.Type() {
		case daemonState:
			r = role(daemon.Uint32())
		case daemonInterface:
			group.Interface = daemon.String()
		case daemonSyncID:
			group.ID = uint8(daemon.Uint32() & 0xff)
		case daemonGroup6:
			group.IPv6 = true
		}
	}
	return r, group
}

func (k *linuxKernel) startSyncDaemon(r role, group SyncGroup) error {
	_, err := k.daemonCall(commandNewDaemon, netlink.Acknowledge, func(daemon *netlink.AttributeEncoder) {
		daemon.Uint32(daemonState, uint32(r))
		daemon.String(daemonInterface, group.Interface)
		daemon.Uint32(daemonSyncID, uint32(group.ID))
		if group.IPv6 {
			// The kernel's default group is 224.0.0.81.
			daemon.Bytes(daemonGroup6, netip.MustParseAddr("ff02::81").AsSlice())
		}
	})
	return err
}

func (k *linuxKernel) stopSyncDaemon(r role) error {
	_, err := k.daemonCall(commandDelDaemon, netlink.Acknowledge, func(daemon *netlink.AttributeEncoder) {
		daemon.Uint32(daemonState, uint32(r))
	})
	return err
}
