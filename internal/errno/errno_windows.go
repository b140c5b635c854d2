package errno

import "golang.org/x/sys/windows"

// The errors of this system.
const (
	Refused      = windows.WSAECONNREFUSED
	Reset        = windows.WSAECONNRESET
	AddressInUse = windows.WSAEADDRINUSE
)

var outOfDescriptors = []error{windows.WSAEMFILE, windows.ERROR_TOO_MANY_OPEN_FILES}
