//go:build unix

package store

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

func processLimit(resource int) uint64 {
	var limit unix.Rlimit
	if unix.Getrlimit(resource, &limit) != nil {
		return math.MaxUint64
	}
	return uint64(limit.Cur) //nolint:unconvert // it is signed on some systems
}

// hasDescriptors reports whether n more files can be opened. It opens none, or
// it would take the last ones from others. The free numbers are the highest.
func hasDescriptors(n int) bool {
	for fd := int(min(processLimit(unix.RLIMIT_NOFILE), math.MaxInt32)) - 1; fd >= 0 && n > 0; fd-- {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil {
			n--
		}
	}
	return n == 0
}

func checkProcessLimits(descriptors int, addressSpace uint64) error {
	if limit := processLimit(unix.RLIMIT_FSIZE); limit < openValueLogBytes {
		return fmt.Errorf("this process may write files of %d MiB, and it needs %d; raise the file size limit (ulimit -f)", limit>>20, openValueLogBytes>>20+1)
	}
	if !hasDescriptors(descriptors) {
		return fmt.Errorf("it needs %d file descriptors, and this process has too many open files for that; raise its limit of %d (ulimit -n)",
			descriptors, processLimit(unix.RLIMIT_NOFILE))
	}
	if math.MaxInt == math.MaxInt32 { // where the space is in pieces, and the store's own limit applies
		return nil
	}
	probe, err := unix.Mmap(-1, 0, int(addressSpace), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return fmt.Errorf("it needs %d MiB of address space: %w; raise the memory limit (ulimit -v)", addressSpace>>20, err)
	}
	return unix.Munmap(probe)
}
