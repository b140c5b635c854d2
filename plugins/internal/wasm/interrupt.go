package wasm

import (
	"bytes"
	"encoding/binary"
)

// From the WebAssembly binary format.
const (
	headerBytes = 8
	codeSection = 10

	opBlock, opLoop, opEnd, opLocalSet, opGlobalGet = 0x02, 0x03, 0x0b, 0x21, 0x23
	noValues                                        = 0x40
)

// interruptible returns the module with an empty loop at the start of each
// function that does not start with a loop. The runtime looks at a call's
// context only at the top of a loop, so without this a guest that branches by
// recursion alone could never be stopped. A malformed module is returned as it
// is, for the compiler to refuse.
func interruptible(module []byte) []byte {
	r := &reader{rest: module}
	out := bytes.Clone(r.take(headerBytes))
	for len(r.rest) > 0 {
		id, section := r.take(1), r.take(r.number())
		if !r.failed && id[0] == codeSection {
			var ok bool
			if section, ok = withLoops(section); !ok {
				return module
			}
		}
		out = appendSized(append(out, id...), section)
	}
	if r.failed {
		return module
	}
	return out
}

func withLoops(section []byte) (out []byte, ok bool) {
	r := &reader{rest: section}
	count := r.number()
	out = binary.AppendUvarint(make([]byte, 0, len(section)+len(section)/16), count)
	for ; count > 0 && !r.failed; count-- {
		body := r.take(r.number())
		code := &reader{rest: body}
		for locals := code.number(); locals > 0 && !code.failed; locals-- {
			code.number()
			code.take(1)
		}
		if code.failed {
			return nil, false
		}
		if at := len(body) - len(code.rest); !code.startsWithLoop() {
			body = append(append(body[:at:at], opLoop, noValues, opEnd), body[at:]...)
		}
		out = appendSized(out, body)
	}
	return out, !r.failed && len(r.rest) == 0
}

func appendSized(to, data []byte) []byte {
	return append(binary.AppendUvarint(to, uint64(len(data))), data...)
}

// reader consumes bytes. Once it has failed, it is empty.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) take(n uint64) (taken []byte) {
	if n > uint64(len(r.rest)) {
		r.rest, r.failed = nil, true
		return nil
	}
	taken, r.rest = r.rest[:n], r.rest[n:]
	return taken
}

func (r *reader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.rest, r.failed = nil, true
		return 0
	}
	r.take(uint64(size))
	return n
}

// startsWithLoop looks past the straight-line prologue that Go's compiler writes.
func (r *reader) startsWithLoop() bool {
	for len(r.rest) > 0 {
		switch op := r.take(1)[0]; op {
		case opBlock, opLocalSet, opGlobalGet:
			r.number()
		default:
			return op == opLoop
		}
	}
	return false
}
