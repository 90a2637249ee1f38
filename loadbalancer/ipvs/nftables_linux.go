package ipvs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"sigs.k8s.io/knftables"
)

// revisionChain is never jumped to. Its one rule carries the revision, and goes
// with any flush of the table.
const revisionChain = "revision"

// nftTable writes through the nft program, which knows the syntax, and polls
// through netlink, which costs no process.
type nftTable struct {
	name   string
	writer knftables.Interface
	reader *nftables.Conn
}

func openTable(dir string) (t nftTable, err error) {
	// Two agents on one host have two folders, and so two tables.
	t.name = regexp.MustCompile(`[^A-Za-z0-9_-]`).ReplaceAllString(filepath.Base(dir), "_")
	if !strings.HasPrefix(t.name, "holdfast") {
		t.name = "holdfast-" + t.name
	}
	if t.writer, err = knftables.New(knftables.InetFamily, t.name); err == nil {
		t.reader, err = nftables.New(nftables.AsLasting())
	}
	if err != nil {
		return t, fmt.Errorf("nftables is not usable: %w", err)
	}
	return t, nil
}

func (t nftTable) closeTable() error {
	if t.reader == nil {
		return nil
	}
	return t.reader.CloseLasting()
}

func (t nftTable) filterRevision() (string, error) {
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: t.name}
	rules, err := t.reader.GetRules(table, &nftables.Chain{Table: table, Name: revisionChain})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if len(rules) == 0 {
		return "", nil
	}
	revision, _ := userdata.GetString(rules[0].UserData, userdata.TypeComment)
	return revision, nil
}

func (t nftTable) replaceFilter(ctx context.Context, f filter) error {
	tx := t.writer.NewTransaction()
	// Adding it first lets the deletion succeed whether it was there or not.
	tx.Add(&knftables.Table{})
	tx.Delete(&knftables.Table{})
	if revision := f.revision(); revision != "" {
		tx.Add(&knftables.Table{})
		tx.Add(&knftables.Chain{Name: revisionChain})
		tx.Add(&knftables.Rule{Chain: revisionChain, Rule: "return", Comment: &revision})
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
