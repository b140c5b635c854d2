package client

import (
	"context"
	"errors"
	"fmt"
	"io"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

// BackupSummary says what was saved, restored or recovered.
type BackupSummary struct {
	Group   string `json:"group"`
	Objects uint64 `json:"objects"`
	// Lost names the first 1,000 large objects of which no replica has every
	// part. A backup leaves them out.
	Lost []string `json:"lost,omitempty"`
}

func toBackupSummary(s *kithv1.BackupSummary) BackupSummary {
	return BackupSummary{Group: s.GetGroup(), Objects: s.GetObjects(), Lost: s.GetLost()}
}

// Backup writes a consistent snapshot of a group to w. It needs a
// quorum, and has no time limit but that of ctx. After an error, what was
// written is of no use. An empty group means api.MainGroup.
func (c *Client) Backup(ctx context.Context, group string, w io.Writer) (BackupSummary, error) {
	var writeErr error
	summary, err := read(ctx, func(ctx context.Context, req *kithv1.BackupRequest) (*kithv1.BackupSummary, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := c.groups().Backup(ctx, req)
		if err != nil {
			return nil, err
		}
		defer stream.Close()
		for {
			res, err := stream.Receive()
			if err != nil {
				return nil, err
			}
			if _, writeErr = w.Write(res.GetChunk()); writeErr != nil || res.GetSummary() != nil {
				return res.GetSummary(), nil
			}
		}
	}, &kithv1.BackupRequest{Group: group})
	if writeErr != nil {
		return BackupSummary{}, fmt.Errorf("cannot write the backup: %w", writeErr)
	}
	return toBackupSummary(summary), err
}

// RestoreOptions adjust a Restore.
type RestoreOptions struct {
	// Group is the group to replace or create. Empty means the one that was saved.
	Group string
	// Force replaces a group even though it has a quorum and is not empty, or
	// is only out of this peer's reach. Without it, that fails with api.ErrCondition.
	Force bool
}

// Restore starts a new incarnation of a group from what Backup wrote. It needs
// an admin, and has no time limit but that of ctx. A damaged backup fails with
// api.ErrInvalid, and changes nothing.
func (c *Client) Restore(ctx context.Context, r io.Reader, opts RestoreOptions) (BackupSummary, error) {
	var readErr error
	res, err := write(ctx, func(ctx context.Context, req *kithv1.RestoreRequest) (*kithv1.RestoreResponse, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := c.groups().Restore(ctx)
		if err != nil {
			return nil, err
		}
		const chunkBytes = 256 << 10
		for readErr == nil {
			chunk := make([]byte, chunkBytes)
			var n int
			if n, readErr = r.Read(chunk); readErr != nil && !errors.Is(readErr, io.EOF) {
				return nil, readErr
			}
			req.Chunk = chunk[:n]
			if err := stream.Send(req); errors.Is(err, io.EOF) { // the peer has answered already
				break
			} else if err != nil {
				return nil, err
			}
			req = &kithv1.RestoreRequest{}
		}
		return stream.CloseAndReceive()
	}, &kithv1.RestoreRequest{Group: opts.Group, Force: opts.Force})
	if readErr != nil && !errors.Is(readErr, io.EOF) {
		return BackupSummary{}, api.Errorf(api.ErrInvalid, "cannot read the backup: %w; nothing was restored", readErr)
	}
	return toBackupSummary(res.GetSummary()), err
}

// RecoverGroup starts a new incarnation of a group that has lost its quorum for
// good, from the replica of the client's peer and those that it still reaches.
// Writes that only the lost replicas had are gone, so without force it fails
// with api.ErrCondition, and names those replicas. It copies the whole group,
// for which ctx must leave time. It also fails with api.ErrCondition, and names
// the objects, if the survivors may have only a part of a transaction.
func (c *Client) RecoverGroup(ctx context.Context, group string, force bool) (BackupSummary, error) {
	res, err := write(ctx, c.groups().RecoverGroup, &kithv1.RecoverGroupRequest{Name: group, Force: force})
	return toBackupSummary(res.GetSummary()), err
}

// RecoverGroupPartial is a forced RecoverGroup that keeps such parts.
func (c *Client) RecoverGroupPartial(ctx context.Context, group string) (BackupSummary, error) {
	res, err := write(ctx, c.groups().RecoverGroup, &kithv1.RecoverGroupRequest{Name: group, Force: true, KeepPartial: true})
	return toBackupSummary(res.GetSummary()), err
}
