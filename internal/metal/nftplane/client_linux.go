package nftplane

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/holdfast-lb/holdfast/internal/metal/nlsock"
)

// revisionChain is never jumped to. The comment of its one rule holds the table's revision.
const revisionChain = "revision"

const (
	// tableAttribute names the table in a request for chains, rules, sets or elements alike.
	tableAttribute = 1
	headerSize     = 4
	// backlog has room for the answers to a batch of lookups.
	backlog = 1 << 20
)

// client reads our tables, and writes their timed sets, through netlink, which costs no process.
// It is not safe for concurrent use.
type client struct {
	socket *nlsock.Socket
	writer *nftables.Conn
	table  string
}

func openClient(table string) (*client, error) {
	socket, err := nlsock.Open(unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, fmt.Errorf("connect to nftables: %w", err)
	}
	// Without a lasting connection, a failed transaction leaves no answers behind for the next.
	writer, err := nftables.New()
	if err = errors.Join(err, socket.SetBacklog(backlog)); err != nil {
		return nil, errors.Join(fmt.Errorf("connect to nftables: %w", err), socket.Close())
	}
	return &client{socket: socket, writer: writer, table: table}, nil
}

func (c *client) close() error { return c.socket.Close() }

func (c *client) request(family uint8, kind, flags uint16, attributes ...[]byte) nlsock.Message {
	return nlsock.Message{
		Type: unix.NFNL_SUBSYS_NFTABLES<<8 | kind, Flags: flags,
		Data: slices.Concat([]byte{family, unix.NFNETLINK_V0, 0, 0}, nlsock.String(tableAttribute, c.table),
			slices.Concat(attributes...)),
	}
}

// ask visits the attributes of each answer about our table. A table or set that does not exist has no answers.
func (c *client) ask(f family, kind, flags uint16, visit func(attributes []byte), filter ...[]byte) error {
	err := c.socket.Query(c.request(f.number, kind, flags, filter...), func(message nlsock.Message) {
		attributes := message.Data[headerSize:]
		// The kernel lists the chains of all tables.
		if kind == unix.NFT_MSG_GETGEN || stringOf(attributes, tableAttribute) == c.table {
			visit(attributes)
		}
	})
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("read the nftables table %s %s: %w", f.ip, c.table, err)
	}
	return nil
}

func stringOf(attributes []byte, kind uint16) string {
	return string(bytes.TrimRight(nlsock.Find(attributes, kind), "\x00"))
}

// generation returns a number that every change of the host's ruleset raises by one.
func (c *client) generation(f family) (generation uint32, err error) {
	err = c.ask(f, unix.NFT_MSG_GETGEN, 0, func(attributes []byte) {
		generation = nlsock.Number[uint32](nlsock.Find(attributes, unix.NFTA_GEN_ID))
	})
	return generation, err
}

// header is what a table says of itself.
type header struct {
	exists bool
	// revision is zero if the table is dormant, or has lost the rule that holds it.
	revision revision
}

func (c *client) header(f family) (h header, err error) {
	var flags uint32
	err = c.ask(f, unix.NFT_MSG_GETTABLE, 0, func(attributes []byte) {
		h.exists, flags = true, nlsock.Number[uint32](nlsock.Find(attributes, unix.NFTA_TABLE_FLAGS))
	})
	if err != nil || !h.exists || flags&unix.NFT_TABLE_F_DORMANT != 0 {
		return h, err
	}
	err = c.ask(f, unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP, func(attributes []byte) {
		comment, _ := userdata.GetString(nlsock.Find(attributes, unix.NFTA_RULE_USERDATA), userdata.TypeComment)
		if found, ok := parseRevision(comment); ok {
			h.revision = found
		}
	}, nlsock.String(unix.NFTA_RULE_CHAIN, revisionChain))
	return h, err
}

// shape returns what revision.shape is for the table as it stands.
func (c *client) shape(f family) (shape uint64, err error) {
	err = c.ask(f, unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP, func(attributes []byte) {
		if chain := stringOf(attributes, unix.NFTA_RULE_CHAIN); chain != revisionChain {
			shape += digest(chain)
		}
	})
	for _, name := range []string{
		setVIPs, setClosed, setToVIP, setPorts, setToNode, setKeepClient, setHairpin, mapServers, mapRestricted,
		setForwarded, mapForwarded, mapErrors, mapRelays, mapOwnRelays,
	} {
		weight := digest(name)
		err = errors.Join(err, c.elements(f, name, func(liveElement) { shape += weight }))
	}
	return shape, err
}

// objects returns the names of the table's chains, and of its sets and maps.
func (c *client) objects(f family) (chains []string, sets []set, err error) {
	chainsErr := c.ask(f, unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP, func(attributes []byte) {
		chains = append(chains, stringOf(attributes, unix.NFTA_CHAIN_NAME))
	})
	setsErr := c.ask(f, unix.NFT_MSG_GETSET, unix.NLM_F_DUMP, func(attributes []byte) {
		flags := nlsock.Number[uint32](nlsock.Find(attributes, unix.NFTA_SET_FLAGS))
		if flags&unix.NFT_SET_ANONYMOUS == 0 {
			sets = append(sets, set{name: stringOf(attributes, unix.NFTA_SET_NAME), isMap: flags&unix.NFT_SET_MAP != 0})
		}
	})
	return chains, sets, errors.Join(chainsErr, setsErr)
}

// liveElement is valid only during the visit.
type liveElement struct {
	key, value []byte
	expires    time.Duration
}

func (c *client) elements(f family, set string, visit func(liveElement)) error {
	return c.ask(f, unix.NFT_MSG_GETSETELEM, unix.NLM_F_DUMP, func(attributes []byte) {
		for _, item := range nlsock.Attributes(nlsock.Find(attributes, unix.NFTA_SET_ELEM_LIST_ELEMENTS)) {
			milliseconds := nlsock.Number[uint32](nlsock.Find(item, unix.NFTA_SET_ELEM_EXPIRATION))
			visit(liveElement{
				key:     nlsock.Find(item, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE),
				value:   nlsock.Find(item, unix.NFTA_SET_ELEM_DATA, unix.NFTA_DATA_VALUE),
				expires: time.Duration(milliseconds) * time.Millisecond,
			})
		}
	}, nlsock.String(unix.NFTA_SET_ELEM_LIST_SET, set))
}
