//go:build !unix

package main

func outliveOutput()   {}
func forbidCoreDumps() {}
