//go:build !windows

package errno

import "syscall"

// The errors of this system.
const (
	Refused      = syscall.ECONNREFUSED
	Reset        = syscall.ECONNRESET
	AddressInUse = syscall.EADDRINUSE
)

var outOfDescriptors = []error{syscall.EMFILE, syscall.ENFILE}
