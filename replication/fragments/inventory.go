package fragments

import (
	"errors"
	"log/slog"
	"os"
	"sync"
	"time"

	"example.com/kith/api"
	pb "example.com/kith/replication/fragments/fragmentpb"
)

// inventory is the fragments on this peer's disk, by upload.
type inventory struct {
	files    disk
	announce func(group string, holds bool)
	hasRoom  func() bool
	log      *slog.Logger

	mu      sync.Mutex
	uploads map[string]*localUpload // by id
	// bases holds, for each group, the latest base under which anyone has meant
	// to drop a copy in favour of this peer's, or the other way round.
	bases map[string]uint32
}

// localUpload is an upload of which this peer may hold fragments.
type localUpload struct {
	upload *pb.Upload
	used   time.Time // when it was last stored to, asked about, or found named
	pins   int
	// unnamed says that no manifest named it when the group was last asked.
	unnamed bool
	// settled describes the situation in which its fragments were last found to be
	// in place, and when.
	settled   string
	settledAt time.Time
}

func (inv *inventory) touch(upload *pb.Upload) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if h := inv.uploads[string(upload.Id)]; h != nil {
		h.used = time.Now()
	}
}

func (inv *inventory) pin(upload *pb.Upload) (release func(), err error) {
	if len(upload.GetId()) != IDBytes {
		return nil, api.Errorf(api.ErrInvalid, "the upload's id is malformed")
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	h := inv.uploads[string(upload.Id)]
	if h == nil {
		if err := inv.files.create(upload); err != nil {
			return nil, err
		}
		h = &localUpload{upload: upload}
		inv.uploads[string(upload.Id)] = h
		inv.announce(upload.Group, true)
	}
	h.pins++
	return func() {
		inv.mu.Lock()
		defer inv.mu.Unlock()
		h.pins, h.used, h.settled = h.pins-1, time.Now(), ""
	}, nil
}

func (inv *inventory) store(upload *pb.Upload, data []byte) error {
	if !inv.hasRoom() {
		return api.Errorf(api.ErrUnavailable, "its disk is nearly full")
	}
	release, err := inv.pin(upload)
	if err != nil {
		return err
	}
	defer release()
	return inv.files.put(upload.Id, data)
}

func (inv *inventory) load(upload *pb.Upload, hash []byte) ([]byte, error) {
	data, damaged, err := inv.files.get(upload.Id, hash)
	if damaged {
		inv.log.Warn("removed a damaged fragment; another holder will replace it", "group", upload.Group, "object", upload.Name)
	}
	return data, err
}

func (inv *inventory) survey(upload *pb.Upload, s *pb.Survey) ([]byte, error) {
	if len(s.GetHashes()) > batchSize {
		return nil, api.Errorf(api.ErrInvalid, "the survey asks about too many fragments")
	}
	if s.GetDropAt() != 0 && !inv.atBase(upload.Group, s.DropAt, func() {}) {
		return nil, api.Errorf(api.ErrUnavailable, "the group's members have changed")
	}
	has := make([]byte, len(s.GetHashes()))
	for i, hash := range s.GetHashes() {
		found := inv.files.has(upload.Id, hash)
		if found && s.DropAt != 0 { // this copy is about to be relied on
			_, err := inv.load(upload, hash)
			found = err == nil
		}
		if found {
			has[i] = 1
		}
	}
	return has, nil
}

// atBase calls do unless a later base is known. It keeps peers with different
// ideas of the members from each dropping a copy because the other has one: a peer
// that has vouched for its copy under one base drops it only under a later one,
// and then only once that base's holders have vouched in turn.
func (inv *inventory) atBase(group string, base uint32, do func()) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if inv.bases[group] > base {
		return false
	}
	inv.bases[group] = base
	do()
	return true
}

func (inv *inventory) byGroup() map[string][]*pb.Upload {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	groups := map[string][]*pb.Upload{}
	for _, h := range inv.uploads {
		groups[h.upload.Group] = append(groups[h.upload.Group], h.upload)
	}
	return groups
}

// noteState counts an upload as used until it is first found unnamed. The
// group may have been out of reach for long, and just now been started anew,
// which is when a superseded replica needs the fragments for its backup.
func (inv *inventory) noteState(upload *pb.Upload, state State) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if h := inv.uploads[string(upload.Id)]; h != nil && (state != Unnamed || !h.unnamed) {
		h.used, h.unnamed = time.Now(), state == Unnamed
	}
}

// collect removes an upload's fragments unless they have been used since a time.
func (inv *inventory) collect(upload *pb.Upload, since time.Time) {
	trash, err := inv.forget(upload, since)
	if err = errors.Join(err, os.RemoveAll(trash)); err != nil {
		inv.log.Warn("cannot remove fragments that are no longer needed", "dir", inv.files.dir(upload.Id), "err", err)
	}
}

func (inv *inventory) forget(upload *pb.Upload, since time.Time) (trash string, err error) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if h := inv.uploads[string(upload.Id)]; h == nil || h.pins > 0 || h.used.After(since) {
		return "", nil
	}
	if trash, err = inv.files.discard(upload.Id); err != nil {
		return trash, err
	}
	delete(inv.uploads, string(upload.Id))
	for _, h := range inv.uploads {
		if h.upload.Group == upload.Group {
			return trash, nil
		}
	}
	inv.announce(upload.Group, false)
	return trash, nil
}

// repairing marks an upload during a repair. A fragment that arrives meanwhile
// clears the mark, so that the repair does not count for it.
const repairing = "repairing"

func (inv *inventory) beginRepair(upload *pb.Upload, membership string) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	h := inv.uploads[string(upload.Id)]
	if h == nil || h.settled == membership && time.Since(h.settledAt) < recheckAfter {
		return false
	}
	h.settled = repairing
	return true
}

func (inv *inventory) endRepair(upload *pb.Upload, membership string, done bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if h := inv.uploads[string(upload.Id)]; h != nil && h.settled == repairing && done {
		h.settled, h.settledAt = membership, time.Now()
	}
}
