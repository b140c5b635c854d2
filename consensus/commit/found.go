package commit

import (
	pb "example.com/kith/consensus/commit/commitpb"
)

// FirstEpoch is the lowest epoch in which a group can be founded. What it is
// founded with belongs to the epoch before, which no list of commits covers, so
// that every new replica begins with a full copy.
const FirstEpoch = 2

// Found returns the config of a new incarnation whose one member is self, and
// the writes that make self's disk. Seed gives the writes for its objects.
func Found(self Addr, epoch uint32, objects int64) (*pb.Config, []Write) {
	return FoundWith(self, epoch, objects, 0, nil, nil)
}

// FoundWith is Found for a config that has a level, a kind or an origin.
func FoundWith(self Addr, epoch uint32, objects int64, level uint32, kind *pb.Kind, origin *pb.Origin) (*pb.Config, []Write) {
	config := &pb.Config{Epoch: epoch, Incarnation: epoch, Current: NewMembership([]Addr{self}), Kind: kind, Origin: origin}
	config.Current.Base, config.Current.Level = epoch, level
	state := &pb.State{Config: config, Closed: epoch - 1, Floor: epoch - 1, Listed: epoch - 1, Objects: objects, WasMember: true}
	return config, []Write{Seed(epoch, configKey, encode(config)), {Key: stateKey, Value: encode(state)}}
}

// Seed returns the write for an object that a group is founded with.
func Seed(epoch uint32, key string, value []byte) Write {
	return Write{Key: objectPrefix + key, Value: encode(&pb.Object{Version: SeedVersion(epoch), Value: value})}
}

// SeedVersion is the version of the objects that a group is founded with.
func SeedVersion(epoch uint32) uint64 { return FirstVersion(epoch - 1) }

// Enlist returns the writes that make an empty replica, which copies from the
// members of config until Reconfiguration makes it one of them.
func Enlist(config *pb.Config) []Write {
	return []Write{{Key: stateKey, Value: encode(&pb.State{Config: config})}}
}

// Lookup returns an object on a replica's disk, if there is one that can be read.
func Lookup(disk Disk, key string) (Object, bool) {
	j, o := newJournal(disk), &pb.Object{}
	raw, stored := j.get(objectPrefix + key)
	j.decode(raw, o)
	o.Deleted = o.Deleted || !stored || j.err != nil
	return shown(o)
}

// Export visits the objects on a replica's disk whose keys are in [start, end).
func Export(disk Disk, start, end string, visit func(key string, o Object) error) error {
	return export(disk, start, end, nil, visit)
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
		key = key[len(objectPrefix):]
		if intended[key].GetVersion() <= o.Version {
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
