package replication

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
	"example.com/kith/replication/compute"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/fragments/fragmentpb"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/routing"
)

// Objects reads and writes users' objects in strict groups. Its arguments must
// have passed the checks of package objects, and its calls need a deadline, except
// for Watch, Upload and Download.
type Objects struct {
	client    *objects.Client
	router    *routing.Router
	submitter *compute.Submitter
	uploader  *fragments.Uploader
	replies   replyBudget
}

// Objects returns the API for users' objects.
func (s *Service) Objects() *Objects {
	return &Objects{client: s.Client, router: s.Router, submitter: s.Submitter, uploader: s.uploader, replies: s.replies}
}

func (o *Objects) commit(ctx context.Context, txn *kithv1.TxnRequest) (*objectpb.Reply, error) {
	commit := func(ctx context.Context) (*objectpb.Reply, error) {
		return o.client.Txn(ctx, o.client.RequestFor(txn), txn)
	}
	if o.OnlyReads(txn) {
		return withinBudget(ctx, o.replies, commit)
	}
	return commit(ctx)
}

// OnlyReads reports whether a transaction leaves no trace, and is run within a replica.
func (o *Objects) OnlyReads(txn *kithv1.TxnRequest) bool {
	return txn.RequestId == "" && !o.client.Operations.MayWrite(txn) && o.client.Operations.Brief(txn)
}

// Put runs a transaction from objects.PutTxn.
func (o *Objects) Put(ctx context.Context, txn *kithv1.TxnRequest) (version uint64, err error) {
	result, err := objects.OnlyResult(o.commit(ctx, txn))
	return result.GetVersion(), err
}

// Delete runs a transaction from objects.DeleteTxn.
func (o *Objects) Delete(ctx context.Context, txn *kithv1.TxnRequest) error {
	result, err := objects.OnlyResult(o.commit(ctx, txn))
	if err == nil && !result.Found {
		return errNoObject(txn.Group, txn.Steps[0].Name)
	}
	return err
}

// Txn checks conditions and takes steps, all or nothing.
func (o *Objects) Txn(ctx context.Context, txn *kithv1.TxnRequest) ([]*kithv1.StepResult, error) {
	ctx = objects.WithComputation(ctx, nil)
	if err := o.client.Operations.CheckCalls(ctx, txn); err != nil {
		return nil, err
	}
	return objects.Results(o.commit(ctx, txn))
}

// Call runs a transaction from objects.CallTxn as a PET computation. With threads
// 0 it chooses their number.
func (o *Objects) Call(ctx context.Context, txn *kithv1.TxnRequest, threads uint32, decentralised bool) ([]byte, error) {
	ctx = objects.WithComputation(ctx, nil)
	if err := o.client.Operations.CheckCalls(ctx, txn); err != nil {
		return nil, err
	}
	if threads > compute.MaxThreads {
		return nil, api.Errorf(api.ErrInvalid, "a call may have at most %d threads, not %d", compute.MaxThreads, threads)
	}
	if threads == 0 && !decentralised && o.OnlyReads(txn) {
		result, err := objects.OnlyResult(o.commit(ctx, txn))
		return result.GetValue(), err
	}
	// Only this peer knows the caller's grants, so only here can it confine what an operation invokes.
	if access.CallerOf(ctx) != nil && !o.client.Operations.Brief(txn) {
		if decentralised {
			return nil, api.Errorf(api.ErrDenied, "permission denied: only a member may leave this operation to other peers; call it without --decentralised")
		}
		return o.CallHere(ctx, txn)
	}
	result, err := objects.OnlyResult(o.submitter.Run(ctx, txn, int(threads), decentralised))
	return result.GetValue(), err
}

// CallHere is Call with one thread, which runs on this peer.
func (o *Objects) CallHere(ctx context.Context, txn *kithv1.TxnRequest) ([]byte, error) {
	if err := o.client.Operations.CheckCalls(ctx, txn); err != nil {
		return nil, err
	}
	result, err := objects.OnlyResult(o.submitter.RunHere(ctx, txn))
	return result.GetValue(), err
}

// CheckCall refuses a call whose operation or group does not exist.
func (o *Objects) CheckCall(ctx context.Context, txn *kithv1.TxnRequest) error {
	if err := o.client.Operations.CheckCalls(ctx, txn); err != nil {
		return err
	}
	_, err := o.router.Locator.Locate(ctx, txn.Group)
	return err
}

