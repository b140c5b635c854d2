package server

import (
	"context"
	"io"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication"
	"example.com/kith/replication/causal"
	"example.com/kith/replication/ordered"
)

// objectStore is what groups of every kind can do. Its arguments have been checked.
// Upload and Download give up after idle without progress.
type objectStore interface {
	Put(ctx context.Context, txn *kithv1.TxnRequest) (version uint64, err error)
	Delete(ctx context.Context, txn *kithv1.TxnRequest) error
	Get(ctx context.Context, group, name string) (*kithv1.GetResponse, error)
	List(ctx context.Context, group, prefix, from string, limit uint32) (page []*kithv1.ListedObject, next string, err error)
	Watch(ctx context.Context, group, prefix string, send func(*kithv1.WatchResponse) error) error
	Result(ctx context.Context, group, requestID string, wait bool) ([]*kithv1.StepResult, error)
	Upload(ctx context.Context, txn *kithv1.TxnRequest, value io.Reader, idle time.Duration) (version uint64, err error)
	Download(ctx context.Context, group, name string, idle time.Duration, send func(*kithv1.DownloadResponse) error) error
}

// kinds chooses who serves a request, by the kind of its group.
type kinds struct {
	groups *replication.Service
	// strict also serves what ordered groups have in common with strict ones.
	strict  *replication.Objects
	ordered *ordered.Service
	weak    *causal.Service
}

// open returns the store that has a group's objects.
func (k kinds) open(ctx context.Context, group string) (objectStore, error) {
	switch local, err := k.weak.Open(ctx, group); {
	case err != nil:
		return nil, err
	case local != nil:
		return local, nil
	}
	return k.strict, nil
}

// openWithin is open for a stream, which has no deadline.
func (k kinds) openWithin(ctx context.Context, timeout time.Duration, group string) (objectStore, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return k.open(ctx, group)
}

// openStrict is open for what only strict groups can serve. It refuses the groups
// that are known here to be weak; their replicas refuse the rest.
func (k kinds) openStrict(what string, groups ...string) (*replication.Objects, error) {
	for _, group := range groups {
		if err := k.weak.Refuse(group, what); err != nil {
			return nil, err
		}
	}
	return k.strict, nil
}
