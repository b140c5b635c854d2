package wasm

import "encoding/binary"

// From the binary format of WebAssembly 2.0.
const (
	headerBytes = 8

	typeSection, functionSection, tableSection, globalSection, exportSection = 1, 3, 4, 6, 7
	codeSection, dataSection, dataCountSection                               = 10, 11, 12

	opUnreachable, opBlock, opLoop, opIf, opEnd, opBr, opBrIf, opBrTable = 0x00, 0x02, 0x03, 0x04, 0x0b, 0x0c, 0x0d, 0x0e
	opCall, opCallIndirect, opSelectTyped                                = 0x10, 0x11, 0x1c
	opLocalGet, opLocalSet, opLocalTee, opGlobalGet, opGlobalSet         = 0x20, 0x21, 0x22, 0x23, 0x24
	opTableSet, opI32Load, opI64Store32, opMemorySize, opMemoryGrow      = 0x26, 0x28, 0x3e, 0x3f, 0x40
	opI32Const, opI64Const, opF32Const, opF64Const                       = 0x41, 0x42, 0x43, 0x44
	opI64GtS, opI64Add, opI64Sub, opI64Mul, opI32Wrap, opI64ExtendU      = 0x55, 0x7c, 0x7d, 0x7e, 0xa7, 0xad
	opRefNull, opRefFunc, opMisc, opVector                               = 0xd0, 0xd2, 0xfc, 0xfd

	miscTableGrow     = 15
	noValues, typeI64 = 0x40, 0x7e
	signBit, moreBit  = 0x40, 0x80 // of a byte of a number
)

func appendSized(to, data []byte) []byte {
	return append(binary.AppendUvarint(to, uint64(len(data))), data...)
}

func indexed(op byte, index uint64) []byte { return binary.AppendUvarint([]byte{op}, index) }

// appendConst appends an i64.const that is not negative.
func appendConst(to []byte, n int64) []byte {
	to = binary.AppendUvarint(append(to, opI64Const), uint64(n))
	if to[len(to)-1]&signBit != 0 {
		to[len(to)-1] |= moreBit
		to = append(to, 0)
	}
	return to
}

// reader consumes bytes. Once it has failed, it is empty.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) fail() { r.rest, r.failed = nil, true }

func (r *reader) take(n uint64) (taken []byte) {
	if n > uint64(len(r.rest)) {
		r.fail()
		return nil
	}
	taken, r.rest = r.rest[:n], r.rest[n:]
	return taken
}

func (r *reader) byte() byte {
	if taken := r.take(1); taken != nil {
		return taken[0]
	}
	return 0
}

func (r *reader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.fail()
		return 0
	}
	r.take(uint64(size))
	return n
}

// skipNumbers also takes signed ones.
func (r *reader) skipNumbers(count uint64) {
	for count > 0 && !r.failed {
		if r.byte()&moreBit == 0 {
			count--
		}
	}
}

// instruction consumes one, and returns its opcode with the index or the second
// opcode that follows it, if any. It leaves unknown opcodes to the compiler.
func (r *reader) instruction() (op byte, index uint64) {
	switch op = r.byte(); {
	case op == opBlock, op == opLoop, op == opIf, op == opI32Const, op == opI64Const, op == opRefNull:
		r.skipNumbers(1)
	case op == opBr, op == opBrIf, op == opCall, opLocalGet <= op && op <= opTableSet, op == opMemorySize, op == opMemoryGrow, op == opRefFunc:
		index = r.number()
	case op == opCallIndirect, opI32Load <= op && op <= opI64Store32:
		r.skipNumbers(2)
	case op == opBrTable:
		r.skipNumbers(r.number() + 1)
	case op == opSelectTyped:
		r.take(r.number())
	case op == opF32Const:
		r.take(4)
	case op == opF64Const:
		r.take(8)
	case op == opMisc:
		index = r.number()
		r.skipMisc(index)
	case op == opVector:
		r.skipVector(r.number())
	}
	return op, index
}

func (r *reader) skipMisc(op uint64) {
	const memoryInit, memoryCopy, tableInit, tableCopy = 8, 10, 12, 14
	switch {
	case op == memoryInit, op == memoryCopy, op == tableInit, op == tableCopy:
		r.skipNumbers(2)
	case op > memoryInit:
		r.skipNumbers(1)
	}
}

func (r *reader) skipVector(op uint64) {
	const store, constant, shuffle, firstLane, lastLane, firstLoadLane, lastStoreLane, lastLoadZero = 11, 12, 13, 21, 34, 84, 91, 93
	if op <= store || firstLoadLane <= op && op <= lastLoadZero {
		r.skipNumbers(2)
	}
	switch {
	case op == constant, op == shuffle:
		r.take(16)
	case firstLane <= op && op <= lastLane, firstLoadLane <= op && op <= lastStoreLane:
		r.take(1)
	}
}
