// Package files keeps the inputs of tasks: in the main group, and on the disks of the workers that use them.
//
// An input is an archive, named by its hash, so it is stored and fetched once however many tasks
// use it. Each guest and token has inputs of its own: to know a hash must not be to have the file.
package files

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/kith/api"
	"example.com/kith/replication"
)

// The objects of an input, each under its prefix and the input's ID.
const (
	space       = "taskinput"
	dataPrefix  = "d/" // the archive
	entryPrefix = "e/" // an entry, which can be listed without reading the archives
	holdPrefix  = "h/" // empty; until it expires, the input is not collected

	// holdTime outlasts the uploads of a submission, and a pass of Collect.
	holdTime = 24 * time.Hour
	// Patience is how long a transfer may make no progress.
	Patience = 30 * time.Second
	// perCommit inputs fit one transaction.
	perCommit = api.MaxTxnObjects / 4

	// The inputs that one guest or token may have stored.
	maxOwnerBytes  = 16 << 30
	maxOwnerInputs = 10_000
)

// Groups is what inputs need of replication.
type Groups interface {
	Scan(ctx context.Context, prefix replication.Key, from string, limit uint32) ([]replication.Object, string, error)
	Transact(context.Context, replication.Update) (replication.Outcome, error)
	Stage(ctx context.Context, k replication.Key, value io.Reader, idle time.Duration) (*replication.Staged, error)
	Stream(ctx context.Context, k replication.Key, idle time.Duration, emit func([]byte) error) error
}

// ID names a stored input.
type ID string

// IDOf returns the ID of an archive. owner is empty for a member.
func IDOf(owner string, sum []byte) ID { return ID(scope(owner) + hex.EncodeToString(sum)) }

func scope(owner string) string {
	sum := sha256.Sum256([]byte(owner))
	return hex.EncodeToString(sum[:16]) + "-"
}

func (id ID) key(prefix string) replication.Key {
	return replication.Key{Space: space, Name: prefix + string(id)}
}

// entry is what is known of an input.
type entry struct {
	size  int64
	state string // empty until its upload has ended
}

// The states of an input that has been uploaded.
const (
	stored  = "stored"
	doubted = "doubted" // a worker has failed to read it
)

func (e entry) encode() []byte { return []byte(strconv.FormatInt(e.size, 10) + " " + e.state) }

func decodeEntry(raw []byte) entry {
	size, state, _ := strings.Cut(string(raw), " ")
	n, _ := strconv.ParseInt(size, 10, 64) // an absent entry is the zero one
	return entry{n, state}
}

// Inputs is the inputs in the main group.
type Inputs struct{ Groups Groups }

func (in Inputs) update(ctx context.Context, change func(*replication.Tx) error) error {
	_, err := in.Groups.Transact(ctx, replication.Update{Run: func(tx *replication.Tx) ([]byte, error) { return nil, change(tx) }})
	return err
}

// Hold keeps archives for another day, and returns those that are not stored.
func (in Inputs) Hold(ctx context.Context, owner string, sums [][]byte) (missing [][]byte, err error) {
	return in.hold(ctx, owner, sums, stored, doubted)
}

// Check is Hold for a caller that has the archives. It also returns those that may be lost.
func (in Inputs) Check(ctx context.Context, owner string, sums [][]byte) (missing [][]byte, err error) {
	return in.hold(ctx, owner, sums, stored)
}

func (in Inputs) hold(ctx context.Context, owner string, sums [][]byte, states ...string) (missing [][]byte, err error) {
	for part := range slices.Chunk(sums, perCommit) {
		outcome, err := in.Groups.Transact(ctx, replication.Update{Run: func(tx *replication.Tx) (absent []byte, _ error) {
			var entries []replication.Key
			for _, sum := range part {
				entries = append(entries, IDOf(owner, sum).key(entryPrefix))
			}
			tx.Prefetch(entries...)
			for i, sum := range part {
				object, err := tx.Get(entries[i])
				if err != nil {
					return nil, err
				}
				if slices.Contains(states, decodeEntry(object.Value).state) {
					tx.Put(IDOf(owner, sum).key(holdPrefix), nil, holdTime)
				} else {
					absent = append(absent, sum...)
				}
			}
			return absent, nil
		}})
		if err != nil {
			return nil, repeatable(err)
		}
		missing = slices.AppendSeq(missing, slices.Chunk(outcome.Result, sha256.Size))
	}
	return missing, nil
}

// repeatable keeps doubt about an input from passing for doubt about a task.
func repeatable(err error) error {
	if api.Code(err) == api.Code(api.ErrUnknown) {
		return api.Errorf(api.ErrUnavailable, "the group main did not confirm an input in time; try again")
	}
	return err
}

// Upload stores an archive, if it has the given size and hash.
func (in Inputs) Upload(ctx context.Context, owner string, sum []byte, size int64, archive io.Reader) error {
	id := IDOf(owner, sum)
	if owner != "" {
		if err := in.reserve(ctx, owner, id, size); err != nil {
			return repeatable(err)
		}
	}
	staged, err := in.Groups.Stage(ctx, id.key(dataPrefix), &verifier{from: archive, left: size, want: sum, hash: sha256.New()}, Patience)
	if err != nil {
		return repeatable(err)
	}
	defer staged.Close()
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	return repeatable(in.update(ctx, func(tx *replication.Tx) error {
		object, err := tx.Get(id.key(entryPrefix))
		if decodeEntry(object.Value).state != stored {
			tx.PutStaged(staged, 0)
			tx.Put(id.key(entryPrefix), entry{size, stored}.encode(), 0)
		}
		tx.Put(id.key(holdPrefix), nil, holdTime)
		return err
	}))
}

