package commitsim

import (
	"maps"
	"slices"

	"example.com/kith/consensus/commit"
)

// disk holds what a replica has synced.
type disk struct {
	values map[string][]byte
	keys   []string // sorted
}

func newDisk(writes []commit.Write) *disk {
	d := &disk{values: map[string][]byte{}}
	d.apply(writes)
	return d
}

func (d *disk) clone() *disk { return &disk{maps.Clone(d.values), slices.Clone(d.keys)} }

func (d *disk) apply(writes []commit.Write) {
	for _, w := range writes {
		i, exists := slices.BinarySearch(d.keys, w.Key)
		switch {
		case w.Delete && exists:
			d.keys = slices.Delete(d.keys, i, i+1)
			delete(d.values, w.Key)
		case !w.Delete && !exists:
			d.keys = slices.Insert(d.keys, i, w.Key)
			fallthrough
		case !w.Delete:
			d.values[w.Key] = w.Value
		}
	}
}

func (d *disk) Get(key string) ([]byte, bool, error) {
	value, found := d.values[key]
	return value, found, nil
}

func (d *disk) Scan(start, end string, visit func(string, []byte) bool) error {
	first, _ := slices.BinarySearch(d.keys, start)
	for _, key := range d.keys[first:] {
		if key >= end || !visit(key, d.values[key]) {
			break
		}
	}
	return nil
}