// Get returns an object's latest state.
func (o *Objects) Get(ctx context.Context, group, name string) (*kithv1.GetResponse, error) {
	entry, err := o.read(ctx, group, name)
	if err != nil {
		return nil, err
	}
	if err := objects.RefuseLarge(name, entry); err != nil {
		return nil, err
	}
	return &kithv1.GetResponse{Value: entry.Value, Version: entry.Version, Expires: objects.Expiry(entry)}, nil
}

func (o *Objects) read(ctx context.Context, group, name string) (*objectpb.Entry, error) {
	entry, err := withinBudget(ctx, o.replies, func(ctx context.Context) (*objectpb.Entry, error) {
		return o.client.Reader(ctx)(group, objects.UserPrefix+name)
	})
	if err == nil && entry.Version == 0 {
		return nil, errNoObject(group, name)
	}
	return entry, err
}

// List returns a page of the objects under a prefix. next is the from of the
// following page, or empty after the last.
func (o *Objects) List(ctx context.Context, group, prefix, from string, limit uint32) (page []*kithv1.ListedObject, next string, err error) {
	result, err := o.client.Once(ctx, group, objects.ListCommand(objects.UserPrefix+prefix, objects.UserPrefix+from, limit, false))
	if err != nil {
		return nil, "", err
	}
	for _, entry := range result.Entries {
		page = append(page, &kithv1.ListedObject{Name: objects.NameOfKey(entry.Key), Version: entry.Version, Size: entry.Size, Expires: objects.Expiry(entry)})
	}
	return page, objects.NameOfKey(result.Next), nil
}

// Watch sends the objects under a prefix, and then their changes.
func (o *Objects) Watch(ctx context.Context, group, prefix string, send func(*kithv1.WatchResponse) error) error {
	return watchKeys(ctx, o.router, o.replies, group, objects.UserPrefix+prefix, send)
}

// Result returns what the write with a request id returned. With wait, it waits
// for that write until ctx ends.
func (o *Objects) Result(ctx context.Context, group, requestID string, wait bool) ([]*kithv1.StepResult, error) {
	for try := range run.Tries(ctx, routing.RetryEvery, compute.RecallEvery/2) {
		reply, err := o.client.Recall(ctx, group, requestID)
		if try > 0 && errors.Is(err, api.ErrUnavailable) && routing.NearlyOver(ctx) {
			break // the wait ran out, not the quorum
		}
		if reply != nil || err != nil {
			return objects.Results(reply, err)
		}
		if !wait {
			break
		}
	}
	return nil, api.Errorf(api.ErrNotFound, "no request with the id %q has committed in the group %q in the last 24 hours; it may still be running", requestID, group)
}

// Upload is Put for a value of up to api.MaxLargeValueBytes, which it reads into
// the transaction. It gives up after idle without progress.
func (o *Objects) Upload(ctx context.Context, txn *kithv1.TxnRequest, value io.Reader, idle time.Duration) (version uint64, err error) {
	head, err := io.ReadAll(io.LimitReader(value, api.MaxValueBytes+1))
	if err != nil {
		return 0, err
	}
	if len(head) > api.MaxValueBytes {
		result, err := objects.OnlyResult(o.uploader.Put(ctx, txn, io.MultiReader(bytes.NewReader(head), value), idle))
		return result.GetVersion(), err
	}
	ctx, cancel := context.WithTimeout(ctx, idle)
	defer cancel()
	txn.Steps[0].GetPut().Value = head
	return o.Put(ctx, txn)
}

// Download is Get for a value of any size. It gives up after idle without progress.
func (o *Objects) Download(ctx context.Context, group, name string, idle time.Duration, send func(*kithv1.DownloadResponse) error) error {
	reading, cancel := context.WithTimeout(ctx, idle)
	defer cancel()
	entry, err := o.read(reading, group, name)
	if err != nil {
		return err
	}
	err = send(&kithv1.DownloadResponse{Chunk: entry.Value, Version: entry.Version, Size: objects.Size(entry), Expires: objects.Expiry(entry)})
	if err != nil || entry.Manifest == nil {
		return err
	}
	upload := &fragmentpb.Upload{Id: entry.Manifest.Upload, Group: group, Name: name}
	return o.uploader.Fragments.Read(ctx, upload, entry.Manifest.Hashes, idle, func(data []byte) error {
		return send(&kithv1.DownloadResponse{Chunk: data})
	})
}

func errNoObject(group, name string) error {
	return api.Errorf(api.ErrNotFound, "there is no object %q in the group %q", name, group)
}
