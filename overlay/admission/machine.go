package admission

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/shirou/gopsutil/v4/host"

	"example.com/kith/api"
	"example.com/kith/internal/durable"
	"example.com/kith/overlay/internal/protofile"
)

// machineID returns a hash of what the system calls this machine, or nil if it
// has no lasting name, as in most containers.
func machineID() []byte {
	var id []byte
	if runtime.GOOS == "linux" {
		// gopsutil's answer here depends on being root, and may change at each boot.
		id, _ = os.ReadFile("/etc/machine-id")
	} else if name, err := host.HostID(); err == nil {
		id = []byte(name)
	}
	if id = bytes.TrimSpace(id); len(id) == 0 {
		return nil
	}
	hash := sha256.Sum256(append([]byte("kith machine "), id...))
	return hash[:]
}

// checkMachine refuses a copied directory: two replicas with one identity
// could each cast its vote.
func checkMachine(dir string, bound, here []byte) error {
	if len(bound) == 0 || len(here) == 0 || bytes.Equal(bound, here) {
		return nil
	}
	return api.Errorf(api.ErrCondition, "%s belongs to another machine. If it was moved here as it last stopped, and the original "+
		"will never run again, run `peer adopt`; if it is an older or a second copy, join with a new --data-dir and a token", dir)
}

// Adopt binds a data directory that was moved here to this machine.
func Adopt(dir string) error {
	saved, err := readMembership(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return api.Errorf(api.ErrNotFound, "%s holds no peer; name the moved directory with --data-dir", dir)
	}
	if err != nil {
		return err
	}
	saved.Machine = machineID()
	if err := protofile.Write(dir, membershipFile, saved); err != nil {
		return err
	}
	return durable.GiveToDirOwner(filepath.Join(dir, membershipFile))
}
