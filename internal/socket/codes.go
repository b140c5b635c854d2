package socket

import (
	"connectrpc.com/connect/v2"

	"example.com/kith/api"
)

var codes = map[error]connect.Code{
	api.ErrInvalid:     connect.CodeInvalidArgument,
	api.ErrNotFound:    connect.CodeNotFound,
	api.ErrCondition:   connect.CodeFailedPrecondition,
	api.ErrUnavailable: connect.CodeUnavailable,
	api.ErrUnknown:     connect.CodeUnknown,
	api.ErrDenied:      connect.CodePermissionDenied,
}

// CodeOf returns the status code of err's kind, if it has a kind.
func CodeOf(err error) (connect.Code, bool) {
	for kind, code := range codes {
		if api.Code(kind) == api.Code(err) {
			return code, true
		}
	}
	return 0, false
}

// KindOf returns the kind of failure that a status code stands for, or nil.
func KindOf(code connect.Code) error {
	if code == connect.CodeUnauthenticated {
		return api.ErrDenied
	}
	for kind, c := range codes {
		if c == code {
			return kind
		}
	}
	return nil
}
