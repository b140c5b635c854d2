package server

import (
	"context"
	"errors"
	"io"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"example.com/kith/api"
	"example.com/kith/overlay/guest"
)

// maxTries bounds the members that one call tries without getting any further.
const maxTries = 4

// passer passes a guest's calls to a member, and to another when that one fails.
type passer struct{ members *guest.Members }

// callerError is a failure at the guest's own end of a call.
type callerError struct{ error }

func newMessage(of protoreflect.MessageDescriptor) proto.Message {
	kind, _ := protoregistry.GlobalTypes.FindMessageByName(of.FullName()) // the descriptor came from there
	return kind.New().Interface()
}

func (p passer) pass(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
	method := spec.Schema.(protoreflect.MethodDescriptor)
	if method.IsStreamingClient() {
		return p.passStream(ctx, spec, stream)
	}
	req := newMessage(method.Input())
	if err := stream.Receive(req); err != nil {
		return err
	}
	call := newResumption(spec.Procedure, req)
	var tried []*guest.Member
	var doubt error // why an earlier try may have been applied
	for {
		member, done, err := p.members.Pick(ctx, tried)
		if err != nil {
			return outcome(err, doubt)
		}
		advanced, err := try(ctx, member, spec, call, stream)
		done()
		if tried = append(tried, member); advanced {
			tried = tried[len(tried)-1:]
		}
		if local, ok := errors.AsType[callerError](err); ok {
			return local.error
		}
		verdict := verdictOf(err)
		again := ctx.Err() == nil && len(tried) < maxTries && !call.spent()
		switch {
		case err == nil:
			return nil
		case verdict != nil:
			// These are what a member says when it shuts down, or is cut off.
			unsure := verdict.Code() == connect.CodeCanceled || verdict.Code() == connect.CodeUnknown
			if verdict.Code() != connect.CodeUnavailable && (!unsure || !call.repeatable()) || !again || !p.members.HasOther(tried) {
				return outcome(verdict, doubt)
			}
			if unsure && !call.changesNothing() {
				doubt = verdict
			}
		case call.changesNothing():
			if !again {
				return lostMember(api.ErrUnavailable)
			}
		default:
			if doubt = lostMember(api.ErrUnknown); !again || !call.repeatable() {
				return doubt
			}
		}
	}
}

func lostMember(kind error) error {
	return api.Errorf(kind, "the member that this guest asked has failed, or did not answer in time")
}

// verdictOf returns what a member has answered, as this peer's own answer, or nil if it has not.
func verdictOf(err error) *connect.Error {
	if answer, ok := errors.AsType[*connect.Error](err); ok && answer.IsRemote() {
		return connect.NewError(answer.Code(), answer.Message())
	}
	return nil
}

// outcome keeps the refusal of a later try from denying that an earlier one was applied.
func outcome(err, doubt error) error {
	if code := connect.CodeOf(err); doubt != nil && code != connect.CodeFailedPrecondition && code != connect.CodeNotFound && code != connect.CodeInvalidArgument {
		return doubt
	}
	return err
}

// try makes the call at one member, and reports whether that has sent anything.
func try(ctx context.Context, member *guest.Member, spec connect.Spec, call *resumption, out connect.ServerStream) (advanced bool, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if call.repeatable() {
		defer member.OnPassedOver(func() {
			if !call.spent() {
				cancel()
			}
		})()
	}
	output := spec.Schema.(protoreflect.MethodDescriptor).Output()
	if spec.StreamType == connect.StreamTypeUnary {
		res := newMessage(output)
		if err := connect.NewClient(member.Transport).CallUnary(ctx, spec, call.next(), res); err != nil {
			return false, err
		}
		return true, send(out, res)
	}
	in, err := connect.NewClient(member.Transport).CallServerStream(ctx, spec, call.next())
	if err != nil {
		return false, err
	}
	defer in.Close()
	err = copyResponses(in, output, func(res proto.Message) error {
		advanced = true
		call.note(res)
		return send(out, res)
	})
	return advanced, err
}

func send(out connect.ServerStream, res proto.Message) error {
	if err := out.Send(res); err != nil {
		return callerError{err}
	}
	return nil
}

func copyResponses(in connect.ClientStream, output protoreflect.MessageDescriptor, each func(proto.Message) error) error {
	for {
		res := newMessage(output)
		err := in.Receive(res)
		// A connection that breaks before the first response may wrap an EOF too, with a code of its own.
		if errors.Is(err, io.EOF) && connect.CodeOf(err) == connect.CodeUnknown {
			return nil
		}
		if err == nil {
			err = each(res)
		}
		if err != nil {
			return err
		}
	}
}

// passStream passes a call with many requests. It cannot go on through another member.
func (p passer) passStream(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
	method := spec.Schema.(protoreflect.MethodDescriptor)
	member, done, err := p.members.Pick(ctx, nil)
	if err != nil {
		return err
	}
	defer done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	upstream, err := connect.NewClient(member.Transport).CallClientStream(ctx, spec)
	if err != nil {
		return lostMember(api.ErrUnavailable)
	}
	defer upstream.Close()
	if method.IsStreamingServer() {
		go func() { // it ends when this handler returns, if not before
			if copyRequests(stream, method.Input(), upstream) != nil {
				cancel()
			}
		}()
	} else if err := copyRequests(stream, method.Input(), upstream); err != nil {
		return err
	}
	err = copyResponses(upstream, method.Output(), func(res proto.Message) error { return send(stream, res) })
	if verdict := verdictOf(err); verdict != nil {
		return verdict
	}
	if err != nil {
		return lostMember(api.ErrUnknown)
	}
	return nil
}

// copyRequests fails only for the caller's sake. The member's Receive says what went wrong there.
func copyRequests(in connect.ServerStream, input protoreflect.MessageDescriptor, out connect.ClientStream) error {
	for {
		req := newMessage(input)
		if err := in.Receive(req); errors.Is(err, io.EOF) {
			_ = out.CloseSend()
			return nil
		} else if err != nil {
			return err
		}
		if stopped := out.Send(req) != nil; stopped {
			return nil
		}
	}
}
