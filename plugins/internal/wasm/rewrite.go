package wasm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// maxImageBytes bounds the zeros that joining segments may add.
const maxImageBytes = 16 << 20

var errMalformed = errors.New("it is not valid WebAssembly 2.0")

// rewritten returns a module that does the same, but can always be stopped, keeps
// to the meter's limit, and starts sooner.
func rewritten(module []byte, m *meter) (out []byte, err error) {
	r, numbered := &reader{rest: module}, false
	out = bytes.Clone(r.take(headerBytes))
	if !bytes.HasPrefix(out, []byte("\x00asm")) {
		return nil, errMalformed
	}
	for len(r.rest) > 0 && err == nil {
		id, section := r.byte(), r.take(r.number())
		in := &reader{rest: section}
		if id >= exportSection && !m.declared {
			out = appendSized(append(out, globalSection), m.withGlobals(&reader{rest: []byte{0}}))
		}
		switch id {
		case typeSection:
			m.readTypes(in)
		case functionSection:
			m.readFunctions(in)
		case tableSection:
			m.readTables(in)
		case globalSection:
			section = m.withGlobals(in)
		case exportSection:
			section = m.withExport(in)
		case codeSection:
			section, err = rewrittenCode(in, m)
		case dataCountSection: // the code may name segments by number
			numbered = true
		case dataSection:
			if !numbered {
				section = joined(section)
			}
		}
		if r.failed || in.failed {
			return nil, errMalformed
		}
		out = appendSized(append(out, id), section)
	}
	return out, err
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

func rewrittenCode(r *reader, m *meter) ([]byte, error) {
	if r.number() != uint64(len(m.types)) {
		return nil, errMalformed
	}
	out := binary.AppendUvarint(make([]byte, 0, len(r.rest)+len(r.rest)/8), uint64(len(m.types)))
	for _, kind := range m.types {
		if kind >= uint64(len(m.params)) {
			return nil, errMalformed
		}
		body, err := rewrittenBody(&reader{rest: r.take(r.number())}, m.params[kind], m)
		if err != nil {
			return nil, err
		}
		out = appendSized(out, body)
	}
	if len(r.rest) > 0 {
		return nil, errMalformed
	}
	return out, nil
}

// rewrittenBody meters a function, and puts an empty loop at its start unless it has
// one. The runtime looks at a call's context only at the top of a loop, so without
// this a guest that branches by recursion alone could never be stopped.
func rewrittenBody(r *reader, locals uint64, m *meter) ([]byte, error) {
	groups := r.number()
	declarations := r.rest
	for i := uint64(0); i < groups && !r.failed; i++ {
		locals += min(r.number(), maxLocals+1)
		r.take(1)
	}
	if locals > maxLocals {
		return nil, fmt.Errorf("a function has more than the limit of %d locals", maxLocals)
	}
	declarations = declarations[:len(declarations)-len(r.rest)]
	var added, loop []byte
	if !startsWithLoop(r.rest) {
		loop = []byte{opLoop, noValues, opEnd}
	}
	code, calls := m.instrument(r, locals)
	if r.failed {
		return nil, errMalformed
	}
	if calls {
		groups, added = groups+1, []byte{1, typeI64}
	}
	return slices.Concat(binary.AppendUvarint(nil, groups), declarations, added, loop, code), nil
}

// startsWithLoop looks past the straight-line prologue that Go's compiler writes.
func startsWithLoop(code []byte) bool {
	r := &reader{rest: code}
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
