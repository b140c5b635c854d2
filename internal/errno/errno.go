// Package errno has the errors of sockets as this system reports them. On Windows,
// those of package syscall are invented numbers that no call returns.
package errno

import (
	"errors"
	"slices"
)

// IsRefused reports whether nothing listens where a connection was tried.
func IsRefused(err error) bool { return errors.Is(err, Refused) }

// IsAddressInUse reports whether something else listens on an address.
func IsAddressInUse(err error) bool { return errors.Is(err, AddressInUse) }

// IsOutOfDescriptors reports whether the process or the system can open no more.
func IsOutOfDescriptors(err error) bool {
	return slices.ContainsFunc(outOfDescriptors, func(cause error) bool { return errors.Is(err, cause) })
}
