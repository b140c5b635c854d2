package replication

import (
	"context"
	"errors"
	"io"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Backup sends a file with a consistent snapshot of a group.
func (s *Service) Backup(ctx context.Context, req *kithv1.BackupRequest, stream kithv1connect.GroupServiceBackupServerStream) error {
	return s.backup(ctx, req, stream.Send)
}

// Restore starts a new incarnation of a group from a backup file.
func (s *Service) Restore(ctx context.Context, stream kithv1connect.GroupServiceRestoreServerStream) (*kithv1.RestoreResponse, error) {
	first, err := stream.Receive()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	summary, err := s.restore(ctx, first.GetGroup(), first.GetForce(), &upload{first.GetChunk(), stream.Receive})
	return &kithv1.RestoreResponse{Summary: summary}, err
}

// upload reads the chunks of a stream as a file.
type upload struct {
	chunk   []byte
	receive func() (*kithv1.RestoreRequest, error)
}

func (u *upload) Read(p []byte) (int, error) {
	for len(u.chunk) == 0 {
		req, err := u.receive()
		if err != nil {
			return 0, err
		}
		u.chunk = req.Chunk
	}
	n := copy(p, u.chunk)
	u.chunk = u.chunk[n:]
	return n, nil
}
