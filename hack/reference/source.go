package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
)

// find returns the nodes of one type in a Go file, or in those under a folder
// that are not tests.
func find[N ast.Node](root string) ([]N, error) {
	var nodes []N
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			if wanted, ok := node.(N); ok {
				nodes = append(nodes, wanted)
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read the code: %w", err)
	}
	return nodes, nil
}

// literal returns the value of a string literal, or of several joined by +, and whether the expression is that.
func literal(expr ast.Expr) (string, bool) {
	if sum, ok := expr.(*ast.BinaryExpr); ok && sum.Op == token.ADD {
		left, leftOK := literal(sum.X)
		right, rightOK := literal(sum.Y)
		return left + right, leftOK && rightOK
	}
	basic, ok := expr.(*ast.BasicLit)
	if !ok || basic.Kind != token.STRING {
		return "", false
	}
	text, err := strconv.Unquote(basic.Value)
	return text, err == nil
}

// callee returns F for a call of x.F, and otherwise "".
func callee(call *ast.CallExpr) string {
	if selector, ok := call.Fun.(*ast.SelectorExpr); ok {
		return selector.Sel.Name
	}
	return ""
}
