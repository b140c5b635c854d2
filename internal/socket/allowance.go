package socket

import "time"

// Allowance is what a default timeout adds for a write of so many bytes: a second for
// each whole 128 KiB, in which an uplink of 10 Mbit/s reaches several replicas.
func Allowance(bytes int) time.Duration { return time.Duration(bytes/(128<<10)) * time.Second }
