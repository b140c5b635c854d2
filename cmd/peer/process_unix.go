//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
)

// ignoreOutputSignals keeps what happens to standard error from stopping the process:
// the end of its reader, or a terminal that stops background jobs when they write.
func ignoreOutputSignals() {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // Ignore would pass on to tasks
	signal.Ignore(syscall.SIGTTOU)
}

// forbidCoreDumps keeps the peer's keys and objects out of the system's crash
// reports, unless somebody is debugging.
func forbidCoreDumps() {
	var limit syscall.Rlimit
	if os.Getenv("GOTRACEBACK") == "" && syscall.Getrlimit(syscall.RLIMIT_CORE, &limit) == nil {
		limit.Cur = 0
		_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &limit) // lowering is always allowed
	}
}
