//go:build !unix

package descriptors

// measure gives the most handles that Windows allows a process.
func measure() (open, limit int) { return -1, 1 << 24 }
