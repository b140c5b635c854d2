package sdk

import "unsafe"

//go:wasmexport kith_describe
func describe() { onDescribe() }

//go:wasmexport kith_call
func call() { onCall() }

//go:wasmimport kith read
func hostRead(item uint32, into *byte, room uint32) int32

//go:wasmimport kith set_state
func hostSetState(value *byte, size uint32)

//go:wasmimport kith invoke
func invoke(group, name, op, args string) uint32

//go:wasmimport kith checkpoint
func hostCheckpoint(progress *byte, size uint32)

//go:wasmimport kith reply
func hostReply(code uint32, data *byte, size uint32)

func read(item uint32) []byte {
	size := hostRead(item, nil, 0)
	if size < 0 {
		return nil
	}
	data := make([]byte, size)
	hostRead(item, unsafe.SliceData(data), uint32(size))
	return data
}

func setState(value []byte)          { hostSetState(unsafe.SliceData(value), uint32(len(value))) }
func checkpoint(progress []byte)     { hostCheckpoint(unsafe.SliceData(progress), uint32(len(progress))) }
func reply(code uint32, data []byte) { hostReply(code, unsafe.SliceData(data), uint32(len(data))) }
