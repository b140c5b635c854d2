// Package wire converts between Go values and the Protocol Buffers that peers send and store.
package wire

import "google.golang.org/protobuf/proto"

// Encode is for messages whose strings were checked to be UTF-8 on their way in.
// Nothing else can make encoding fail.
func Encode(m proto.Message) []byte {
	raw, _ := proto.Marshal(m)
	return raw
}

// Bytes returns peer IDs as a repeated bytes field holds them.
func Bytes[ID ~string](ids []ID) [][]byte {
	raw := make([][]byte, len(ids))
	for i, id := range ids {
		raw[i] = []byte(id)
	}
	return raw
}

// IDs undoes Bytes. It checks nothing.
func IDs[ID ~string](raw [][]byte) []ID {
	ids := make([]ID, len(raw))
	for i, id := range raw {
		ids[i] = ID(id)
	}
	return ids
}
