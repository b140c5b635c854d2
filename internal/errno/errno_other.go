//go:build !windows

package errno

import "syscall"

const refused, addressInUse = syscall.ECONNREFUSED, syscall.EADDRINUSE

var outOfDescriptors = []error{syscall.EMFILE, syscall.ENFILE}
