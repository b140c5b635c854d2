package replication

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/replica/replicapb"
)

const (
	backupChunkBytes = 1 << 20
	maxBackups       = 4
	// backupIdle is how long a replica keeps a snapshot that nobody reads.
	backupIdle = time.Minute
	// freezeFor is the longest that one try may hold up the group's writes.
	freezeFor = 2 * time.Second
	// backupStart is how long a backup may take to get its snapshot.
	backupStart = 10 * time.Second
)

// backup sends a file with a consistent snapshot of a group. One of the
// group's replicas makes it.
func (s *Service) backup(ctx context.Context, req *kithv1.BackupRequest, send func(*kithv1.BackupResponse) error) error {
	group, err := objects.GroupName(req.Group)
	if err = cmp.Or(err, s.requireAdmin(s.self, "make a backup")); err != nil {
		return err
	}
	at, chunk, err := s.beginBackup(ctx, group)
	for err == nil && !chunk.Last {
		if err = send(&kithv1.BackupResponse{Chunk: chunk.Data}); err == nil {
			chunk, err = s.readBackup(ctx, at, group, chunk.Session, backupIdle)
		}
	}
	if err != nil {
		return err
	}
	return send(&kithv1.BackupResponse{Chunk: chunk.Data, Summary: &kithv1.BackupSummary{Group: group, Objects: chunk.Objects, Lost: chunk.Lost}})
}

func (s *Service) beginBackup(ctx context.Context, group string) (peer.ID, *pb.BackupChunk, error) {
	ctx, cancel := context.WithTimeout(ctx, backupStart)
	defer cancel()
	for turn := 0; ; turn++ {
		_, err := s.policy(ctx, group) // waits for a quorum, or says why there is none
		if err = cmp.Or(s.refuseWeak(group, "a backup"), err); err != nil {
			return "", nil, err
		}
		candidates := s.candidates(group, "")
		at := candidates[turn%len(candidates)]
		chunk, err := s.readBackup(ctx, at, group, 0, backupStart/2)
		if err == nil || errors.Is(err, api.ErrDenied) || !run.Sleep(ctx, 10*retryEvery) {
			return at, chunk, err
		}
	}
}

func (s *Service) readBackup(ctx context.Context, at peer.ID, group string, session uint64, timeout time.Duration) (*pb.BackupChunk, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	res, err := s.call(ctx, at, group, &pb.Request{Body: &pb.Request_Backup{Backup: &pb.Backup{Session: session}}})
	if err == nil && res.Chunk == nil {
		err = noReplica
	}
	if err != nil && api.Code(err) == 0 {
		err = api.Errorf(api.ErrUnavailable, "the backup at %s failed: %v; try again", s.nameOf(at), err)
	}
	return res.GetChunk(), err
}

// backups are the files that this peer's replicas are writing for others.
type backups struct {
	mu       sync.Mutex
	sessions map[uint64]*backupSession
}

type backupSession struct {
	file    *io.PipeReader
	idle    *time.Timer
	summary kithv1.BackupSummary // valid once the file has ended
}

func (s *Service) onBackup(ctx context.Context, from peer.ID, r *replica, req *pb.Backup) (*pb.BackupChunk, error) {
	err := s.requireAdmin(from, "make a backup")
	chunk := &pb.BackupChunk{Session: req.GetSession(), Data: make([]byte, backupChunkBytes)}
	if err == nil && chunk.Session == 0 {
		chunk.Session, err = s.openBackup(ctx, r)
	}
	if err != nil {
		return nil, err
	}
	s.backups.mu.Lock()
	session := s.backups.sessions[chunk.Session]
	s.backups.mu.Unlock()
	if session == nil {
		return nil, errors.New("its snapshot is gone")
	}
	session.idle.Reset(backupIdle)
	n, err := io.ReadFull(session.file, chunk.Data)
	if err != nil {
		session.idle.Reset(0)
	}
	if chunk.Data, chunk.Last = chunk.Data[:n], errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF); chunk.Last {
		chunk.Objects, chunk.Lost, err = session.summary.Objects, session.summary.Lost, nil
	}
	return chunk, err
}

func (s *Service) openBackup(ctx context.Context, r *replica) (uint64, error) {
	snapshot, verdicts, err := r.snapshot(ctx)
	if err != nil {
		return 0, err
	}
	s.backups.mu.Lock()
	defer s.backups.mu.Unlock()
	id := rand.Uint64() | 1
	file, out := io.Pipe()
	session := &backupSession{file: file}
	started := len(s.backups.sessions) < maxBackups && s.start(func(ctx context.Context) {
		defer snapshot.Close()
		defer context.AfterFunc(ctx, func() { _ = file.Close() })()
		out.CloseWithError(r.writeBackup(out, snapshot, verdicts, &session.summary))
	})
	if !started {
		snapshot.Close()
		return 0, busy
	}
	session.idle = time.AfterFunc(backupIdle, func() {
		_ = file.Close()
		s.backups.mu.Lock()
		defer s.backups.mu.Unlock()
		delete(s.backups.sessions, id)
	})
	if s.backups.sessions == nil {
		s.backups.sessions = map[uint64]*backupSession{}
	}
	s.backups.sessions[id] = session
	return id, nil
}

// snapshot holds the group still just long enough to capture the store, and to
// learn the fate of the transactions across groups that have marks in it.
func (r *replica) snapshot(ctx context.Context) (*store.Snapshot, objects.Verdicts, error) {
	ctx, cancel := context.WithTimeout(ctx, freezeFor)
	defer cancel()
	if err := r.callBack(ctx, func(n *commit.Node, done func(error)) { n.Freeze(freezeFor, done) }); err != nil {
		return nil, nil, err
	}
	var verdicts objects.Verdicts
	snapshot, err := r.s.Store.Snapshot()
	if err == nil {
		verdicts, err = r.s.client.Judge(ctx, disk{r.id, snapshot})
	}
	if err = cmp.Or(r.callBack(ctx, (*commit.Node).Thaw), err); err != nil && snapshot != nil {
		snapshot.Close()
	}
	return snapshot, verdicts, err
}

func (r *replica) writeBackup(out io.Writer, snapshot *store.Snapshot, verdicts objects.Verdicts, summary *kithv1.BackupSummary) error {
	large := &packer{fragments: r.s.fragments, log: r.s.Logger, group: r.group, layout: func() fragments.Layout { return layoutOf(r.status().Config) }}
	defer large.preserve(r.ctx)()
	file := newBackupWriter(out, r.backupHeader())
	err := commit.Export(disk{r.id, snapshot}, "", commit.PrefixEnd(""), func(key string, o commit.Object) error {
		value, keep, err := verdicts.Settle(key, o.Value)
		if !keep {
			return err
		}
		item := &pb.BackupItem{Key: []byte(key), Value: value}
		if strings.HasPrefix(key, objects.SystemPrefix) {
			item.Version = o.Version
		}
		added, err := large.add(r.ctx, file, item)
		if added && strings.HasPrefix(key, objects.UserPrefix) {
			summary.Objects++
		}
		return err
	})
	summary.Lost = large.lost
	if err == nil {
		err = snapshot.Verify()
	}
	if err != nil {
		return err
	}
	return file.finish()
}

func (r *replica) backupHeader() *pb.BackupHeader {
	return &pb.BackupHeader{Network: r.s.Network.NetworkID(), Group: r.group, Epoch: r.status().Config.Epoch, Made: r.s.Monitor.Time.Local.Now().Unix()}
}
