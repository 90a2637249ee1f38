// Package schema copies, compares and encodes the structs of the generated
// Compute client by reflection, addressing their fields by JSON name.
package schema

import (
	"reflect"
	"slices"
	"strings"
)

// Field is a struct field that appears in JSON.
type Field struct {
	Name   string // in JSON
	Index  int
	goName string
	quoted bool // 64-bit integers travel as strings
}

func describe(f reflect.StructField) (_ Field, encoded bool) {
	name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
	field := Field{Name: name, Index: f.Index[0], goName: f.Name, quoted: strings.Contains(options, "string")}
	return field, name != "" && name != "-"
}

func fieldsOf(t reflect.Type) []Field {
	fields := make([]Field, 0, t.NumField())
	for f := range t.Fields() {
		if field, encoded := describe(f); encoded {
			fields = append(fields, field)
		}
	}
	return fields
}

// Lookup finds the field of t that has the given JSON name.
func Lookup(t reflect.Type, name string) (Field, bool) {
	if t.Kind() != reflect.Struct || name == "" {
		return Field{}, false
	}
	// The client's Go names are the JSON names with a capital, which spares a search.
	if f, found := t.FieldByName(strings.ToUpper(name[:1]) + name[1:]); found && len(f.Index) == 1 {
		if field, _ := describe(f); field.Name == name {
			return field, true
		}
	}
	for _, field := range fieldsOf(t) {
		if field.Name == name {
			return field, true
		}
	}
	return Field{}, false
}

// Element strips pointers and slices from t.
func Element(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	return t
}

// Clone returns a copy of *v that shares no mutable memory with it.
func Clone[T any](v *T) *T {
	clone := *v
	detach(reflect.ValueOf(&clone).Elem())
	return &clone
}

// detach replaces everything that v points to with a copy.
func detach(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		//nolint:modernize // Value.Fields also describes each field, which slows every copy.
		for i := range v.NumField() {
			detach(v.Field(i))
		}
	case kind == reflect.Pointer && !v.IsNil():
		clone := reflect.New(v.Type().Elem())
		clone.Elem().Set(v.Elem())
		detach(clone.Elem())
		v.Set(clone)
	case kind == reflect.Slice && !v.IsNil():
		clone := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		reflect.Copy(clone, v)
		if v.Type().Elem().Kind() != reflect.String {
			for i := range clone.Len() {
				detach(clone.Index(i))
			}
		}
		v.Set(clone)
	case kind == reflect.Map && !v.IsNil():
		clone := reflect.MakeMapWithSize(v.Type(), v.Len())
		for key, value := range v.Seq2() {
			element := reflect.New(value.Type()).Elem()
			element.Set(value)
			detach(element)
			clone.SetMapIndex(key, element)
		}
		v.Set(clone)
	}
}

// Differences lists the JSON names of the top-level fields in which a and b
// differ. The order of a list of strings does not count.
func Differences[T any](a, b *T) []string {
	left, right := reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem()
	var names []string
	for _, f := range fieldsOf(left.Type()) {
		if !equal(left.Field(f.Index), right.Field(f.Index)) {
			names = append(names, f.Name)
		}
	}
	return names
}

func equal(a, b reflect.Value) bool {
	if isEmpty(a) && isEmpty(b) {
		return true
	}
	if left, ok := reflect.TypeAssert[[]string](a); ok {
		right, _ := reflect.TypeAssert[[]string](b)
		return slices.Equal(slices.Sorted(slices.Values(left)), slices.Sorted(slices.Values(right)))
	}
	return reflect.DeepEqual(a.Interface(), b.Interface())
}

func isEmpty(v reflect.Value) bool {
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		return v.Len() == 0
	}
	return v.IsZero()
}
