package wasm

import (
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"example.com/kith/api"
)

// assembled returns a plugin of one page and one table, whose only function is kith_call.
func assembled(tableEntries, locals uint64, code ...byte) []byte {
	section := func(id byte, parts ...[]byte) []byte { return appendSized([]byte{id}, slices.Concat(parts...)) }
	export := func(name string, kind byte) []byte { return append(appendSized(nil, []byte(name)), kind, 0) }
	body := slices.Concat([]byte{1}, binary.AppendUvarint(nil, locals), []byte{typeI64}, code, []byte{opEnd})
	return slices.Concat([]byte("\x00asm\x01\x00\x00\x00"),
		section(typeSection, []byte{1, 0x60, 0, 0}), section(functionSection, []byte{1, 0}),
		section(tableSection, []byte{1, 0x70, 0}, binary.AppendUvarint(nil, tableEntries)), section(5, []byte{1, 0, 1}),
		section(exportSection, []byte{3}, export(callExport, 0), export(describeExport, 0), export("memory", 2)),
		section(codeSection, []byte{1}, appendSized(nil, body)))
}

const opDrop = 0x1a

func withOneMiB(code []byte) Config {
	cfg := configFor(code)
	cfg.Limits.Memory = 1 << 20
	return cfg
}

func forever(code ...byte) []byte {
	return slices.Concat([]byte{opLoop, noValues}, code, []byte{opBr, 0, opEnd})
}

// growTable adds fewer than 64 times 128 entries.
func growTable(times128 byte) []byte {
	return []byte{opRefNull, 0x70, opI32Const, moreBit, times128, opMisc, miscTableGrow, 0, opDrop}
}

// It is not parallel, since it counts the allocations of the whole process.
func TestTheMemoryLimitCoversAllThatACallAllocates(t *testing.T) {
	const locals = 200
	var load200, store200 []byte // they keep every local alive across the call
	for i := range uint64(locals) {
		load200 = slices.Concat(load200, []byte{opI32Const, 0, 0x29, 0}, binary.AppendUvarint(nil, 8*i), indexed(opLocalSet, i))
		store200 = slices.Concat(store200, []byte{opI32Const, 0}, indexed(opLocalGet, i), []byte{0x37, 0}, binary.AppendUvarint(nil, 8*i))
	}
	for name, code := range map[string][]byte{
		"recursion":       {opCall, 0},
		"wide frames":     slices.Concat(load200, []byte{opCall, 0}, store200),
		"growing a table": forever(growTable(8)...),
		"one huge growth": {opRefNull, 0x70, opI32Const, 0x80, 0x80, 0x80, 0x18, opMisc, miscTableGrow, 0, opDrop},
		"references":      forever(opRefFunc, 0, opDrop),
		"table, memory":   slices.Concat(growTable(60), growTable(60), growTable(60), []byte{opI32Const, 14, opMemoryGrow, 0, opDrop}),
		"memory, table":   slices.Concat([]byte{opI32Const, 14, opMemoryGrow, 0, opDrop}, growTable(60), growTable(60), growTable(60)),
	} {
		var used uint64
		if name == "wide frames" {
			used = locals
		}
		m := load(t, withOneMiB(assembled(1, used, code...)))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := call(t.Context(), m, "op", "")
		runtime.ReadMemStats(&after)
		if !strings.Contains(got, "its limit of 1 MiB of memory") {
			t.Errorf("%s: got %s", name, got)
		}
		// This counts garbage too, and the instance that is made for the next call.
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 3<<20 {
			t.Errorf("%s: the call allocated %d KiB", name, allocated>>10)
		}
	}
}

func TestACallMayUseItsWholeLimit(t *testing.T) {
	t.Parallel()
	code := slices.Concat(growTable(8), []byte{opI32Const, 15, opMemoryGrow, 0, opDrop})
	if got := call(t.Context(), load(t, withOneMiB(assembled(1, 0, code...))), "op", ""); got != "" {
		t.Errorf("got %s", got)
	}
}

func TestModulesThatWouldEscapeTheMeterAreRefused(t *testing.T) {
	t.Parallel()
	for want, code := range map[string][]byte{
		"starts with more memory": assembled(1<<26, 0),
		"limit of 50000 locals":   assembled(1, 1<<31),
		"not valid":               assembled(1, 0, opI64Const, 0, opGlobalSet, overheadGlobal),
		"valid WebAssembly":       assembled(1, 0, opI64Const, 0, opLocalSet, 0, opCall, 0),
	} {
		if _, err := Compile(t.Context(), withOneMiB(code)); !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// Each instruction is followed by a call, at which a reader that is out of step would not arrive.
func TestInstructionsAreReadWithTheirOperands(t *testing.T) {
	t.Parallel()
	tens := func(n int) []byte { return slices.Repeat([]byte{opCall}, n) }
	for _, code := range [][]byte{
		append([]byte{opI64Const}, append(slices.Repeat([]byte{0x80}, 9), 0x7f)...), append([]byte{opF32Const}, tens(4)...),
		append([]byte{opF64Const}, tens(8)...), {opBrTable, 2, 16, 16, 16}, {opSelectTyped, 1, typeI64}, {opCallIndirect, 16, 0},
		{opMisc, 0}, {opMisc, 8, 16, 0}, {opMisc, 9, 16}, {opMisc, 10, 0, 0}, {opMisc, 11, 0}, {opMisc, 17, 16},
		{opVector, 0, 4, 16}, append([]byte{opVector, 12}, tens(16)...), append([]byte{opVector, 13}, tens(16)...), {opVector, 14},
		{opVector, 21, 15}, {opVector, 84, 0, 16, 15}, {opVector, 92, 2, 16}, {opVector, 0x80, 1},
	} {
		r := &reader{rest: append(slices.Clone(code), opCall, 7)}
		r.instruction()
		if op, index := r.instruction(); op != opCall || index != 7 || r.failed {
			t.Errorf("after %x came %x %d", code, op, index)
		}
	}
}
