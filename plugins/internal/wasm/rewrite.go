package wasm

import (
	"bytes"
	"encoding/binary"
)

// From the WebAssembly binary format.
const (
	headerBytes                                = 8
	codeSection, dataSection, dataCountSection = 10, 11, 12

	opBlock, opLoop, opEnd, opLocalSet, opGlobalGet, opI32Const = 0x02, 0x03, 0x0b, 0x21, 0x23, 0x41
	noValues                                                    = 0x40
	signBit                                                     = 0x40 // of a number's last byte
)

// maxImageBytes bounds the zeros that joining segments may add.
const maxImageBytes = 16 << 20

// rewritten returns a module that does the same, but can always be stopped and
// starts sooner. A malformed one is returned as it is, for the compiler to refuse.
func rewritten(module []byte) []byte {
	r, numbered := &reader{rest: module}, false
	out := bytes.Clone(r.take(headerBytes))
	for len(r.rest) > 0 {
		id, section := r.take(1), r.take(r.number())
		ok := !r.failed
		switch {
		case ok && id[0] == codeSection:
			section, ok = withLoops(section)
		case ok && id[0] == dataCountSection: // the code may name segments by number
			numbered = true
		case ok && id[0] == dataSection && !numbered:
			section = joined(section)
		}
		if !ok {
			return module
		}
		out = appendSized(append(out, id...), section)
	}
	if r.failed {
		return module
	}
	return out
}

// joined makes one data segment of many. Go's linker starts a new one at every
// run of zeros, and copying tens of thousands one by one is a large part of
// making an instance. Any unusual section is returned as it is.
func joined(section []byte) []byte {
	var image []byte
	r := &reader{rest: section}
	for count := r.number(); count > 0; count-- {
		head, offset := r.take(2), r.number()
		negative := !r.failed && section[len(section)-len(r.rest)-1]&signBit != 0
		tail, data := r.take(1), r.take(r.number())
		if r.failed || head[0] != 0 || head[1] != opI32Const || negative || offset > maxImageBytes || tail[0] != opEnd {
			return section
		}
		image = append(image, make([]byte, max(0, int(offset)+len(data)-len(image)))...)
		copy(image[offset:], data)
	}
	if r.failed || len(r.rest) > 0 {
		return section
	}
	return appendSized([]byte{1, 0, opI32Const, 0, opEnd}, image) // one segment, at address 0
}

// withLoops puts an empty loop at the start of each function that does not start
// with one. The runtime looks at a call's context only at the top of a loop, so
// without this a guest that branches by recursion alone could never be stopped.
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
