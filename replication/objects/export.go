package objects

import (
	"bytes"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/objects/objectpb"
)

// Export is commit.Export of all objects, each with its value in its cell. The
// replica must have been frozen, and the disk must allow a Get during a Scan.
func Export(disk commit.Disk, visit func(key string, o commit.Object) error) error {
	j := joiner{visit: visit, find: commit.Stored(disk), torn: func(key string, _ bool) error {
		return fmt.Errorf("the replica lacks a piece of %s", Describe(key))
	}}
	return commit.Export(disk, "", commit.PrefixEnd(""), j.take)
}

// Salvage is the same for commit.Salvage. Such a copy may have pieces of different
// moments, or lack some. It then keeps what there is, and tells torn, unless that is
// nil, the object's key and whether anything was left of it.
func Salvage(disk commit.Disk, visit func(key string, o commit.Object) error, torn func(key string, kept bool)) error {
	j := joiner{visit: visit, find: commit.Salvaged(disk), torn: func(key string, kept bool) error {
		if torn != nil {
			torn(key, kept)
		}
		return nil
	}}
	return commit.Salvage(disk, j.take)
}

type joiner struct {
	visit func(key string, o commit.Object) error
	find  commit.Finder
	torn  func(key string, kept bool) error
}

func (j joiner) take(key string, o commit.Object) error {
	switch {
	case strings.HasPrefix(key, PiecePrefix):
		return nil
	case !strings.HasPrefix(key, UserPrefix) || !bytes.HasPrefix(o.Value, []byte(piecedMark)):
		return j.visit(key, o)
	}
	cell := &pb.Cell{}
	if err := proto.Unmarshal(withoutMark(o.Value), cell); err != nil {
		return err
	}
	var texts [][]byte
	whole := true
	for _, piece := range cell.Pieces {
		stored, found, err := j.find(pieceKey(key, piece.Id))
		if err != nil {
			return err
		}
		whole = whole && found && stored.Version == piece.Version
		if found {
			texts = append(texts, stored.Value)
		}
	}
	if !whole {
		if err := j.torn(key, len(texts) > 0); err != nil || len(texts) == 0 {
			return err
		}
	}
	cell.Value, cell.Pieces, cell.Sorted = join(texts), nil, false
	return j.visit(key, commit.Object{Version: o.Version, Value: encode(cell)})
}
