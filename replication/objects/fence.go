package objects

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	pb "example.com/kith/replication/objects/objectpb"
)

// The spaces of a lock's objects. Renewals write only the first, so that they
// never conflict with a guarded write.
const (
	LineSpace  = "lock"       // a lockpb.Line
	GrantSpace = "lock-grant" // a pb.Grant
	UsedSpace  = "lock-used"  // a pb.Used
)

// LockObject names a lock's objects. No such name is a prefix of another.
func LockObject(lock string) string {
	hash := sha256.Sum256([]byte(lock))
	return base64.RawURLEncoding.EncodeToString(hash[:18])
}

// Fences returns the range [first, end) of a grant that has this version.
func Fences(grant *pb.Grant, version uint64) (first, end uint64) {
	first = max(grant.GetFloor(), version)
	return first, first + grant.GetCount()
}

// checkFence fails unless the fence is that of the lock's holder. The quorum does
// not see a token pass, so within a token's range it refuses what is lower than
// a fence that has written before.
func (e *evaluation) checkFence(group, lock string, fence uint64) error {
	stale := api.Errorf(api.ErrCondition, "the condition does not hold: the lock %q of the group %q is not held under the fencing token %d", lock, group, fence)
	grant, used := &pb.Grant{}, &pb.Used{}
	entry, err := e.copy.Get(group, SpacePrefix+GrantSpace+"/"+LockObject(lock))
	if err = cmp.Or(err, proto.Unmarshal(entry.GetValue(), grant)); err != nil {
		return err
	}
	if first, end := Fences(grant, entry.Version); fence < first || fence >= end {
		return stale
	}
	if grant.Count == 1 {
		return nil
	}
	key := SpacePrefix + UsedSpace + "/" + LockObject(lock)
	entry, err = e.copy.Get(group, key)
	err = cmp.Or(err, proto.Unmarshal(entry.GetValue(), used))
	switch {
	case err != nil:
		return err
	case fence < used.Fence:
		return stale
	case fence > used.Fence && e.ops.MayWrite(e.txn):
		return e.copy.Change(group, &pb.Change{Key: []byte(key), Value: encode(&pb.Used{Fence: fence})})
	}
	return nil
}
