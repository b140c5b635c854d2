package objects

import (
	"example.com/kith/api"
	pb "example.com/kith/replication/objects/objectpb"
)

// Size returns the size of an object's value, wherever that is stored.
func Size(entry *pb.Entry) uint64 {
	return uint64(len(entry.GetValue())) + entry.GetManifest().GetSize()
}

// RefuseLarge fails for an object whose value is in fragments, so that nobody
// takes it for empty.
func RefuseLarge(name string, entry *pb.Entry) error {
	if entry.GetManifest() == nil {
		return nil
	}
	return api.Errorf(api.ErrInvalid, "%q has %d bytes, and a value of more than 4 MiB can only be read as a stream; use `peer get`, or Download in the API", name, Size(entry))
}
