// Package integration tests the built peer binary, as separate processes on
// loopback. Under -race the binary is built with the race detector too.
package integration
