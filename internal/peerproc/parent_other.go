//go:build !linux

package peerproc

import "syscall"

// Only Linux can tie a process to its parent. Elsewhere a parent that is killed
// outright leaves its peers running.
func dieWithParent() *syscall.SysProcAttr { return nil }
