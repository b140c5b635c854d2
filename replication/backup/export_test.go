package backup

import (
	"context"
	"io"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

func (rs *Restorer) Refound(ctx context.Context, r *replica.Replica, keepPartial bool) (*kithv1.BackupSummary, error) {
	return rs.refound(ctx, r, keepPartial)
}

func (rs *Restorer) Gather(ctx context.Context, r *replica.Replica, waits ...time.Duration) error {
	return rs.gather(ctx, r, waits...)
}

func (rs *Restorer) Stage(ctx context.Context, group string, lastKnown uint32) (*Staging, error) {
	return rs.stage(ctx, group, lastKnown)
}

func (st *Staging) Flush() error { return st.flush() }

func (st *Staging) Finish(ctx context.Context, err error) (*kithv1.BackupSummary, error) {
	return st.finish(ctx, err)
}

func (a *Archiver) Write(ctx context.Context, id uint64, old *pb.Superseded, path string) error {
	_, err := a.write(ctx, id, old, path, &packer{})
	return err
}

func (a *Archiver) FreePath(old *pb.Superseded) string { return a.freePath(old) }

// Verify reads a backup to its end.
func Verify(file io.Reader) error {
	reader, err := newBackupReader(file)
	if err != nil {
		return err
	}
	return reader.each(func(*pb.BackupItem) error { return nil })
}
