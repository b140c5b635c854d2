package objects

import (
	"context"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/ledger"
	pb "example.com/kith/replication/objects/objectpb"
)

// Verdicts says which of the attempts that have marks in a snapshot committed.
type Verdicts map[string]bool

// Judge decides every attempt that has marks on a replica's disk. The group
// must be frozen, or a committed attempt could be forgotten meanwhile.
func (c *Client) Judge(ctx context.Context, disk commit.Disk) (Verdicts, error) {
	var attempts []*pb.Attempt
	err := commit.Export(disk, markPrefix, commit.PrefixEnd(markPrefix), func(_ string, o commit.Object) error {
		index := &pb.MarkIndex{}
		err := proto.Unmarshal(o.Value, index)
		attempts = append(attempts, index.Attempt)
		return err
	})
	verdicts := Verdicts{}
	for _, attempt := range attempts {
		var v verdict
		if err == nil {
			v, err = c.decide(ctx, attempt, true)
		}
		verdicts[string(attempt.GetId())] = v == committed
	}
	return verdicts, err
}

// Settle returns a stored object as it stands without other groups: its mark
// resolved, and whether it needs saving at all.
func (verdicts Verdicts) Settle(key string, value []byte) ([]byte, bool, error) {
	if strings.HasPrefix(key, SystemPrefix+ledger.TokenPrefix) {
		return nil, false, nil
	}
	if !isCellKey(key) {
		// Expiry entries are made again from the cells.
		return value, strings.HasPrefix(key, receiptPrefix) || IsCommitted(key, value), nil
	}
	cell := &pb.Cell{}
	if err := proto.Unmarshal(value, cell); err != nil {
		return nil, false, err
	}
	if change := cell.Mark.GetChange(); change != nil && verdicts[string(cell.Mark.GetAttempt().GetId())] {
		cell.Value, cell.Manifest, cell.Expires, cell.Missing = change.Value, change.Manifest, change.Expires, change.Delete
		cell.Writer = change.Writer
	}
	return encode(&pb.Cell{Value: cell.Value, Manifest: cell.Manifest, Expires: cell.Expires, Writer: cell.Writer}), !cell.Missing && key[:1] != UploadPrefix, nil
}

// IsRecord reports whether a key is that of an attempt's record.
func IsRecord(key string) bool { return strings.HasPrefix(key, recordPrefix) }

// IsCommitted reports whether a stored object is the record of a committed attempt.
// Marks in other groups depend on it, so the group's next incarnation needs it.
func IsCommitted(key string, value []byte) bool {
	record := &pb.Record{}
	return IsRecord(key) && proto.Unmarshal(value, record) == nil && record.Committed
}

// ExportCommitted visits the records of committed attempts on a replica's disk.
func ExportCommitted(disk commit.Disk, visit func(key string, value []byte) error) error {
	return commit.Export(disk, recordPrefix, commit.PrefixEnd(recordPrefix), func(key string, o commit.Object) error {
		if !IsCommitted(key, o.Value) {
			return nil
		}
		return visit(key, o.Value)
	})
}

// CommittedAttempts returns the ids of the attempts that ExportCommitted visits.
func CommittedAttempts(disk commit.Disk) (ids [][]byte, err error) {
	err = ExportCommitted(disk, func(key string, _ []byte) error {
		ids = append(ids, []byte(key[len(recordPrefix):]))
		return nil
	})
	return ids, err
}

// ListCommitted is ExportCommitted through the group's quorum.
func (c *Client) ListCommitted(ctx context.Context, primary string, visit func(key string, value []byte) error) error {
	return c.eachPageOfRecords(ctx, primary, func(entries []*pb.Entry) (err error) {
		for _, entry := range entries {
			if err == nil && IsCommitted(string(entry.Key), entry.Value) {
				err = visit(string(entry.Key), entry.Value)
			}
		}
		return err
	})
}

// Transplant returns the writes that give a stored object to an incarnation
// founded in the epoch, under a version of that incarnation.
func Transplant(epoch uint32, key string, value []byte) ([]commit.Write, error) {
	if !isCellKey(key) {
		return []commit.Write{commit.Seed(epoch, key, value)}, nil
	}
	cell := &pb.Cell{}
	if err := proto.Unmarshal(value, cell); err != nil {
		return nil, err
	}
	// A mark's change gets the stored version, so the old value needs a lower one.
	cell.Version = 0
	if cell.Mark != nil {
		cell.Version = commit.SeedVersion(epoch) - 1
	}
	writes := []commit.Write{commit.Seed(epoch, key, encode(cell))}
	if cell.Expires != 0 {
		writes = append(writes, commit.Seed(epoch, expiryKey(cell.Expires, key), nil))
	}
	return writes, nil
}

// NewCell returns the stored form of an object's value.
func NewCell(value []byte) []byte { return encode(&pb.Cell{Value: value}) }
