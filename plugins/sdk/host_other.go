//go:build !wasip1

package sdk

// These let editors, go vet and unit tests load a plugin for their own platform.

const noHost = "sdk: this works only in a plugin built with GOOS=wasip1 GOARCH=wasm"

var _, _ = onDescribe, onCall

func read(uint32) []byte              { panic(noHost) }
func setState([]byte)                 { panic(noHost) }
func invoke(_, _, _, _ string) uint32 { panic(noHost) }
func checkpoint([]byte)               { panic(noHost) }
func reply(uint32, []byte)            { panic(noHost) }
