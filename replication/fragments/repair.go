package fragments

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"example.com/kith/consensus/quorum"
	pb "example.com/kith/replication/fragments/fragmentpb"
)

// repair puts an upload's fragments where they belong, unless they were there
// when last checked and nothing has changed since.
func (k *Keeper) repair(ctx context.Context, layout Layout, upload *pb.Upload, hurry bool) error {
	usable := k.membersAt(layout, Down)
	if hurry {
		usable = k.membersAt(layout, Up)
	}
	situation := fmt.Sprint(layout.Base, usable)
	if !k.beginRepair(upload, situation) {
		return nil
	}
	listed := time.Now()
	hashes, err := k.shelf.hashes(upload.Id)
	if err == nil && len(hashes) == 0 {
		k.collect(upload, listed)
	}
	// Holders that go in different orders rarely send the same fragment twice.
	rand.Shuffle(len(hashes), func(i, j int) { hashes[i], hashes[j] = hashes[j], hashes[i] })
	tidy := true
	for batch := range slices.Chunk(hashes, batchSize) {
		if err = errors.Join(err, ctx.Err()); err != nil {
			break
		}
		var surplus [][]byte
		surplus, err = k.spread(ctx, layout, usable, upload, batch)
		tidy = k.shed(ctx, layout, upload, surplus) && tidy
	}
	k.endRepair(upload, situation, err == nil && tidy)
	return err
}

// repairing marks an upload during a repair. A fragment that arrives meanwhile
// clears the mark, so that the repair does not count for it.
const repairing = "repairing"

func (k *Keeper) beginRepair(upload *pb.Upload, situation string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	h := k.uploads[string(upload.Id)]
	if h == nil || h.settled == situation && time.Since(h.settledAt) < recheckAfter {
		return false
	}
	h.settled = repairing
	return true
}

func (k *Keeper) endRepair(upload *pb.Upload, situation string, done bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if h := k.uploads[string(upload.Id)]; h != nil && h.settled == repairing && done {
		h.settled, h.settledAt = situation, time.Now()
	}
}

// whoHas returns, for each fragment, the members that say that they have it.
func (k *Keeper) whoHas(ctx context.Context, layout Layout, members quorum.Set, upload *pb.Upload, survey *pb.Survey) (have []quorum.Set, answered quorum.Set) {
	replies, answered, _ := k.callAll(ctx, layout, members, &pb.Request{Upload: upload, Action: &pb.Request_Survey{Survey: survey}})
	have = make([]quorum.Set, len(survey.Hashes))
	for member, reply := range replies {
		for i := range min(len(reply), len(have)) {
			if reply[i] == 1 {
				have[i] = have[i].With(member)
			}
		}
	}
	return have, answered
}

var errUnplaced = errors.New("a replica that should hold them does not answer")

// spread gives fragments to the usable members that should have them. It returns
// those that do not belong here, and whose home has them.
func (k *Keeper) spread(ctx context.Context, layout Layout, usable quorum.Set, upload *pb.Upload, hashes [][]byte) (surplus [][]byte, failure error) {
	have, answered := k.whoHas(ctx, layout, usable, upload, &pb.Survey{Hashes: hashes})
	for i, hash := range hashes {
		holders, possible := layout.keepers(hash, usable)
		if missing := holders & answered &^ have[i]; missing != 0 {
			data, err := k.load(upload, hash)
			if errors.Is(err, errMissing) {
				continue
			} else if err != nil {
				return surplus, err
			}
			stored, err := k.storeAt(ctx, layout, missing, upload, data)
			if have[i] |= stored; err != nil {
				failure = err
			}
		}
		if failure == nil && (!possible || holders&^have[i] != 0) {
			failure = errUnplaced
		}
		if home := layout.home(hash); !home.Has(slices.Index(layout.Peers, k.self)) && home&^have[i] == 0 {
			surplus = append(surplus, hash)
		}
	}
	return surplus, failure
}

// shed drops fragments for which their whole home vouches, and reports whether
// that was all of them.
func (k *Keeper) shed(ctx context.Context, layout Layout, upload *pb.Upload, hashes [][]byte) (all bool) {
	var homes quorum.Set
	for _, hash := range hashes {
		homes |= layout.home(hash)
	}
	have, _ := k.whoHas(ctx, layout, homes, upload, &pb.Survey{Hashes: hashes, DropAt: layout.Base})
	dropped := 0
	k.atBase(upload.Group, layout.Base, func() {
		for i, hash := range hashes {
			if layout.home(hash)&^have[i] == 0 && k.shelf.drop(upload.Id, hash) == nil {
				dropped++
			}
		}
	})
	return dropped == len(hashes)
}
