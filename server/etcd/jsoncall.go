package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"example.com/kith/server"
	"example.com/kith/server/etcd/keyspace"
)

// maxJSONBytes has room for the largest message in base64.
const maxJSONBytes = keyspace.MaxMessageBytes * 3 / 2

// jsonCall is one request to the gateway, as a grpc.ServerStream.
type jsonCall struct {
	ctx     context.Context
	w       http.ResponseWriter
	control *http.ResponseController
	// streaming wraps each response in "result", and a failure in "error".
	streaming, manyRequests bool
	sent                    bool

	// reading is held in RecvMsg, which a stream calls from a goroutine of its own.
	reading  sync.Mutex
	finished atomic.Bool
	body     *io.LimitedReader
	requests *json.Decoder
}

func newJSONCall(ctx context.Context, w http.ResponseWriter, r *http.Request) *jsonCall {
	body := &io.LimitedReader{R: r.Body}
	return &jsonCall{ctx: ctx, w: w, control: http.NewResponseController(w), body: body, requests: json.NewDecoder(body)}
}

func (c *jsonCall) Context() context.Context   { return c.ctx }
func (*jsonCall) SetHeader(metadata.MD) error  { return nil }
func (*jsonCall) SendHeader(metadata.MD) error { return nil }
func (*jsonCall) SetTrailer(metadata.MD)       {}

func (c *jsonCall) RecvMsg(msg any) error {
	c.reading.Lock()
	defer c.reading.Unlock()
	if c.finished.Load() {
		return io.EOF
	}
	c.body.N = maxJSONBytes
	var text json.RawMessage
	err := c.requests.Decode(&text)
	switch {
	case err != nil && c.body.N == 0:
		return rpctypes.ErrGRPCRequestTooLarge
	case errors.Is(err, io.EOF) && c.manyRequests:
		return io.EOF
	case errors.Is(err, io.EOF): // no body is an empty request
		return nil
	case err == nil:
		err = server.CheckJSONElements(text)
	}
	if err == nil {
		err = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(text, msg.(proto.Message))
	}
	if err != nil {
		return status.Errorf(codes.InvalidArgument, "%.300v", err)
	}
	if !c.manyRequests { // net/http notices that a client has gone only after the body's end
		_, _ = io.Copy(io.Discard, c.body)
	}
	return nil
}

// finish interrupts a RecvMsg, since the body must not be read after the handler has returned.
func (c *jsonCall) finish() {
	c.finished.Store(true)
	if !c.reading.TryLock() {
		_ = c.control.SetReadDeadline(time.Now()) // both versions of HTTP can
		c.reading.Lock()
	}
	c.reading.Unlock()
}

func (c *jsonCall) SendMsg(msg any) error {
	if err := c.write(`{"result":`, msg, "}\n"); err != nil {
		return err
	}
	return c.control.Flush()
}

func (c *jsonCall) write(before string, msg any, after string) error {
	text, err := protojson.MarshalOptions{UseProtoNames: true}.MarshalAppend([]byte(before), msg.(proto.Message))
	if err != nil {
		return err
	}
	c.sent = true
	_, err = c.w.Write(append(text, after...))
	return err
}

func (c *jsonCall) fail(err error) {
	s := status.Convert(err)
	if !c.sent {
		c.w.WriteHeader(httpStatus(s.Code()))
	}
	// Clients written for etcd up to 3.5 read "error", and later ones "message".
	text := fmt.Sprintf(`{"error":%[1]s,"code":%[2]d,"message":%[1]s}`, quote(s.Message()), s.Code())
	if c.streaming {
		text = fmt.Sprintf(`{"error":{"code":%d,"message":%s}}`+"\n", s.Code(), quote(s.Message()))
	}
	_, _ = io.WriteString(c.w, text) // it fails only if the client has gone
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // any string can be
	return quoted
}

func httpStatus(code codes.Code) int {
	switch code {
	case codes.InvalidArgument, codes.FailedPrecondition, codes.OutOfRange:
		return http.StatusBadRequest
	case codes.Unauthenticated:
		return http.StatusUnauthorized
	case codes.PermissionDenied:
		return http.StatusForbidden
	case codes.NotFound:
		return http.StatusNotFound
	case codes.ResourceExhausted:
		return http.StatusTooManyRequests
	case codes.Unimplemented:
		return http.StatusNotImplemented
	case codes.Unavailable:
		return http.StatusServiceUnavailable
	case codes.DeadlineExceeded:
		return http.StatusGatewayTimeout
	default:
		return http.StatusInternalServerError
	}
}
