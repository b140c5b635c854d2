package server

import (
	"context"
	"errors"
	"io"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/discovery"
	"example.com/kith/discovery/forward"
)

// dialChunk is the most that one message of a Dial carries to the client.
const dialChunk = 32 << 10

// dialService has the methods of kith.v1.ResourceService that reach services.
type dialService struct{ dialer discovery.Dialer }

func (s dialService) Forward(ctx context.Context, req *kithv1.ForwardRequest, stream kithv1connect.ResourceServiceForwardServerStream) error {
	spec := forward.Spec{
		Target: discovery.Target{Name: req.GetName(), Peer: req.GetPeer(), UDP: req.GetUdp()}, Listen: req.GetListen(), Idle: req.GetIdleTimeout().AsDuration(),
	}
	err := forward.Run(ctx, s.dialer, spec, req.GetWait(), func(status forward.Status) error { return stream.Send(forwardMessage(status)) })
	if ctx.Err() != nil {
		return errStopping
	}
	return err
}

func forwardMessage(status forward.Status) *kithv1.ForwardResponse {
	res := &kithv1.ForwardResponse{Listen: status.Listen, Problem: problemText(status.Problem)}
	if status.Holder != nil {
		res.Holder = resourceMessage(*status.Holder)
	}
	return res
}

func targetOf(t *kithv1.DialTarget) discovery.Target {
	return discovery.Target{Name: t.GetName(), AnyCase: t.GetAnyCase(), Peer: t.GetPeer(), Port: int(t.GetPort()), UDP: t.GetUdp()}
}

func (s dialService) DialService(ctx context.Context, stream kithv1connect.ResourceServiceDialServiceServerStream) error {
	first, err := stream.Receive()
	if errors.Is(err, io.EOF) || err == nil && (first.Target == nil || len(first.Data) > 0) {
		return api.Errorf(api.ErrInvalid, "the first message must have a target, and no data")
	} else if err != nil {
		return err
	}
	conn, err := s.dialer.Dial(ctx, targetOf(first.Target))
	if err != nil {
		return err
	}
	if err := carry(ctx, stream, conn); err != nil {
		_ = conn.Reset()
		if ctx.Err() != nil {
			return errStopping
		}
		return api.Errorf(api.ErrUnknown, "the connection to %.64q on %s was cut: %v", conn.Holder.Name, conn.Holder.PeerName, err)
	}
	_ = conn.Close() // both directions have ended
	return nil
}

// carry is duplex.Splice for a call, whose Receive ends only when its handler returns.
func carry(ctx context.Context, stream kithv1connect.ResourceServiceDialServiceServerStream, conn *discovery.Conn) error {
	defer context.AfterFunc(ctx, func() { _ = conn.Reset() })()
	if err := stream.Send(&kithv1.DialServiceResponse{Holder: resourceMessage(conn.Holder)}); err != nil {
		return err
	}
	sent := make(chan error, 1)
	go func() {
		err := toService(stream, conn)
		if err != nil {
			_ = conn.Reset()
		}
		sent <- err
	}()
	if err := toClient(stream, conn); err != nil {
		return err
	}
	select {
	case err := <-sent:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func toService(stream kithv1connect.ResourceServiceDialServiceServerStream, conn *discovery.Conn) error {
	for {
		req, err := stream.Receive()
		if errors.Is(err, io.EOF) {
			_ = conn.CloseWrite() // a service that has closed needs no notice
			return nil
		} else if err != nil {
			return err
		} else if req.Target != nil {
			return errors.New("only the first message may have a target")
		}
		if _, err := conn.Write(req.GetData()); err != nil {
			return err
		}
	}
}

func toClient(stream kithv1connect.ResourceServiceDialServiceServerStream, conn *discovery.Conn) error {
	buffer := make([]byte, dialChunk)
	for {
		n, err := conn.Read(buffer)
		end := errors.Is(err, io.EOF)
		if err != nil && !end {
			return err
		}
		if err := stream.Send(&kithv1.DialServiceResponse{Data: buffer[:n], End: end}); err != nil || end {
			return err
		}
	}
}
