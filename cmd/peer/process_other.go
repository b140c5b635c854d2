//go:build !unix

package main

func ignoreOutputSignals() {}
func forbidCoreDumps()     {}
