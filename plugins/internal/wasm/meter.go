package wasm

import (
	"encoding/binary"
	"slices"
)

// The runtime lets a host bound only linear memory. A meter rewrites a module so
// that it counts what else it makes the runtime allocate, which is its stack, its
// tables and its references to functions, and traps when all together pass a limit.

// overheadExport names the global that holds the count.
const overheadExport = "kith_overhead"

const (
	// freeOverhead is allowed beside the limit, so that linear memory can reach that.
	freeOverhead = 256 << 10
	// The runtime moves a stack or a table as it grows, and the old copies wait for the collector.
	growthFactor               = 3
	entryBytes, referenceBytes = 8, 64
	// maxLocals is what browsers allow a function. The compiler takes memory for each.
	maxLocals = 50_000
)

// frameBytes estimates a function's frame, which only the compiler knows.
func frameBytes(locals, codeBytes int) int64 {
	const linkage, widestValue = 64, 16
	return int64(linkage + widestValue*locals + codeBytes/4)
}

type meter struct {
	limit int64
	// params has the number of parameters of each type, and types the type of each function.
	params, types []uint64
	tableBytes    int64
	// The globals that it adds begin at first.
	first    uint64
	declared bool
}

// The added globals, all of type i64.
const (
	overheadGlobal = iota
	depthGlobal    // the stack that is in use
	peakGlobal     // the most that has been
	scratchGlobal
	addedGlobals
)

func (m *meter) readTypes(r *reader) {
	for count := r.number(); count > 0 && !r.failed; count-- {
		r.take(1)
		m.params = append(m.params, uint64(len(r.take(r.number()))))
		r.take(r.number())
	}
}

func (m *meter) readFunctions(r *reader) {
	for count := r.number(); count > 0 && !r.failed; count-- {
		m.types = append(m.types, r.number())
	}
}

func (m *meter) readTables(r *reader) {
	const funcref, externref = 0x70, 0x6f
	for count := r.number(); count > 0 && !r.failed; count-- {
		if kind := r.byte(); kind != funcref && kind != externref {
			r.fail()
		}
		hasMax := r.byte() != 0
		m.tableBytes += int64(min(r.number(), 1<<32)) * entryBytes
		if hasMax {
			r.number()
		}
	}
}

// withGlobals returns the section of globals with the meter's own.
func (m *meter) withGlobals(r *reader) []byte {
	const mutable = 1
	m.first, m.declared = r.number(), true
	section := append(binary.AppendUvarint(nil, m.first+addedGlobals), r.rest...)
	for _, initial := range [addedGlobals]int64{overheadGlobal: m.tableBytes} {
		section = append(appendConst(append(section, typeI64, mutable), initial), opEnd)
	}
	return section
}

func (m *meter) withExport(r *reader) []byte {
	const globalKind = 3
	count := r.number()
	section := appendSized(append(binary.AppendUvarint(nil, count+1), r.rest...), []byte(overheadExport))
	return binary.AppendUvarint(append(section, globalKind), m.first+overheadGlobal)
}

func (m *meter) get(global uint64) []byte { return indexed(opGlobalGet, m.first+global) }

func (m *meter) set(global uint64) []byte { return indexed(opGlobalSet, m.first+global) }

// charge is code that takes a number of bytes off the operand stack, and counts them.
func (m *meter) charge() []byte {
	return slices.Concat(
		m.get(overheadGlobal), []byte{opI64Add}, m.set(overheadGlobal),
		[]byte{opMemorySize, 0, opI64ExtendU}, appendConst(nil, pageBytes), []byte{opI64Mul}, m.get(overheadGlobal), []byte{opI64Add},
		appendConst(nil, m.limit+freeOverhead), []byte{opI64GtS, opIf, noValues, opUnreachable, opEnd})
}

// enter is code that adds a frame to the stack, and keeps the new depth in a local.
func (m *meter) enter(local uint64, frame int64) []byte {
	depth := indexed(opLocalGet, local)
	return slices.Concat(
		m.get(depthGlobal), appendConst(nil, growthFactor*frame), []byte{opI64Add}, indexed(opLocalTee, local), m.set(depthGlobal),
		depth, m.get(peakGlobal), []byte{opI64GtS, opIf, noValues},
		depth, m.get(peakGlobal), []byte{opI64Sub}, depth, m.set(peakGlobal), m.charge(), []byte{opEnd})
}

// chargeGrowth goes before a table.grow, whose number of entries it leaves on the operand stack.
func (m *meter) chargeGrowth() []byte {
	return slices.Concat([]byte{opI64ExtendU}, m.set(scratchGlobal),
		m.get(scratchGlobal), appendConst(nil, growthFactor*entryBytes), []byte{opI64Mul}, m.charge(),
		m.get(scratchGlobal), []byte{opI32Wrap})
}

// instrument returns the code of a function that has so many locals, its parameters
// included. If that code calls others it needs one more local, of type i64.
func (m *meter) instrument(code *reader, locals uint64) (out []byte, calls bool) {
	frame, restoreDepth := frameBytes(int(locals), len(code.rest)), append(indexed(opLocalGet, locals), m.set(depthGlobal)...)
	out = make([]byte, 0, len(code.rest)+len(code.rest)/8)
	for len(code.rest) > 0 {
		start := code.rest
		op, index := code.instruction()
		switch {
		case op == opGlobalSet && index >= m.first, (op == opLocalSet || op == opLocalTee) && index >= locals:
			code.fail() // invalid, but for what the meter adds
		case op == opMisc && index == miscTableGrow:
			out = append(out, m.chargeGrowth()...)
		case op == opRefFunc:
			out = append(appendConst(out, referenceBytes), m.charge()...)
		}
		out = append(out, start[:len(start)-len(code.rest)]...)
		if op == opCall || op == opCallIndirect {
			out, calls = append(out, restoreDepth...), true
		}
	}
	if calls { // any other is on the stack only once
		out = append(m.enter(locals, frame), out...)
	}
	return out, calls
}
