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
func (r *repairer) repair(ctx context.Context, layout Layout, upload *pb.Upload, hurry bool) error {
	usable := r.membersAt(layout, Down)
	if hurry {
		usable = r.membersAt(layout, Up)
	}
	membership := fmt.Sprint(layout.Base, usable)
	if !r.inventory.beginRepair(upload, membership) {
		return nil
	}
	listed := time.Now()
	hashes, err := r.inventory.files.hashes(upload.Id)
	if err == nil && len(hashes) == 0 {
		r.inventory.collect(upload, listed)
	}
	// Holders that go in different orders rarely send the same fragment twice.
	rand.Shuffle(len(hashes), func(i, j int) { hashes[i], hashes[j] = hashes[j], hashes[i] })
	tidy := true
	for batch := range slices.Chunk(hashes, batchSize) {
		if err = errors.Join(err, ctx.Err()); err != nil {
			break
		}
		var surplus [][]byte
		surplus, err = r.spread(ctx, layout, usable, upload, batch)
		tidy = r.shed(ctx, layout, upload, surplus) && tidy
	}
	r.inventory.endRepair(upload, membership, err == nil && tidy)
	return err
}

var errUnplaced = errors.New("a replica that should hold them does not answer")

// spread gives fragments to the usable members that should have them. It returns
// those that do not belong here, and whose owners have them.
func (r *repairer) spread(ctx context.Context, layout Layout, usable quorum.Set, upload *pb.Upload, hashes [][]byte) (surplus [][]byte, failure error) {
	have, answered := r.whoHas(ctx, layout, usable, upload, &pb.Survey{Hashes: hashes})
	for i, hash := range hashes {
		holders, possible := layout.targets(hash, usable)
		if missing := holders & answered &^ have[i]; missing != 0 {
			data, err := r.inventory.load(upload, hash)
			if errors.Is(err, errMissing) {
				continue
			} else if err != nil {
				return surplus, err
			}
			stored, err := r.storeAt(ctx, layout, missing, upload, data)
			have[i] |= stored
			if err != nil {
				failure = err
			}
		}
		if failure == nil && (!possible || holders&^have[i] != 0) {
			failure = errUnplaced
		}
		if owners := layout.owners(hash); !owners.Has(slices.Index(layout.Peers, r.self)) && owners&^have[i] == 0 {
			surplus = append(surplus, hash)
		}
	}
	return surplus, failure
}

// shed drops the fragments that all their owners confirm having, and reports whether
// that was all of them.
func (r *repairer) shed(ctx context.Context, layout Layout, upload *pb.Upload, hashes [][]byte) (all bool) {
	var owners quorum.Set
	for _, hash := range hashes {
		owners |= layout.owners(hash)
	}
	have, _ := r.whoHas(ctx, layout, owners, upload, &pb.Survey{Hashes: hashes, DropAt: layout.Base})
	dropped := 0
	r.inventory.atBase(upload.Group, layout.Base, func() {
		for i, hash := range hashes {
			if layout.owners(hash)&^have[i] == 0 && r.inventory.files.drop(upload.Id, hash) == nil {
				dropped++
			}
		}
	})
	return dropped == len(hashes)
}
