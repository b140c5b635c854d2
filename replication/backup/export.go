package backup

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

const maxBackups = 4

// Exporter writes backups of this peer's replicas, for others to read chunk by chunk.
type Exporter struct {
	Peers     *peers.View
	Store     *store.Store
	Client    *objects.Client
	Fragments *fragments.Service
	Workers   *run.Group
	Logger    *slog.Logger
	NetworkID func() string

	held     heldSnapshots
	mu       sync.Mutex
	sessions map[uint64]*backupSession
}

type backupSession struct {
	file *io.PipeReader
	// first yields the file's first piece once, and is then closed.
	first   chan piece
	idle    *time.Timer
	summary kithv1.BackupSummary // valid once the file has ended
}

type piece struct {
	data []byte
	err  error
}

func (s *backupSession) read(size int) piece {
	data := make([]byte, size)
	n, err := io.ReadFull(s.file, data)
	return piece{data[:n], err}
}

// A backup whose first chunk is late begins anew. So that chunk is small, and is
// left empty if its data takes long, as the check of a large object can.
const (
	firstChunkBytes = 16 << 10
	firstChunkWait  = time.Second
)

// NextChunk reads on in a backup of a replica. Session 0 begins one.
func (e *Exporter) NextChunk(ctx context.Context, r *replica.Replica, req *pb.Backup) (*pb.BackupChunk, error) {
	chunk := &pb.BackupChunk{Session: req.GetSession()}
	var late <-chan time.Time
	if chunk.Session == 0 {
		session, err := e.openBackup(ctx, r, req.GetHeld())
		if err != nil {
			return nil, err
		}
		chunk.Session, late = session, time.After(firstChunkWait)
	}
	e.mu.Lock()
	session := e.sessions[chunk.Session]
	e.mu.Unlock()
	if session == nil {
		return nil, errSnapshotGone
	}
	session.idle.Reset(Idle)
	var next piece
	var isFirst bool
	select {
	case next, isFirst = <-session.first:
	case <-late:
		return chunk, nil
	}
	if !isFirst {
		next = session.read(backupChunkBytes)
	}
	err := next.err
	if err != nil {
		session.idle.Reset(0)
	}
	chunk.Data, chunk.Last = next.data, errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	if chunk.Last {
		chunk.Objects, chunk.Lost, err = session.summary.Objects, session.summary.Lost, nil
	}
	return chunk, err
}

func (e *Exporter) openBackup(ctx context.Context, r *replica.Replica, held uint64) (uint64, error) {
	snapshot, verdicts, err := e.snapshot(ctx, r, held)
	if err != nil {
		return 0, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	id := rand.Uint64() | 1
	file, out := io.Pipe()
	session := &backupSession{file: file, first: make(chan piece, 1)}
	started := len(e.sessions) < maxBackups && e.Workers.Start(func(ctx context.Context) {
		defer snapshot.Close()
		defer context.AfterFunc(ctx, func() { _ = file.Close() })()
		out.CloseWithError(e.writeBackup(r, out, snapshot, verdicts, &session.summary))
	})
	if !started {
		snapshot.Close()
		return 0, replica.ErrBusy
	}
	go func() { // it ends with the worker, which closes the pipe
		session.first <- session.read(firstChunkBytes)
		close(session.first)
	}()
	session.idle = time.AfterFunc(Idle, func() {
		_ = file.Close()
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.sessions, id)
	})
	if e.sessions == nil {
		e.sessions = map[uint64]*backupSession{}
	}
	e.sessions[id] = session
	return id, nil
}

// snapshot holds the group still just long enough to capture the store, and to
// learn the fate of the transactions across groups that have marks in it.
func (e *Exporter) snapshot(ctx context.Context, r *replica.Replica, held uint64) (*store.Snapshot, objects.Verdicts, error) {
	if held != 0 {
		return e.held.open(held, r)
	}
	ctx, cancel := context.WithTimeout(ctx, replica.FreezeFor)
	defer cancel()
	if err := r.Freeze(ctx); err != nil {
		return nil, nil, err
	}
	var verdicts objects.Verdicts
	snapshot, err := e.Store.Snapshot()
	if err == nil {
		verdicts, err = e.Client.Judge(ctx, replica.Disk{ID: r.ID, From: snapshot})
	}
	if err = cmp.Or(r.CallBack(ctx, (*commit.Node).Thaw), err); err != nil && snapshot != nil {
		snapshot.Close()
	}
	return snapshot, verdicts, err
}

func (e *Exporter) writeBackup(r *replica.Replica, out io.Writer, snapshot *store.Snapshot, verdicts objects.Verdicts, summary *kithv1.BackupSummary) error {
	large := &packer{fragments: e.Fragments, log: e.Logger, group: r.Group, layout: func() fragments.Layout { return fragments.LayoutOf(r.Status().Config) }}
	defer large.preserve(r.Context())()
	file := newBackupWriter(out, e.backupHeader(r), r.Ordering() != nil)
	err := objects.Export(replica.Disk{ID: r.ID, From: snapshot}, func(key string, o commit.Object) error {
		value, keep, err := verdicts.Settle(key, o.Value)
		if !keep {
			return err
		}
		item := &pb.BackupItem{Key: []byte(key), Value: value}
		if strings.HasPrefix(key, objects.SystemPrefix) {
			item.Version = o.Version
		}
		added, err := large.add(r.Context(), file, item)
		if added {
			summary.Objects += objects.Count(key, item.Value)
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

func (e *Exporter) backupHeader(r *replica.Replica) *pb.BackupHeader {
	return &pb.BackupHeader{Network: e.NetworkID(), Group: r.Group, Epoch: r.Status().Config.Epoch, Made: e.Peers.Time.Local.Now().Unix()}
}
