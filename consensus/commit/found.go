package commit

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "example.com/kith/internal/pb/commitpb"
)

// FirstEpoch is the lowest epoch in which a group can be founded. What it is
// founded with belongs to the epoch before, which no list of commits covers, so
// that every new replica begins with a full copy.
const FirstEpoch = 2

// Found returns the config of a new incarnation whose one member is self, and
// the writes that make self's disk. Seed gives the writes for its objects.
func Found(self Addr, epoch uint32, objects int64) (*pb.Config, []Write) {
	return FoundWeak(self, epoch, objects, nil)
}

// FoundWeak is Found for a config that carries weak.
func FoundWeak(self Addr, epoch uint32, objects int64, weak *pb.Weak) (*pb.Config, []Write) {
	config := &pb.Config{Epoch: epoch, Incarnation: epoch, Current: NewMembership([]Addr{self}), Weak: weak}
	config.Current.Base = epoch
	state := &pb.State{Config: config, Closed: epoch - 1, Floor: epoch - 1, Listed: epoch - 1, Objects: objects, WasMember: true}
	return config, []Write{Seed(epoch, configKey, encode(config)), {Key: stateKey, Value: encode(state)}}
}

// Seed returns the write for an object that a group is founded with.
func Seed(epoch uint32, key string, value []byte) Write {
	return Write{Key: objectPrefix + key, Value: encode(&pb.Object{Version: SeedVersion(epoch), Value: value})}
}

// SeedVersion is the version of the objects that a group is founded with.
func SeedVersion(epoch uint32) uint64 { return firstVersion(epoch - 1) }

// Enlist returns the writes that make an empty replica, which copies from the
// members of config until Reconfiguration makes it one of them.
func Enlist(config *pb.Config) []Write {
	return []Write{{Key: stateKey, Value: encode(&pb.State{Config: config})}}
}

// Export visits the objects on a replica's disk whose keys are in [start, end).
func Export(disk Disk, start, end string, visit func(key string, o Object) error) error {
	return export(disk, start, end, nil, visit)
}

// Salvage is Export of all objects, for a group that can no longer decide its
// transactions. An intent may have been acknowledged, so it counts as committed
// unless this replica has accepted its abort, or holds a rival's write.
func Salvage(disk Disk, visit func(key string, o Object) error) error {
	j := newJournal(disk)
	intended := map[string]*pb.Object{}
	j.scan(intentPrefix, PrefixEnd(intentPrefix), func(_ string, raw []byte) bool {
		prepare, register := &pb.Prepare{}, &pb.Register{}
		j.decode(raw, prepare)
		raw, _ = j.get(registerPrefix + string(prepare.Txn))
		if j.decode(raw, register); register.Value != pb.Decision_DECISION_ABORT && !outrun(&j, prepare) {
			for _, w := range prepare.Writes {
				intended[string(w.Key)] = w
			}
		}
		return true
	})
	if j.err != nil {
		return j.err
	}
	maps.DeleteFunc(intended, func(key string, _ *pb.Object) bool { return internalKey(key) })
	return export(disk, "", endOfKeys, intended, visit)
}

// outrun reports whether a key that p read has since got a value that is not p's own.
func outrun(j *journal, p *pb.Prepare) bool {
	return slices.ContainsFunc(p.Reads, func(read *pb.Stamp) bool {
		raw, _ := j.get(objectPrefix + string(read.Key))
		stored := &pb.Object{}
		j.decode(raw, stored)
		stored.Key = read.Key
		return stored.Version > read.Version && !slices.ContainsFunc(p.Writes, func(w *pb.Object) bool { return proto.Equal(w, stored) })
	})
}

// export lets the intended objects replace older stored ones, and visits them last.
func export(disk Disk, start, end string, intended map[string]*pb.Object, visit func(string, Object) error) error {
	j := newJournal(disk)
	emit := func(key string, o *pb.Object) {
		if j.err == nil && !o.Deleted && !internalKey(key) {
			j.fail(visit(key, Object{o.Version, o.Value}))
		}
	}
	j.scan(objectPrefix+start, objectPrefix+end, func(key string, raw []byte) bool {
		o := &pb.Object{}
		j.decode(raw, o)
		if key = key[len(objectPrefix):]; intended[key].GetVersion() <= o.Version {
			delete(intended, key)
			emit(key, o)
		}
		return j.err == nil
	})
	for _, key := range sortedKeys(intended) {
		emit(key, intended[key])
	}
	return j.err
}
