// Package filter evaluates the "filter" parameter of Compute's list methods, in
// its regular-expression form (name eq "a.*") and its AIP-160 form
// (name = "a" OR priority > 10).
package filter

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
)

var (
	// The whole of an expression with one comparison needs no parentheses.
	bareRegexTerm = regexp.MustCompile(`^([\w.-]+)\s+(eq|ne)\s+(.+)$`)
	regexForm     = regexp.MustCompile(`^\(?\s*[\w.-]+\s+(eq|ne)\s`)

	errUnbalanced = errors.New("unbalanced parentheses")
)

type predicate func(reflect.Value) bool

// Parse compiles an expression over the fields of T. The empty one matches everything.
func Parse[T any](expression string) (func(*T) bool, error) {
	expression = strings.TrimSpace(expression)
	if expression == "" {
		return func(*T) bool { return true }, nil
	}
	parse := parseComparisons
	if IsRegexForm(expression) {
		parse = parseRegexTerms
	}
	matches, err := parse(expression, reflect.TypeFor[T]())
	if err != nil {
		return nil, fmt.Errorf("filter %q: %w", expression, err)
	}
	return func(v *T) bool { return matches(reflect.ValueOf(v)) }, nil
}

// IsRegexForm reports whether the expression compares with eq or ne.
func IsRegexForm(expression string) bool {
	return regexForm.MatchString(strings.TrimSpace(expression))
}

func parseRegexTerms(expression string, t reflect.Type) (predicate, error) {
	if !strings.HasPrefix(expression, "(") {
		return parseRegexTerm(expression, t)
	}
	var terms []predicate
	for expression != "" {
		end := closingParenthesis(expression)
		if end < 0 {
			return nil, errUnbalanced
		}
		term, err := parseRegexTerm(strings.TrimSpace(expression[1:end]), t)
		if err != nil {
			return nil, err
		}
		terms = append(terms, term)
		expression = strings.TrimSpace(expression[end+1:])
	}
	return all(terms), nil
}

// closingParenthesis finds the partner of the parenthesis that opens s, or -1.
func closingParenthesis(s string) int {
	if s[0] != '(' {
		return -1
	}
	depth := 0
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '(':
			depth++
		case ')':
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return -1
}

func parseRegexTerm(term string, t reflect.Type) (predicate, error) {
	parts := bareRegexTerm.FindStringSubmatch(term)
	if parts == nil {
		return nil, fmt.Errorf("%q is not of the form FIELD eq|ne REGEX", term)
	}
	path, err := parsePath(parts[1], t)
	if err != nil {
		return nil, err
	}
	pattern, err := regexp.Compile("^(?:" + unquote(parts[3]) + ")$")
	if err != nil {
		return nil, fmt.Errorf("compiling the pattern: %w", err)
	}
	want := parts[2] == "eq"
	return func(v reflect.Value) bool { return path.anyValue(v, pattern.MatchString) == want }, nil
}

func unquote(s string) string {
	if len(s) >= 2 && (s[0] == '"' || s[0] == '\'') && s[len(s)-1] == s[0] {
		return s[1 : len(s)-1]
	}
	return s
}

func all(terms []predicate) predicate {
	return func(v reflect.Value) bool {
		for _, term := range terms {
			if !term(v) {
				return false
			}
		}
		return true
	}
}
