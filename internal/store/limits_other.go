//go:build !unix

package store

// A process has no such limits here.

func hasDescriptors(int) bool { return true }

func checkProcessLimits(int, uint64) error { return nil }
