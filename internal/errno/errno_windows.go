package errno

import "golang.org/x/sys/windows"

const refused, addressInUse = windows.WSAECONNREFUSED, windows.WSAEADDRINUSE

var outOfDescriptors = []error{windows.WSAEMFILE, windows.ERROR_TOO_MANY_OPEN_FILES}
