package ipvs

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
	"sigs.k8s.io/knftables"

	"github.com/holdfast-lb/holdfast/internal/nft"
)

// revisionChain is never jumped to. The comment of its one rule holds the
// table's revision, and a digest of the sizes that it was written with.
const revisionChain = "revision"

// nftTable writes through the nft program, which knows the syntax, and polls
// through netlink, which costs no process.
type nftTable struct {
	name   string
	writer knftables.Interface
	reader *nftables.Conn
	// socket reads the generation, which the library lacks, and rules that it cannot parse.
	socket *netlink.Conn
	// revision was read in this generation of the host's ruleset. The kernel has no generation 0.
	generation uint32
	revision   string
}

func openTable(dir string) (t *nftTable, err error) {
	t = &nftTable{name: nft.TableName(dir)}
	t.writer, err = knftables.New(knftables.InetFamily, t.name)
	if err == nil {
		t.reader, err = nftables.New(nftables.AsLasting())
	}
	if err == nil {
		t.socket, err = netlink.Dial(unix.NETLINK_NETFILTER, nil)
	}
	if err != nil {
		return t, fmt.Errorf("nftables is not usable: %w", err)
	}
	return t, nil
}

func (t *nftTable) closeTable() error {
	var errs []error
	if t.reader != nil {
		errs = append(errs, t.reader.CloseLasting())
	}
	if t.socket != nil {
		errs = append(errs, t.socket.Close())
	}
	return errors.Join(errs...)
}

// filterRevision reads the whole table only after something has changed the host's ruleset.
func (t *nftTable) filterRevision() (string, error) {
	var generation uint32
	err := t.ask(unix.NFT_MSG_GETGEN, 0, unix.NFTA_GEN_ID, func(id *netlink.AttributeDecoder) {
		generation = id.Uint32()
	})
	if err != nil {
		return "", fmt.Errorf("read the ruleset's generation: %w", err)
	}
	if generation == t.generation {
		return t.revision, nil
	}
	revision, err := t.readRevision()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	t.generation, t.revision = generation, revision
	return revision, nil
}

// ask sends a request, and calls visit for one attribute of each reply.
func (t *nftTable) ask(
	kind netlink.HeaderType,
	flags netlink.HeaderFlags,
	attribute uint16,
	visit func(*netlink.AttributeDecoder),
	filter ...netlink.Attribute,
) error {
	header := []byte{unix.NFPROTO_INET, unix.NFNETLINK_V0, 0, 0}
	body, err := netlink.MarshalAttributes(filter)
	if err != nil {
		return err
	}
	replies, err := t.socket.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | kind, Flags: netlink.Request | flags},
		Data:   slices.Concat(header, body),
	})
	for _, reply := range replies {
		decoder, decodeErr := netlink.NewAttributeDecoder(reply.Data[len(header):])
		if decodeErr != nil {
			return decodeErr
		}
		decoder.ByteOrder = binary.BigEndian
		for decoder.Next() {
			if decoder.Type() == attribute {
				visit(decoder)
			}
		}
		err = errors.Join(err, decoder.Err())
	}
	return err
}

func (t *nftTable) readRevision() (string, error) {
	table, err := t.reader.ListTableOfFamily(t.name, nftables.TableFamilyINet)
	// We set no flag, and one of them makes a table dormant.
	if err != nil || table.Flags != 0 {
		return "", err
	}
	rules, err := t.reader.GetRules(table, &nftables.Chain{Table: table, Name: revisionChain})
	if err != nil || len(rules) == 0 {
		return "", err
	}
	comment, _ := userdata.GetString(rules[0].UserData, userdata.TypeComment)
	revision, written, hasSizes := strings.Cut(comment, " ")
	if !hasSizes {
		return revision, nil // An earlier release wrote it, and it serves until it is replaced.
	}
	found, err := t.readSizes(table)
	if err != nil || found.digest() != written {
		return "", err
	}
	return revision, nil
}

func (t *nftTable) readSizes(table *nftables.Table) (sizes, error) {
	found := sizes{chains: map[string]int{}, sets: map[string]int{}}
	count := func(chain *netlink.AttributeDecoder) { found.chains[chain.String()]++ }
	ours := netlink.Attribute{Type: unix.NFTA_RULE_TABLE, Data: []byte(t.name + "\x00")}
	if err := t.ask(unix.NFT_MSG_GETRULE, netlink.Dump, unix.NFTA_RULE_CHAIN, count, ours); err != nil {
		return found, fmt.Errorf("list the rules: %w", err)
	}
	delete(found.chains, revisionChain)
	sets, err := t.reader.GetSets(table)
	if err != nil {
		return found, fmt.Errorf("list the sets: %w", err)
	}
	for _, s := range sets {
		if s.Anonymous {
			continue
		}
		elements, err := t.reader.GetSetElements(s)
		if err != nil {
			return found, fmt.Errorf("list the elements of %s: %w", s.Name, err)
		}
		found.sets[s.Name] = len(elements)
	}
	return found, nil
}

func (t *nftTable) removeFilter() error { return nft.DeleteTable(nftables.TableFamilyINet, t.name) }

func (t *nftTable) replaceFilter(ctx context.Context, f filter) error {
	tx := t.writer.NewTransaction()
	// Adding it first lets the deletion succeed whether it was there or not.
	tx.Add(&knftables.Table{})
	tx.Delete(&knftables.Table{})
	if revision := f.revision(); revision != "" {
		tx.Add(&knftables.Table{})
		tx.Add(&knftables.Chain{Name: revisionChain})
		tx.Add(&knftables.Rule{Chain: revisionChain, Rule: "return", Comment: new(revision + " " + f.sizes().digest())})
	}
	for _, s := range f.sets {
		tx.Add(&knftables.Set{Name: s.name, TypeOf: s.typeOf})
		for _, element := range s.elements {
			tx.Add(&knftables.Element{Set: s.name, Key: []string{element}})
		}
	}
	for _, c := range f.chains {
		if c.hook == "" {
			tx.Add(&knftables.Chain{Name: c.name})
		} else {
			tx.Add(&knftables.Chain{
				Name:     c.name,
				Type:     new(knftables.BaseChainType(c.kind)),
				Hook:     new(knftables.BaseChainHook(c.hook)),
				Priority: new(knftables.BaseChainPriority(c.priority)),
			})
		}
		for _, rule := range c.rules {
			tx.Add(&knftables.Rule{Chain: c.name, Rule: rule})
		}
	}
	return t.writer.Run(ctx, tx)
}
