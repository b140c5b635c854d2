package replication

import (
	"cmp"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/ledger"
	"example.com/kith/replication/backup"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

// Seeds are the objects with which a group is about to be started anew: by a
// restore, by a recovery, or under the name of one that was deleted. Reads need
// not show the changes. A Key's Group is ignored.
type Seeds struct{ staging *backup.Staging }

// FromBackup reports whether the objects may be long out of date.
func (s *Seeds) FromBackup() bool { return s.staging.FromBackup() }

// FirstVersion is above every version that the earlier incarnations gave out.
func (s *Seeds) FirstVersion() uint64 { return commit.SeedVersion(s.staging.Epoch()) }

// Get returns an object.
func (s *Seeds) Get(k Key) (Object, error) {
	_, key, err := k.storedObject()
	cell, version := &objectpb.Cell{}, uint64(0)
	err = cmp.Or(err, s.staging.Each(key, key+"\x00", func(_ string, o commit.Object) error {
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
	err = s.staging.Each(start, commit.PrefixEnd(start), func(key string, _ commit.Object) error {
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
	return s.staging.Put(key, value, ttl)
}

// Delete removes an object that was not Put.
func (s *Seeds) Delete(k Key) error {
	_, key, err := k.storedObject()
	if err != nil {
		return err
	}
	return s.staging.Delete(key)
}

// Each visits the stored objects whose keys begin with a prefix. It, PutStored and
// DeleteStored are for a feature that makes its keys itself.
func (s *Seeds) Each(prefix string, visit func(key string, o commit.Object) error) error {
	return s.staging.Each(prefix, commit.PrefixEnd(prefix), visit)
}

// PutStored stores a value that does not expire.
func (s *Seeds) PutStored(key string, value []byte) error { return s.staging.Put(key, value, 0) }

// DeleteStored removes an object that was not put.
func (s *Seeds) DeleteStored(key string) error { return s.staging.Delete(key) }

// EditStaleLedger replaces the values of the ledger's records under a prefix, unless a
// quorum of the old incarnation has confirmed that they are the latest.
func (s *Seeds) EditStaleLedger(prefix string, edit func(ledger.Record) []byte) error {
	if s.staging.LedgerKept() {
		return nil
	}
	edited := map[string][]byte{}
	err := s.Each(objects.SystemPrefix+prefix, func(key string, o commit.Object) error {
		var cell objectpb.Cell
		err := proto.Unmarshal(o.Value, &cell)
		edited[key] = edit(ledger.Record{Name: strings.TrimPrefix(key, objects.SystemPrefix), Value: cell.Value})
		return err
	})
	for key, value := range edited {
		err = cmp.Or(err, s.PutStored(key, value))
	}
	return err
}

func reseedAll(reseeders []func(*Seeds) error) func(*backup.Staging) error {
	return func(staging *backup.Staging) error {
		for _, reseed := range reseeders {
			if err := reseed(&Seeds{staging}); err != nil {
				return err
			}
		}
		return nil
	}
}
