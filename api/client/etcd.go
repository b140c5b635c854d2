package client

import (
	"context"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// EtcdSource says how the peer reaches a running etcd.
type EtcdSource struct {
	// Endpoint is a HOST:PORT, or a URL with http or https.
	Endpoint string
	// CA, Cert and Key are in PEM. Any of them makes the connection TLS.
	CA, Cert, Key  []byte
	User, Password string
}

// EtcdImport says what was copied from etcd.
type EtcdImport struct {
	Group  string `json:"group"`
	Keys   uint64 `json:"keys"`
	Leases uint64 `json:"leases"`
	// SourceRevision is the revision of etcd that was copied, and MissedRevisions how
	// many it made during the copy, which the group lacks.
	SourceRevision  int64 `json:"source_revision"`
	MissedRevisions int64 `json:"missed_revisions"`
	// Revision is the group's, which is above all of etcd's.
	Revision int64 `json:"revision"`
}

// ImportEtcd copies the keys and leases of a running etcd into an ordered group, which it
// creates if there is none. An empty group means api.EtcdGroup. It fails with api.ErrCondition
// if the group has keys, and with api.ErrUnknown if it may have left a part of them. It has no
// time limit but that of ctx.
func (c *Client) ImportEtcd(ctx context.Context, group string, from EtcdSource) (EtcdImport, error) {
	res, err := write(ctx, func(ctx context.Context, req *kithv1.ImportEtcdRequest) (*kithv1.ImportEtcdResponse, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := kithv1connect.NewEtcdServiceClient(c.rpc).ImportEtcd(ctx, req)
		if err != nil {
			return nil, err
		}
		defer stream.Close()
		for {
			if res, err := stream.Receive(); err != nil || res.Done {
				return res, err
			}
		}
	}, &kithv1.ImportEtcdRequest{Group: group, Endpoint: from.Endpoint, Ca: from.CA, Cert: from.Cert, Key: from.Key, User: from.User, Password: from.Password})
	return EtcdImport{res.GetGroup(), res.GetKeys(), res.GetLeases(), res.GetSourceRevision(), res.GetMissedRevisions(), res.GetRevision()}, err
}
