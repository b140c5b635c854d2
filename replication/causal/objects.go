package causal

import (
	"cmp"
	"context"
	"io"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	pb "example.com/kith/replication/causal/causalpb"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
)

const maxListPage = 1000

// Copy is this peer's copy of a weak group. The arguments of its methods must have
// passed the checks of package objects.
type Copy struct {
	*localCopy
	syncer   *syncer
	returned replica.ReturnCheck
	ctx      context.Context // ends when it is dropped
	cancel   context.CancelFunc
}

// Refuse says that a weak group cannot serve what, if this peer has a copy of the
// group. Without one it is a replica that says so.
func (s *Service) Refuse(group, what string) error {
	if c := s.current(group); c != nil {
		return c.refuse(what)
	}
	return nil
}

func (c *Copy) refuse(what string) error {
	return replica.ErrWeak(c.group.Name, api.Consistency(c.group.Consistency), what)
}

func errNoObject(group, name string) error {
	return api.Errorf(api.ErrNotFound, "there is no object %q in this peer's copy of the group %q", name, group)
}

// submit runs a transaction of one put or delete, and tells the other holders.
func (c *Copy) submit(ctx context.Context, txn *kithv1.TxnRequest) (*pb.Receipt, error) {
	step := txn.Steps[0]
	switch put := step.GetPut(); {
	case put.GetTtl().AsDuration() != 0:
		return nil, c.refuse("a time to live")
	case len(txn.Conditions) > 0:
		return nil, c.refuse("a condition")
	case len(put.GetValue()) > api.MaxValueBytes:
		return nil, c.refuse("a value of more than 4 MiB")
	}
	receipt, err := c.write(&change{
		name: step.Name, requestID: txn.RequestId, value: step.GetPut().GetValue(), delete: step.GetDelete() != nil, author: c.syncer.peers.author().Writer(ctx, c.now()),
	})
	if err == nil {
		c.syncer.announce()
	}
	return receipt, err
}

// Put runs a transaction from objects.PutTxn.
func (c *Copy) Put(ctx context.Context, txn *kithv1.TxnRequest) (version uint64, err error) {
	receipt, err := c.submit(ctx, txn)
	return receipt.GetVersion(), err
}

// Delete runs a transaction from objects.DeleteTxn.
func (c *Copy) Delete(ctx context.Context, txn *kithv1.TxnRequest) error {
	receipt, err := c.submit(ctx, txn)
	if err == nil && !receipt.Found {
		return errNoObject(txn.Group, txn.Steps[0].Name)
	}
	return err
}

// Get returns an object as this copy has it.
func (c *Copy) Get(_ context.Context, group, name string) (*kithv1.GetResponse, error) {
	w, err := c.get(name)
	if err != nil {
		return nil, err
	}
	if !exists(w) {
		return nil, errNoObject(group, name)
	}
	return &kithv1.GetResponse{Value: w.Value, Version: w.Version}, nil
}

// LastWrite tells who made the write that this copy has of an object.
func (c *Copy) LastWrite(group, name string) (*kithv1.AuditRecord, error) {
	w, err := c.get(name)
	if err != nil {
		return nil, err
	}
	if !exists(w) {
		return nil, errNoObject(group, name)
	}
	return objects.WriteRecord(name, w.Author), nil
}

// Upload is Put for a value that it reads into the transaction.
func (c *Copy) Upload(ctx context.Context, txn *kithv1.TxnRequest, value io.Reader, _ time.Duration) (version uint64, err error) {
	txn.Steps[0].GetPut().Value, err = io.ReadAll(io.LimitReader(value, api.MaxValueBytes+1))
	if err != nil {
		return 0, err
	}
	return c.Put(ctx, txn)
}

// Download is Get for a stream.
func (c *Copy) Download(ctx context.Context, group, name string, _ time.Duration, send func(*kithv1.DownloadResponse) error) error {
	res, err := c.Get(ctx, group, name)
	if err != nil {
		return err
	}
	return send(&kithv1.DownloadResponse{Chunk: res.Value, Version: res.Version, Size: uint64(len(res.Value))})
}

// Result returns what the write with a request id returned. With wait, it waits
// for that write until ctx ends.
func (c *Copy) Result(ctx context.Context, group, requestID string, wait bool) ([]*kithv1.StepResult, error) {
	for {
		changed := c.changed.Next()
		switch receipt, err := c.result(requestID); {
		case err != nil:
			return nil, err
		case receipt != nil:
			return []*kithv1.StepResult{{Version: receipt.Version, Found: receipt.Found}}, nil
		case !wait || ctx.Err() != nil:
			return nil, api.Errorf(api.ErrNotFound, "no request with the id %q has reached this peer's copy of the group %q in the last 24 hours", requestID, group)
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// List returns a page of the objects under a prefix. next is the from of the
// following page, or empty after the last.
func (c *Copy) List(_ context.Context, _, prefix, from string, limit uint32) (page []*kithv1.ListedObject, next string, err error) {
	writes, next, err := c.list(prefix, from, int(min(cmp.Or(limit, maxListPage), maxListPage)))
	for _, w := range writes {
		page = append(page, &kithv1.ListedObject{Name: nameOf(w), Version: w.Version, Size: w.Size})
	}
	return page, next, err
}

func nameOf(w *pb.Write) string { return strings.TrimPrefix(string(w.Key), objectPrefix) }
