package store

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"example.com/kith/internal/durable"
)

// The format is the version of everything that Kith keeps in the store. A store
// keeps the first until it holds something that needs a later one.
const (
	firstFormat  = 1
	latestFormat = 2
)

// formatFile has the format outside Badger's files, which a newer
// release may write in a way that this one would take for damage.
const formatFile = "FORMAT"

func checkFormat(found uint32) error {
	if found > latestFormat {
		return fmt.Errorf("it has format %d, and this release reads up to %d; run a newer peer", found, latestFormat)
	}
	return nil
}

// readFormatFile returns 0 if the file is missing or garbled. The header decides then.
func readFormatFile(dir string) uint32 {
	raw, _ := os.ReadFile(filepath.Join(dir, formatFile))
	found, err := strconv.ParseUint(strings.TrimSpace(string(raw)), 10, 32)
	if err != nil {
		return 0
	}
	return uint32(found)
}

func writeFormatFile(dir string) error {
	if readFormatFile(dir) >= firstFormat {
		return nil
	}
	return os.WriteFile(filepath.Join(dir, formatFile), fmt.Appendln(nil, firstFormat), 0o600)
}

// RaiseFormat makes the releases that do not read a format refuse the store from now on.
func (s *Store) RaiseFormat(format uint32) error {
	s.raisingFormat.Lock()
	defer s.raisingFormat.Unlock()
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.db == nil {
		return ErrClosed
	}
	if readFormatFile(s.dir) >= format {
		return nil
	}
	return durable.WriteFile(filepath.Join(s.dir, formatFile), fmt.Appendln(nil, format))
}
