package api

import "unicode/utf8"

// Limits on input. A request past one is refused with ErrInvalid.
const (
	MaxNameBytes  = 1 << 10  // a name or a request id
	MaxAttrsBytes = 16 << 10 // the attributes of one resource, or the labels of one peer
	MaxValueBytes = 4 << 20  // one object's value, or one call's arguments
	MaxTxnObjects = 1000     // the objects that one transaction touches
	MaxTxnBytes   = 16 << 20 // the values that one transaction writes
)

// MaxTxnReadBytes bounds the values that one transaction looks at, whether or not it returns them.
const MaxTxnReadBytes = 64 << 20

// MaxLargeValueBytes bounds a value that is streamed, and stored in fragments.
const MaxLargeValueBytes = 1 << 30

// MaxPluginBytes bounds a WebAssembly module.
const MaxPluginBytes = 32 << 20

// MaxExprBytes bounds an expression, such as that of `peer find`.
const MaxExprBytes = 4 << 10

// MainGroup is the replica group that every network has.
const MainGroup = "main"

// EtcdGroup is the group behind the etcd API, unless another is named.
const EtcdGroup = "etcd"

// CheckName refuses a name that is empty, too long or not UTF-8. what says
// what is being named, such as "object".
func CheckName(what, name string) error {
	switch {
	case name == "":
		return Errorf(ErrInvalid, "the %s name is empty", what)
	case len(name) > MaxNameBytes:
		return Errorf(ErrInvalid, "the %s name has %d bytes; the limit is 1 KiB", what, len(name))
	case !utf8.ValidString(name):
		return Errorf(ErrInvalid, "the %s name %q is not UTF-8", what, name)
	}
	return nil
}
