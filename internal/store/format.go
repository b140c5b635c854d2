package store

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// format is the version of everything that Kith keeps in the store.
const format = 1

// formatFile repeats the header's format outside Badger's files, which a newer
// release may write in a way that this one would take for damage.
const formatFile = "FORMAT"

func checkFormat(found uint32) error {
	if found > format {
		return fmt.Errorf("it has format %d, and this release reads up to %d; run a newer peer", found, format)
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
	if readFormatFile(dir) == format {
		return nil
	}
	return os.WriteFile(filepath.Join(dir, formatFile), fmt.Appendln(nil, format), 0o600)
}
