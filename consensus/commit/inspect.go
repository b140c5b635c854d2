package commit

import (
	pb "example.com/kith/consensus/commit/commitpb"
)

// DiskKey returns the key under which a Disk holds an object.
func DiskKey(key string) string { return objectPrefix + key }

// StoredConfig returns the config on a replica's disk, or nil if it has none.
func StoredConfig(disk Disk) (*pb.Config, error) {
	j, state := newJournal(disk), &pb.State{}
	raw, _ := j.get(stateKey)
	j.decode(raw, state)
	return state.Config, j.err
}
