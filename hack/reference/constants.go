package main

import (
	"fmt"
	"go/ast"
	"strings"
)

// A constant is a string constant, with its comment after its name.
type constant struct{ value, comment string }

// constants returns a file's string constants whose names start with a word.
func constants(path, word string) ([]constant, error) {
	specs, err := find[*ast.ValueSpec](path)
	if err != nil {
		return nil, err
	}
	var found []constant
	for _, spec := range specs {
		name := spec.Names[0].Name
		if !strings.HasPrefix(strings.ToLower(name), word) || len(spec.Values) != 1 {
			continue
		}
		value, isString := literal(spec.Values[0])
		comment, documented := strings.CutPrefix(spec.Doc.Text(), name+" ")
		if !isString || !documented {
			return nil, fmt.Errorf("%s: %s must be a string literal, with a comment that starts with its name",
				path, name)
		}
		found = append(found, constant{value: value, comment: comment})
	}
	return found, nil
}

func annotations(path string) ([]row, error) {
	found, err := constants(path, "annotation")
	var rows []row
	for _, c := range found {
		rows = append(rows, row{code(c.value), sentence(c.comment)})
	}
	return rows, err
}

func reasons() ([]row, error) {
	found, err := constants("loadbalancer/reason.go", "reason")
	var rows []row
	for _, c := range found {
		kind, meaning, ok := strings.Cut(c.comment, ") ")
		if !ok || !strings.HasPrefix(kind, "(") {
			return nil, fmt.Errorf("the comment on %s must give the type in parentheses after the name", c.value)
		}
		rows = append(rows, row{code(c.value), kind[1:], sentence(meaning)})
	}
	return rows, err
}

// sentence makes a table's cell of a comment that has lost its subject.
func sentence(predicate string) string {
	text := strings.TrimPrefix(predicate, "is ")
	return strings.ToUpper(text[:1]) + text[1:]
}
