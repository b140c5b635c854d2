package client

import (
	"context"
	"errors"
	"fmt"
	"io"

	"connectrpc.com/connect/v2"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

var errCutShort = api.Errorf(api.ErrUnavailable, "the backup was cut short")

// SaveGroup stores one group's file in a BackupAll. It calls fill once.
type SaveGroup func(group string, consistency api.Consistency, fill func(io.Writer) error) error

// BackupAll saves every group, and fails if one of them cannot be. The files of strict and
// ordered groups are for Restore, and all of one moment. Those of causal and slow groups
// are for Import. It has no time limit but that of ctx.
func (c *Client) BackupAll(ctx context.Context, save SaveGroup) (saved []BackupSummary, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := read(ctx, c.groups().BackupAll, &kithv1.BackupAllRequest{})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	receive := func() (res *kithv1.BackupAllResponse, ended bool, err error) {
		res, err = read(ctx, func(context.Context, *kithv1.BackupAllRequest) (*kithv1.BackupAllResponse, error) {
			res, err := stream.Receive()
			// A broken connection may wrap an EOF too, with a code of its own.
			if ended = errors.Is(err, io.EOF) && connect.CodeOf(err) == connect.CodeUnknown; ended {
				return nil, nil
			}
			return res, err
		}, &kithv1.BackupAllRequest{})
		return res, ended, err
	}
	for {
		next, ended, err := receive()
		if ended && len(saved) == 0 { // there is always main
			err = errCutShort
		}
		if err != nil || ended {
			return saved, err
		}
		summary, consistency := BackupSummary{Group: next.Group}, api.Consistency(next.Consistency)
		fill := func(w io.Writer) error {
			for {
				res, ended, err := receive()
				if ended {
					err = errCutShort
				}
				if err != nil {
					return err
				}
				if _, err := w.Write(res.GetFile().GetChunk()); err != nil {
					return fmt.Errorf("cannot write the backup: %w", err)
				}
				if last := res.GetFile().GetSummary(); last != nil {
					summary = toBackupSummary(last)
					return nil
				}
			}
		}
		if consistency.Weak() {
			fill = func(w io.Writer) error {
				count, err := c.Export(ctx, "", w, InGroup(next.Group))
				summary.Objects = uint64(count)
				return err
			}
		}
		if err := save(next.Group, consistency, fill); err != nil {
			return nil, err
		}
		saved = append(saved, summary)
	}
}
