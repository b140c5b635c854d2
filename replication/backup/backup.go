// Package backup saves groups as files, and starts them anew.
//
// A Fetcher reads a backup from the Exporter of one of the group's replicas. A Restorer
// fills a Staging area from such a file or from the surviving replicas, and makes that
// the group's next incarnation. The Archiver saves the replica that this supersedes,
// and Salvage what can be read of a damaged store.
package backup

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	"example.com/kith/replication/groups"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

const (
	backupChunkBytes = 1 << 20
	// Idle is how long a replica keeps a snapshot that nobody reads.
	Idle = time.Minute
	// backupStart is how long a backup may take to get its snapshot.
	backupStart = 10 * time.Second
)

// Fetcher gets backups from the replicas that make them.
type Fetcher struct {
	Peers     *peers.View
	Liveness  *routing.Liveness
	Caller    *routing.Caller
	Inspector *groups.Inspector
	Catalog   *groups.Catalog
	Registry  *groups.Registry
}

// Backup sends a file with a consistent snapshot of a group. One of the
// group's replicas makes it.
func (f *Fetcher) Backup(ctx context.Context, group string, send func(*kithv1.BackupResponse) error) error {
	at, first, err := f.beginBackup(ctx, group)
	if err != nil {
		return err
	}
	return f.sendFile(ctx, at, group, first, send)
}

// sendFile passes on a backup that has begun with chunk.
func (f *Fetcher) sendFile(ctx context.Context, at peer.ID, group string, chunk *pb.BackupChunk, send func(*kithv1.BackupResponse) error) (err error) {
	for err == nil && !chunk.Last {
		if err = send(&kithv1.BackupResponse{Chunk: chunk.Data}); err == nil {
			chunk, err = f.readBackup(ctx, at, group, &pb.Backup{Session: chunk.Session}, Idle)
		}
	}
	if err != nil {
		return err
	}
	return send(&kithv1.BackupResponse{Chunk: chunk.Data, Summary: &kithv1.BackupSummary{Group: group, Objects: chunk.Objects, Lost: chunk.Lost}})
}

func (f *Fetcher) beginBackup(ctx context.Context, group string) (peer.ID, *pb.BackupChunk, error) {
	ctx, cancel := context.WithTimeout(ctx, backupStart)
	defer cancel()
	for turn := 0; ; turn++ {
		_, err := f.Inspector.Policy(ctx, group) // waits for a quorum, or says why there is none
		if err = cmp.Or(f.Catalog.RefuseWeak(group, "a backup"), err); err != nil {
			return "", nil, err
		}
		candidates := f.Liveness.Candidates(group, "")
		at := candidates[turn%len(candidates)]
		chunk, err := f.readBackup(ctx, at, group, &pb.Backup{}, backupStart/2)
		// A replica of an older release serves only admins, but another may not.
		refusedByAll := errors.Is(err, api.ErrDenied) && turn+1 >= len(candidates)
		if err == nil || refusedByAll || !run.Sleep(ctx, 10*routing.RetryEvery) {
			return at, chunk, err
		}
	}
}

func (f *Fetcher) readBackup(ctx context.Context, at peer.ID, group string, req *pb.Backup, timeout time.Duration) (*pb.BackupChunk, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	res, err := f.Caller.Call(ctx, at, group, &pb.Request{Body: &pb.Request_Backup{Backup: req}})
	if err == nil && res.Chunk == nil {
		err = replica.ErrNoReplica
	}
	if err != nil && api.Code(err) == 0 {
		err = api.Errorf(api.ErrUnavailable, "the backup at %s failed: %v; try again", f.Peers.Name(at), err)
	}
	return res.GetChunk(), err
}