// reserve enters an input before it counts the owner's, so that uploads at the same time see each other.
func (in Inputs) reserve(ctx context.Context, owner string, id ID, size int64) error {
	if err := in.checkRoom(ctx, owner, id, size); err != nil { // or each refusal would leave an entry
		return err
	}
	err := in.update(ctx, func(tx *replication.Tx) error {
		object, err := tx.Get(id.key(entryPrefix))
		e := decodeEntry(object.Value)
		e.size = max(e.size, size)
		tx.Put(id.key(entryPrefix), e.encode(), 0)
		tx.Put(id.key(holdPrefix), nil, holdTime)
		return err
	})
	if err != nil {
		return err
	}
	return in.checkRoom(ctx, owner, id, size)
}

func (in Inputs) checkRoom(ctx context.Context, owner string, id ID, size int64) error {
	others, err := in.list(ctx, entryPrefix, scope(owner))
	delete(others, id)
	for _, raw := range others {
		size += decodeEntry(raw).size
	}
	if err == nil && (size > maxOwnerBytes || len(others) >= maxOwnerInputs) {
		return api.Errorf(api.ErrUnavailable, "this caller would have more than its limit of 16 GiB or 10,000 inputs stored; they go a day after their tasks end")
	}
	return err
}

// list returns the values under a prefix, of the inputs whose IDs have the given start.
func (in Inputs) list(ctx context.Context, prefix, start string) (map[ID][]byte, error) {
	found := map[ID][]byte{}
	for from := prefix + start; from != ""; {
		page, next, err := in.Groups.Scan(ctx, ID(start).key(prefix), from, 0)
		if err != nil {
			return nil, err
		}
		for _, object := range page {
			found[ID(strings.TrimPrefix(object.Name, prefix))] = object.Value
		}
		from = next
	}
	return found, nil
}

// Read writes an archive. If the group cannot supply it, the next submission uploads it again.
func (in Inputs) Read(ctx context.Context, id ID, to io.Writer) error {
	var unwritten error
	err := in.Groups.Stream(ctx, id.key(dataPrefix), Patience, func(part []byte) error {
		_, unwritten = to.Write(part)
		return unwritten
	})
	if err != nil && unwritten == nil && ctx.Err() == nil {
		_ = in.update(ctx, func(tx *replication.Tx) error { // or the next reader does
			object, err := tx.Get(id.key(entryPrefix))
			if e := decodeEntry(object.Value); e.state == stored {
				tx.Put(id.key(entryPrefix), entry{e.size, doubted}.encode(), 0)
			}
			return err
		})
	}
	return err
}

// Collect deletes the inputs that have no hold, and that named does not return. A submission
// holds its inputs before it stores its tasks, so one that named misses keeps them too.
func (in Inputs) Collect(ctx context.Context, named func(context.Context) (map[ID]bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, holdTime/24)
	defer cancel()
	unheld, err := in.list(ctx, entryPrefix, "")
	if err != nil || len(unheld) == 0 {
		return err
	}
	held, err := in.list(ctx, holdPrefix, "")
	for id := range held {
		delete(unheld, id)
	}
	if err != nil || len(unheld) == 0 {
		return err
	}
	inUse, err := named(ctx)
	if err != nil {
		return err
	}
	var unused []ID
	for id := range unheld {
		if !inUse[id] {
			unused = append(unused, id)
		}
	}
	slices.Sort(unused)
	for part := range slices.Chunk(unused, perCommit) {
		err = cmp.Or(err, in.update(ctx, func(tx *replication.Tx) error { return deleteUnheld(tx, part) }))
	}
	return err
}

func deleteUnheld(tx *replication.Tx, ids []ID) error {
	var holds []replication.Key
	for _, id := range ids {
		holds = append(holds, id.key(holdPrefix))
	}
	tx.Prefetch(holds...)
	for i, id := range ids {
		hold, err := tx.Get(holds[i])
		if err != nil {
			return err
		}
		if hold.Version == 0 {
			tx.Delete(id.key(dataPrefix))
			tx.Delete(id.key(entryPrefix))
		}
	}
	return nil
}

// verifier ends with io.EOF only if what it has passed on has the size and hash that it wants.
type verifier struct {
	from io.Reader
	left int64
	want []byte
	hash hash.Hash
}

func (v *verifier) Read(p []byte) (int, error) {
	n, err := v.from.Read(p)
	v.hash.Write(p[:n])
	v.left -= int64(n)
	if v.left < 0 || err == io.EOF && (v.left > 0 || !bytes.Equal(v.hash.Sum(nil), v.want)) {
		return 0, api.Errorf(api.ErrInvalid, "it does not have the size and hash that were announced; it may have changed while it was sent")
	}
	return n, err
}
