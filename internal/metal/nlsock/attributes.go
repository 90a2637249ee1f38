// Package nlsock is a netlink socket for tables of several hundred thousand entries.
//
// The netlink libraries allocate for each message and attribute, and cannot read without waiting. A director reads
// several notifications for every connection, on a timer, so that cost would show in its rate of new connections.
package nlsock

import (
	"encoding/binary"
	"iter"
)

const (
	attributeHeader = 4
	nestedFlag      = 0x8000
	typeMask        = 0x3fff
)

func aligned(length int) int { return (length + 3) &^ 3 }

// Attributes yields the type and the value of each attribute. It stops at one that is cut short.
func Attributes(data []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for len(data) >= attributeHeader {
			length := int(binary.NativeEndian.Uint16(data))
			if length < attributeHeader || length > len(data) ||
				!yield(binary.NativeEndian.Uint16(data[2:])&typeMask, data[attributeHeader:length]) {
				return
			}
			data = data[min(aligned(length), len(data)):]
		}
	}
}

// Find returns the value at a path of nested attributes, or nil.
func Find(data []byte, path ...uint16) []byte {
	if len(path) == 0 {
		return data
	}
	for kind, value := range Attributes(data) {
		if kind == path[0] {
			return Find(value, path[1:]...)
		}
	}
	return nil
}

// Number decodes a value in network byte order, as netfilter sends them. A missing value is 0.
func Number[T uint8 | uint16 | uint32 | uint64](value []byte) T {
	var number uint64
	for _, octet := range value {
		number = number<<8 | uint64(octet)
	}
	return T(number)
}

// Attribute encodes an attribute.
func Attribute(kind uint16, value ...byte) []byte {
	length := attributeHeader + len(value)
	out := make([]byte, aligned(length))
	binary.NativeEndian.PutUint16(out, uint16(length&0xffff))
	binary.NativeEndian.PutUint16(out[2:], kind)
	copy(out[attributeHeader:], value)
	return out
}

// Nested encodes an attribute that holds others.
func Nested(kind uint16, attributes ...[]byte) []byte {
	var value []byte
	for _, attribute := range attributes {
		value = append(value, attribute...)
	}
	return Attribute(kind|nestedFlag, value...)
}

// Uint16 encodes an attribute in network byte order.
func Uint16(kind, value uint16) []byte {
	return Attribute(kind, binary.BigEndian.AppendUint16(nil, value)...)
}

// Uint32 encodes an attribute in network byte order.
func Uint32(kind uint16, value uint32) []byte {
	return Attribute(kind, binary.BigEndian.AppendUint32(nil, value)...)
}

// String encodes an attribute that ends in a zero byte.
func String(kind uint16, value string) []byte { return Attribute(kind, append([]byte(value), 0)...) }
