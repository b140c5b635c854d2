package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/errno"
	"example.com/kith/internal/socket"
)

// read makes a call that changes nothing, so its outcome is never in doubt.
func read[Req proto.Message, Res any](ctx context.Context, method func(context.Context, Req) (Res, error), req Req) (Res, error) {
	return call(ctx, method, req, api.ErrUnavailable)
}

// write makes a call that may take effect even if its answer is lost.
func write[Req proto.Message, Res any](ctx context.Context, method func(context.Context, Req) (Res, error), req Req) (Res, error) {
	return call(ctx, method, req, api.ErrUnknown)
}

// timeoutFor allows for the size of a write that has no deadline, as the peer's default does not.
func timeoutFor(ctx context.Context, req proto.Message) time.Duration {
	if _, bounded := ctx.Deadline(); !bounded {
		switch req.(type) {
		case *kithv1.PutRequest, *kithv1.CallRequest, *kithv1.TxnRequest, *kithv1.PublishRequest, *kithv1.AddPluginRequest:
			return defaultTimeout + socket.Allowance(proto.Size(req))
		}
	}
	return 0
}

// call gives a failure its kind; doubt is the kind when there is no verdict.
func call[Req proto.Message, Res any](ctx context.Context, method func(context.Context, Req) (Res, error), req Req, doubt error) (none Res, err error) {
	if err := ctx.Err(); err != nil {
		return none, api.Errorf(api.ErrUnavailable, "the request was not sent: %w", err)
	}
	if timeout := timeoutFor(ctx, req); timeout > defaultTimeout {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	res, err := method(ctx, req)
	if err == nil {
		return res, nil
	}
	if connect.CodeOf(err) == connect.CodeUnimplemented {
		return none, errors.New("the peer does not know this request; restart it with a newer version")
	}
	if answer, ok := errors.AsType[*connect.Error](err); ok && answer.IsRemote() {
		return none, verdict(answer, doubt)
	}
	if dial, ok := errors.AsType[*dialError](err); ok {
		return none, dial.explain()
	}
	if _, err := proto.Marshal(req); err != nil {
		return none, api.Errorf(api.ErrInvalid, "the request holds text that is not UTF-8")
	}
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return none, api.Errorf(doubt, "interrupted before the peer answered: %w", ctx.Err())
	case ctx.Err() != nil:
		return none, api.Errorf(doubt, "the peer did not answer in time (%w); check that its process is not stopped or overloaded", ctx.Err())
	}
	return none, api.Errorf(doubt, "the connection to the peer broke before it answered (%w); check that it is still running", cause(err))
}

// verdict translates a failure that the peer reported.
func verdict(answer *connect.Error, doubt error) error {
	switch answer.Code() {
	case connect.CodeUnknown, connect.CodeDeadlineExceeded, connect.CodeCanceled:
		return api.Errorf(doubt, "%s", answer.Message())
	case connect.CodeResourceExhausted:
		return api.Errorf(api.ErrInvalid, "%s", answer.Message())
	}
	if kind := socket.KindOf(answer.Code()); kind != nil {
		return api.Errorf(kind, "%s", answer.Message())
	}
	return errors.New(answer.Message())
}

// cause strips the status code that the transport guessed, which would mislead.
func cause(err error) error {
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		return errors.New(coded.Message())
	}
	return err
}

// dialError marks a call that never reached the peer.
type dialError struct {
	dataDir string
	err     error
}

func (e *dialError) Error() string {
	return fmt.Sprintf("cannot connect to %s: %v", socket.Path(e.dataDir), e.err)
}

func (e *dialError) explain() error {
	switch {
	case errors.Is(e.err, fs.ErrPermission):
		return api.Errorf(api.ErrDenied, "this user may not open %s; run the command as the user who runs the peer", socket.Path(e.dataDir))
	case errors.Is(e.err, fs.ErrNotExist), errno.IsRefused(e.err):
		if mayMeanService(e.dataDir) {
			return api.Errorf(api.ErrUnavailable, "no peer is running in %s; to reach the system service's, put `sudo -u kith` before the command, or start your own with `peer run`", e.dataDir)
		}
		return api.Errorf(api.ErrUnavailable, "no peer is running in %s; start it with `peer run`, or name another with --data-dir or PEER_DATA_DIR", e.dataDir)
	}
	return api.Errorf(api.ErrUnavailable, "%s", e.Error())
}

// serviceHome is the home of the user as whom the package's system service runs.
var serviceHome = "/var/lib/kith"

// mayMeanService reports whether the service is set up, and dataDir is the default of another user.
func mayMeanService(dataDir string) bool {
	_, err := os.Stat(serviceHome)
	usual, _ := DefaultDataDir()
	return err == nil && dataDir == usual && !strings.HasPrefix(dataDir, serviceHome)
}
