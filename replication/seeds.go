package replication

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

// Seeds are the objects with which a group is about to be started anew: by a
// restore, by a recovery, or under the name of one that was deleted. Reads need
// not show the changes. A Key's Group is ignored.
type Seeds struct{ bed *seedbed }

// FromBackup reports whether the objects may be long out of date.
func (s *Seeds) FromBackup() bool { return s.bed.fromBackup }

// FirstVersion is above every version that the earlier incarnations gave out.
func (s *Seeds) FirstVersion() uint64 { return commit.SeedVersion(s.bed.epoch) }

func (s *Seeds) each(start, end string, visit func(string, commit.Object) error) error {
	return commit.Export(disk{s.bed.id, s.bed.s.Store}, start, end, visit)
}

// Get returns an object.
func (s *Seeds) Get(k Key) (Object, error) {
	_, key, err := k.storedObject()
	cell, version := &objectpb.Cell{}, uint64(0)
	err = cmp.Or(err, s.each(key, key+"\x00", func(_ string, o commit.Object) error {
		version = o.Version
		return proto.Unmarshal(o.Value, cell)
	}))
	return Object{k.Name, version, cell.Value}, err
}

// Names lists the objects whose names begin with a prefix.
func (s *Seeds) Names(prefix Key) (names []string, err error) {
	_, start, err := prefix.stored()
	if err != nil {
		return nil, err
	}
	err = s.each(start, commit.PrefixEnd(start), func(key string, _ commit.Object) error {
		names = append(names, prefix.nameWithin(objects.NameOfKey([]byte(key))))
		return nil
	})
	return names, err
}

// Put stores a value. A ttl above 0 has it deleted that much later.
func (s *Seeds) Put(k Key, value []byte, ttl time.Duration) error {
	_, key, err := k.storedObject()
	if err != nil {
		return err
	}
	return s.bed.plant(key, wire.Encode(&objectpb.Cell{Value: value, Expires: objects.ExpiresAfter(s.bed.s.Monitor.Time.Latest(), ttl)}))
}

// Delete removes an object that was not Put.
func (s *Seeds) Delete(k Key) error {
	_, key, err := k.storedObject()
	if err != nil {
		return err
	}
	return s.bed.add([]commit.Write{{Key: commit.Seed(s.bed.epoch, key, nil).Key, Delete: true}})
}
