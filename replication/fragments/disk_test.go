package fragments

import (
	"errors"
	"log/slog"
	"path/filepath"
	"testing"

	"example.com/kith/internal/durable"
	"example.com/kith/internal/durable/durabletest"
	pb "example.com/kith/replication/fragments/fragmentpb"
)

func TestAFragmentSurvivesAPowerCut(t *testing.T) {
	files := durabletest.New(t)
	s, upload, data := disk(filepath.Join(files.Root, "fragments")), &pb.Upload{Id: []byte("id")}, []byte("data")
	if err := errors.Join(s.create(upload), s.put(upload.Id, data)); err != nil {
		t.Fatal(err)
	}
	for _, loss := range durabletest.Losses {
		after := disk(filepath.Join(files.Cut(loss), "fragments"))
		uploads, openErr := after.open(slog.New(slog.DiscardHandler))
		if _, _, err := after.get(upload.Id, hashOf(data)); err != nil || openErr != nil || len(uploads) != 1 {
			t.Errorf("loss %d left %d uploads: %v, %v", loss, len(uploads), openErr, err)
		}
	}
	files.Fail(tempPrefix + "*")
	if err := s.put(upload.Id, []byte("more")); !errors.Is(err, durable.ErrSync) {
		t.Errorf("with a failing sync: %v", err)
	}
}
