package kith

import "example.com/kith/overlay"

// Adopt binds a data directory that was moved here to this machine. Start
// refuses a directory from another machine, because two copies of one replica
// could vote twice; so the original must never run again.
func Adopt(dataDir string) error { return overlay.Adopt(dataDir) }
