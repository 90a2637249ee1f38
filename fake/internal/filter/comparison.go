package filter

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var comparison = regexp.MustCompile(`^([\w.-]+)\s*(!=|>=|<=|[=<>:])\s*("(?:[^"\\]|\\.)*"|'[^']*'|[^\s()"']+)`)

// parser reads the AIP-160 form, in which OR binds more tightly than AND.
type parser struct {
	rest     string
	resource reflect.Type
}

func parseComparisons(expression string, t reflect.Type) (predicate, error) {
	p := parser{rest: expression, resource: t}
	matches, err := p.conjunction()
	if err == nil && p.rest != "" {
		return nil, errUnbalanced
	}
	return matches, err
}

func (p *parser) accept(token string) bool {
	rest, ok := strings.CutPrefix(p.rest, token)
	p.rest = strings.TrimSpace(rest)
	return ok
}

func (p *parser) conjunction() (predicate, error) {
	var terms []predicate
	for {
		term, err := p.disjunction()
		if err != nil {
			return nil, err
		}
		terms = append(terms, term)
		if p.rest == "" || p.rest[0] == ')' {
			return all(terms), nil
		}
		p.accept("AND")
	}
}

func (p *parser) disjunction() (predicate, error) {
	var terms []predicate
	for more := true; more; more = p.accept("OR") {
		term, err := p.term()
		if err != nil {
			return nil, err
		}
		terms = append(terms, term)
	}
	return func(v reflect.Value) bool {
		return slices.ContainsFunc(terms, func(term predicate) bool { return term(v) })
	}, nil
}

func (p *parser) term() (predicate, error) {
	if p.accept("(") {
		inner, err := p.conjunction()
		if err == nil && !p.accept(")") {
			return nil, errUnbalanced
		}
		return inner, err
	}
	parts := comparison.FindStringSubmatch(p.rest)
	if parts == nil {
		return nil, errors.New("expected FIELD OPERATOR VALUE")
	}
	p.accept(parts[0])
	field, err := parsePath(parts[1], p.resource)
	if err != nil {
		return nil, err
	}
	operator, literal := parts[2], strings.ReplaceAll(unquote(parts[3]), `\"`, `"`)
	test, err := valueTest(operator, literal)
	if err != nil {
		return nil, err
	}
	want := operator != "!="
	return func(v reflect.Value) bool { return field.anyValue(v, test) == want }, nil
}

func valueTest(operator, literal string) (func(string) bool, error) {
	if operator == ":" && literal == "*" {
		return func(value string) bool { return value != "" }, nil
	}
	if strings.ContainsAny(operator, "<>") {
		return func(value string) bool {
			sign := "<=>"[order(value, literal)+1]
			return strings.IndexByte(operator, sign) >= 0
		}, nil
	}
	glob, err := regexp.Compile("^" + strings.ReplaceAll(regexp.QuoteMeta(literal), `\*`, ".*") + "$")
	if err != nil {
		return nil, fmt.Errorf("reading the value: %w", err)
	}
	return glob.MatchString, nil
}

// order compares two values as numbers if both are, and as text otherwise.
func order(a, b string) int {
	x, errA := strconv.ParseFloat(a, 64)
	y, errB := strconv.ParseFloat(b, 64)
	if errA != nil || errB != nil {
		return strings.Compare(a, b)
	}
	return cmp.Compare(x, y)
}
