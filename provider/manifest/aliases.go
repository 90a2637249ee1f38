package manifest

import (
	"bytes"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// nodeSize is what each YAML node counts for besides its text, so that many tiny values add up too.
const nodeSize = 16

var errAliases = fmt.Errorf("its YAML aliases stand for more than %d MiB", maxSize>>20)

// An aliasBudget bounds what the aliases of one file stand for. The YAML library
// bounds only their number, so a large anchor with many aliases would fill the memory.
type aliasBudget struct {
	spent int
	// sizes holds the expanded size of each anchor of the current document.
	sizes map[*yaml.Node]int
}

// charge adds up a document's aliases without expanding them.
func (b *aliasBudget) charge(document []byte) error {
	if !bytes.ContainsRune(document, '&') || !bytes.ContainsRune(document, '*') {
		return nil
	}
	var root yaml.Node
	if err := yaml.Unmarshal(document, &root); err != nil {
		return err
	}
	b.sizes = map[*yaml.Node]int{}
	_, err := b.measure(&root)
	return err
}

func (b *aliasBudget) measure(node *yaml.Node) (int, error) {
	if node.Kind == yaml.AliasNode {
		// An anchor that has no size yet contains this alias, and so has no end.
		size, measured := b.sizes[node.Alias]
		b.spent += size
		if !measured || b.spent > maxSize {
			return 0, errAliases
		}
		return size, nil
	}
	size := nodeSize + len(node.Value)
	for _, child := range node.Content {
		childSize, err := b.measure(child)
		if err != nil {
			return 0, err
		}
		size += childSize
	}
	if node.Anchor != "" {
		b.sizes[node] = size
	}
	return size, nil
}
