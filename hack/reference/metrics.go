package main

import (
	"fmt"
	"go/ast"
	"regexp"
	"strings"
)

// metrics lists the metrics that are made under a folder, with either
// component-base's constructors or Prometheus's.
func metrics(folder string) ([]row, error) {
	calls, err := find[*ast.CallExpr](folder)
	if err != nil {
		return nil, err
	}
	constructor := regexp.MustCompile(`^New(Counter|Gauge|Histogram|Summary)(Vec|Func)?$`)
	var rows []row
	for _, call := range calls {
		kind := constructor.FindStringSubmatch(callee(call))
		if kind == nil {
			continue
		}
		options, labels := literalsIn(call)
		if options["Name"] == "" || options["Help"] == "" {
			return nil, fmt.Errorf("%s: a call of %s lacks a literal Name or Help", folder, kind[0])
		}
		name := options["Name"]
		for _, prefix := range []string{options["Subsystem"], options["Namespace"]} {
			if prefix != "" {
				name = prefix + "_" + name
			}
		}
		rows = append(rows, row{code(name), strings.ToLower(kind[1]), code(labels...), options["Help"]})
	}
	return rows, nil
}

// literalsIn returns the strings in a call's composite literals: the fields of
// structs by name, and the elements of slices.
func literalsIn(call *ast.CallExpr) (fields map[string]string, elements []string) {
	fields = map[string]string{}
	for node := range ast.Preorder(call) {
		composite, ok := node.(*ast.CompositeLit)
		if !ok {
			continue
		}
		for _, element := range composite.Elts {
			if field, ok := element.(*ast.KeyValueExpr); ok {
				fields[fmt.Sprint(field.Key)], _ = literal(field.Value)
			} else if text, ok := literal(element); ok {
				elements = append(elements, text)
			}
		}
	}
	return fields, elements
}
