package objects

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/types"
)

// A user's long value is stored apart from its cell, which names the pieces: one
// with the whole value, or the pages of a queue or a set. So a list, a condition
// and a push need not read it. Only a replica sees pieces.

// piecedMark begins a cell that has pieces. No message begins so, which makes a
// build that does not know them fail, and not take the value for empty.
const piecedMark = "\x00"

// maxPieces is the most that one value has: any two neighbours fill half a page.
const maxPieces = 2048

func pieceKey(key string, id uint32) string {
	return PiecePrefix + key[len(UserPrefix):] + string(binary.BigEndian.AppendUint16(nil, uint16(id)))
}

// OwnerOf returns the key of the object that a piece belongs to, and any other key as it is.
func OwnerOf(key string) string {
	const idBytes = 2
	if name, isPiece := strings.CutPrefix(key, PiecePrefix); isPiece && len(name) > idBytes {
		return UserPrefix + name[:len(name)-idBytes]
	}
	return key
}

func encodeCell(cell *pb.Cell) []byte {
	if len(cell.Pieces) == 0 {
		return encode(cell)
	}
	return append([]byte(piecedMark), encode(cell)...)
}

func withoutMark(raw []byte) []byte { return bytes.TrimPrefix(raw, []byte(piecedMark)) }

// mayHavePieces waits until every member can read them. It leaves out long keys,
// with which a transaction would not fit one atomic write.
func (c *cells) mayHavePieces(key string) bool {
	return strings.HasPrefix(key, UserPrefix) && !c.inLog(key) && len(key) <= maxEagerKey && c.view.Level() >= commit.Level1
}

// valueSize is the length of what value returns.
func valueSize(cell *pb.Cell) int {
	if len(cell.Pieces) == 0 {
		return len(cell.Value)
	}
	size := 1 // two pages share a comma in the place of two brackets
	for _, piece := range cell.Pieces {
		size += int(piece.Size) - 1
	}
	return size
}

// value returns a cell's value, wherever that is stored.
func (c *cells) value(key string, cell *pb.Cell) []byte {
	if len(cell.Pieces) == 0 {
		return cell.Value
	}
	texts := make([][]byte, len(cell.Pieces))
	for i, piece := range cell.Pieces {
		texts[i] = c.piece(key, piece)
	}
	return join(texts)
}

func join(pieces [][]byte) []byte {
	if len(pieces) == 1 {
		return pieces[0]
	}
	return types.JoinPages(pieces)
}

// piece needs no validation if it has the version that its cell names. If not,
// this copy is catching up: validating it brings the right one, and another run.
func (c *cells) piece(key string, piece *pb.Piece) []byte {
	at := pieceKey(key, piece.Id)
	o, found := c.view.Unchecked(at)
	if !found || o.Version != piece.Version {
		c.view.Stamp(at)
		c.fail(fmt.Errorf("the replica lacks a piece of %s", Describe(key)))
		return nil
	}
	return o.Value
}

func (c *cells) putPiece(key string, id uint32, data []byte) *pb.Piece {
	at := pieceKey(key, id)
	c.view.Stamp(at)
	return &pb.Piece{Id: id, Version: c.view.Put(at, data), Size: uint32(len(data))}
}

// dropPieces deletes the old pieces whose ids the kept ones do not have.
func (c *cells) dropPieces(key string, old, kept []*pb.Piece) {
	if len(old) == 0 {
		return
	}
	inUse := idsOf(kept)
	for _, piece := range old {
		if _, used := slices.BinarySearch(inUse, piece.Id); !used {
			c.view.Stamp(pieceKey(key, piece.Id))
			c.view.Delete(pieceKey(key, piece.Id))
		}
	}
}

// idsOf returns the ids in order, and passes over nil.
func idsOf(pieces []*pb.Piece) []uint32 {
	ids := make([]uint32, 0, len(pieces))
	for _, piece := range pieces {
		if piece != nil {
			ids = append(ids, piece.Id)
		}
	}
	slices.Sort(ids)
	return ids
}

// unpage moves the pages of a queue or a set back into its cell, which the caller then stores.
func (c *cells) unpage(key string, cell *pb.Cell) {
	if len(cell.Pieces) > 1 {
		cell.Value = c.value(key, cell)
		c.dropPieces(key, cell.Pieces, nil)
		cell.Pieces, cell.Sorted = nil, false
	}
}
