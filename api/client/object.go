package client

import (
	"cmp"
	"context"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Object is a replicated value. Its version is opaque, and only grows.
type Object struct {
	Version uint64 `json:"version,string"`
	Value   []byte `json:"value"`
	// Expires is when it is to be deleted, if it was put with a TTL.
	Expires time.Time `json:"expires,omitzero"`
}

func (c *Client) objects() kithv1connect.ObjectServiceClient {
	return kithv1connect.NewObjectServiceClient(c.rpc)
}

// Put stores a value on a quorum of replicas and returns its version. It takes
// InGroup, RequestID, IfVersion, Guard and TTL. A value of more than 4 MiB needs Upload.
func (c *Client) Put(ctx context.Context, name string, value []byte, opts ...Option) (version uint64, err error) {
	o, err := gather("Put", opts, optInGroup, optRequestID, optIfVersion, optTTL, optGuard)
	if err != nil {
		return 0, err
	}
	if err := checkSize(value); err != nil {
		return 0, err
	}
	res, err := write(ctx, c.objects().Put, o.putRequest(name, value))
	return res.GetVersion(), err
}

func (o options) putRequest(name string, value []byte) *kithv1.PutRequest {
	return &kithv1.PutRequest{Name: name, Value: value, Group: o.group, RequestId: o.requestID, IfVersion: o.ifVersion, Ttl: o.ttl, Guard: o.guard}
}

// Get returns the latest committed state of an object, or fails with
// api.ErrNotFound. It takes InGroup and AtRevision. A value of more than 4 MiB needs Download.
func (c *Client) Get(ctx context.Context, name string, opts ...Option) (Object, error) {
	o, err := gather("Get", opts, optInGroup, optAtRevision)
	revision, badRevision := o.atRevision()
	if err := cmp.Or(err, badRevision); err != nil {
		return Object{}, err
	}
	res, err := read(ctx, c.objects().Get, &kithv1.GetRequest{Name: name, Group: o.group, Revision: revision})
	if err != nil {
		return Object{}, err
	}
	return Object{Version: res.GetVersion(), Value: nonNilBytes(res.GetValue()), Expires: timeOrZero(res.GetExpires())}, nil
}

// Delete removes an object, or fails with api.ErrNotFound. It takes InGroup,
// RequestID, IfVersion and Guard.
func (c *Client) Delete(ctx context.Context, name string, opts ...Option) error {
	o, err := gather("Delete", opts, optInGroup, optRequestID, optIfVersion, optGuard)
	if err != nil {
		return err
	}
	_, err = write(ctx, c.objects().Delete, o.deleteRequest(name))
	return err
}

func (o options) deleteRequest(name string) *kithv1.DeleteRequest {
	return &kithv1.DeleteRequest{Name: name, Group: o.group, RequestId: o.requestID, IfVersion: o.ifVersion, Guard: o.guard}
}

// Call runs an operation such as "counter.add" on an object, atomically, and
// returns its result. It takes InGroup, RequestID, Guard, Threads and Decentralised.
func (c *Client) Call(ctx context.Context, name, op string, args []byte, opts ...Option) (result []byte, err error) {
	o, err := gather("Call", opts, optInGroup, optRequestID, optThreads, optDecentralised, optGuard)
	if err != nil {
		return nil, err
	}
	if err := checkSize(args); err != nil {
		return nil, err
	}
	res, err := write(ctx, c.objects().Call, o.callRequest(name, op, args))
	return res.GetResult(), err
}

func (o options) callRequest(name, op string, args []byte) *kithv1.CallRequest {
	return &kithv1.CallRequest{
		Name: name, Op: op, Args: args, Group: o.group, RequestId: o.requestID, Threads: uint32(o.threads), Decentralised: o.decentralised, Guard: o.guard,
	}
}

// checkSize spares sending what the peer would refuse.
func checkSize(value []byte) error {
	if len(value) > api.MaxValueBytes {
		return api.Errorf(api.ErrInvalid, "the value is larger than the limit of 4 MiB")
	}
	return nil
}
