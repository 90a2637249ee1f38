package loadbalancer

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/google/go-cmp/cmp"
)

// shownItems bounds a printed list, since an Event holds about a kilobyte.
const shownItems = 8

// Difference is one field whose live value is not the wanted one.
type Difference struct {
	Field    string
	Old, New string
}

// String describes the difference in one line.
func (d Difference) String() string {
	if d.Old == "" {
		return fmt.Sprintf("%s %s", d.Field, d.New)
	}
	return fmt.Sprintf("%s %s -> %s", d.Field, d.Old, d.New)
}

// Compare lists the fields in which two normalised structs differ. Only
// fields with a `diff:"name"` tag count, and the tag names them.
func Compare[T any](live, wanted T) []Difference {
	var differences []Difference
	for name, pair := range taggedFields(live, wanted) {
		if !equal(pair[0], pair[1]) {
			differences = append(differences, Difference{Field: name, Old: show(pair[0]), New: show(pair[1])})
		}
	}
	return differences
}

// Describe lists the tagged fields that are set in a struct about to be created.
func Describe[T any](wanted T) []Difference {
	var nothing T
	differences := Compare(nothing, wanted)
	for i := range differences {
		differences[i].Old = ""
	}
	return differences
}

func taggedFields[T any](a, b T) func(yield func(string, [2]reflect.Value) bool) {
	return func(yield func(string, [2]reflect.Value) bool) {
		left, right := reflect.ValueOf(a), reflect.ValueOf(b)
		for i := range left.NumField() {
			name, tagged := left.Type().Field(i).Tag.Lookup("diff")
			if tagged && !yield(name, [2]reflect.Value{left.Field(i), right.Field(i)}) {
				return
			}
		}
	}
}

func equal(a, b reflect.Value) bool {
	// Nearly all fields are equal, and cmp starts a goroutine for each one that it compares.
	bothEmpty := a.Kind() == reflect.Slice && a.Len() == 0 && b.Len() == 0
	if bothEmpty || reflect.DeepEqual(a.Interface(), b.Interface()) {
		return true
	}
	// Values such as netip.Addr hide their fields, and == is right for them.
	byValue := cmp.FilterPath(
		func(path cmp.Path) bool { return path.Last().Type().Comparable() },
		cmp.Comparer(func(x, y any) bool { return x == y }),
	)
	return cmp.Equal(a.Interface(), b.Interface(), byValue)
}

func show(value reflect.Value) string {
	switch {
	case value.Kind() == reflect.Slice && value.Len() > 0:
		items := make([]string, 0, shownItems+1)
		for i := range min(value.Len(), shownItems) {
			items = append(items, fmt.Sprint(value.Index(i)))
		}
		if more := value.Len() - shownItems; more > 0 {
			items = append(items, fmt.Sprintf("and %d more", more))
		}
		return "[" + strings.Join(items, " ") + "]"
	case value.Kind() == reflect.Bool, value.CanInt():
		return fmt.Sprint(value)
	case value.Kind() == reflect.Slice, value.IsZero():
		return "(none)"
	default:
		return fmt.Sprint(value)
	}
}
