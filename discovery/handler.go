package discovery

import (
	"context"
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/discovery/locate/locatepb"
)

func (d *Directory) handle(ctx context.Context, _ peer.ID, request *locatepb.Request) (proto.Message, error) {
	switch body := request.GetBody().(type) {
	case *locatepb.Request_Query:
		return d.answerQuery(ctx, body.Query)
	case *locatepb.Request_Adopt:
		return d.adopt(ctx, body.Adopt)
	case *locatepb.Request_Move:
		return d.moveOwn(ctx, body.Move.GetName(), peer.ID(body.Move.GetTo()))
	case *locatepb.Request_Introduce:
		d.locator.introduce(ctx, int(body.Introduce))
		return nil, nil
	}
	return nil, errors.New("the peer does not know this request; restart it with a newer version")
}
