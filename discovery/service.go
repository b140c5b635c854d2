package discovery

import (
	"context"
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/wire"
)

func (d *Directory) handle(ctx context.Context, _ peer.ID, data []byte) ([]byte, error) {
	request := &locatepb.Request{}
	if err := proto.Unmarshal(data, request); err != nil {
		return nil, api.Errorf(api.ErrInvalid, "malformed request: %w", err)
	}
	switch body := request.GetBody().(type) {
	case *locatepb.Request_Query:
		matches, err := d.answerQuery(ctx, body.Query)
		return wire.Encode(matches), err
	case *locatepb.Request_Adopt:
		at, err := d.adopt(ctx, body.Adopt)
		return wire.Encode(at), err
	case *locatepb.Request_Move:
		at, err := d.moveOwn(ctx, body.Move.GetName(), peer.ID(body.Move.GetTo()))
		return wire.Encode(at), err
	case *locatepb.Request_Introduce:
		d.locator.introduce(ctx, int(body.Introduce))
		return nil, nil
	}
	return nil, errors.New("the peer does not know this request; restart it with a newer version")
}
