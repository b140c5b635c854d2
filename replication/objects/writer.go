package objects

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	pb "example.com/kith/replication/objects/objectpb"
)

// Every object has its writer, so that is kept short. The end of an ID tells apart
// two of one name; the beginnings of peers' IDs are all alike.
const writerIDBytes, writerNameBytes = 8, 32

// Author is a peer, as it signs the writes that it makes for itself and for others.
type Author struct{ ID, Name string }

// Writer returns the pb.Writer of a write that is made now, for ctx's caller.
func (a Author) Writer(ctx context.Context, now time.Time) []byte {
	w := &pb.Writer{Id: a.ID, Name: a.Name, Time: uint64(max(now.Unix(), 0))}
	if caller := access.CallerOf(ctx); caller != nil {
		w.Role, w.Id, w.Name = string(caller.Role), caller.ID, caller.Name
	}
	w.Id = w.Id[max(len(w.Id)-writerIDBytes, 0):]
	w.Name = strings.ToValidUTF8(w.Name[:min(len(w.Name), writerNameBytes)], "")
	return encode(w)
}

// WriteRecord describes the last write to an object, given its Writer if it has one.
// The actor's ID is only the end of one.
func WriteRecord(name string, writer []byte) *kithv1.AuditRecord {
	record, w := &kithv1.AuditRecord{Action: "write", Subject: name}, &pb.Writer{}
	if len(writer) > 0 && proto.Unmarshal(writer, w) == nil {
		record.Time, record.By = timestamppb.New(time.Unix(int64(w.Time), 0)), &kithv1.Actor{Kind: "peer", Id: w.Id, Name: w.Name}
		if w.Role != "" {
			record.By.Kind = w.Role
		}
	}
	return record
}

// Writer returns who writes under ctx: a thread's submitter, or else this peer or its caller.
func (c *Client) Writer(ctx context.Context) []byte {
	if submitter := ComputationOf(ctx).GetWriter(); len(submitter) > 0 || c.Author.ID == "" {
		return submitter
	}
	return c.Author.Writer(ctx, c.wallTime())
}

// writerOf returns nil unless the command changes users' objects.
func (c *Client) writerOf(ctx context.Context, cmd *pb.Command) []byte {
	isUsers := func(change *pb.Change) bool { return len(change.GetKey()) > 0 && change.Key[0] == UserPrefix[0] }
	if c.Operations.MayWrite(cmd.GetRun()) || cmd.GetProgram().GetMode() >= pb.Program_MODE_WRITE ||
		slices.ContainsFunc(cmd.GetCommit().GetPart().GetChanges(), isUsers) ||
		slices.ContainsFunc(cmd.GetHold().GetPart().GetChanges(), isUsers) {
		return c.Writer(ctx)
	}
	return nil
}

// WriterCommand returns the command that reads an object's writer, and not its value.
func WriterCommand(key string) *pb.Command {
	return &pb.Command{Action: &pb.Command_Read{Read: &pb.Read{Keys: [][]byte{[]byte(key)}, Writers: true}}}
}

func (c *cells) readWriters(keys [][]byte) *pb.Result {
	result := done()
	for _, key := range keys {
		if c.inLog(string(key)) {
			entry := c.logEntry(string(key), true)
			result.Entries = append(result.Entries, &pb.Entry{Key: key, Version: entry.Version, Writer: entry.Writer})
			continue
		}
		cell := c.cell(string(key))
		c.clear(cell, false)
		result.Entries = append(result.Entries, &pb.Entry{Key: key, Version: cell.Version, Writer: cell.Writer})
	}
	return result
}

// writerFor returns what to store as the writer of a key that is changed now.
func (c *cells) writerFor(key string) []byte {
	if !strings.HasPrefix(key, UserPrefix) {
		return nil
	}
	return c.writer
}

// withWriter returns a change as a mark keeps it, for whoever installs it later. A
// command can run several times, and so must stay as it is.
func (c *cells) withWriter(change *pb.Change) *pb.Change {
	if change == nil || len(c.writerFor(string(change.Key))) == 0 {
		return change
	}
	signed := proto.CloneOf(change)
	signed.Writer = c.writer
	return signed
}
