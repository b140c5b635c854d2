// Package api holds what every layer of Kith shares with its users: the kinds
// of failure and the limits on input. The control API's schema is in
// api/kith/v1 and its Go client in api/client.
package api

import (
	"errors"
	"fmt"
)

// The kinds of failure. Test for one with errors.Is.
var (
	// ErrInvalid means that the request is malformed or past a limit.
	ErrInvalid = errors.New("invalid request")
	// ErrNotFound means that what the request names does not exist.
	ErrNotFound = errors.New("not found")
	// ErrCondition means that a condition did not hold, and nothing changed.
	ErrCondition = errors.New("condition failed")
	// ErrUnavailable means that the request certainly was not applied.
	ErrUnavailable = errors.New("unavailable")
	// ErrUnknown means that the request may have been applied, or may yet be.
	ErrUnknown = errors.New("outcome unknown")
	// ErrDenied means that the caller's role, grants or token do not allow the request.
	ErrDenied = errors.New("not permitted")
)

// Errorf returns an error of the given kind whose text is the message alone.
func Errorf(kind error, format string, args ...any) error {
	return &kindError{kind, fmt.Errorf(format, args...)}
}

type kindError struct {
	kind  error
	cause error
}

func (e *kindError) Error() string   { return e.cause.Error() }
func (e *kindError) Unwrap() []error { return []error{e.kind, e.cause} }

// kinds is indexed by the number that stands for a kind on the wire and on
// disk, so it may only be appended to.
var kinds = []error{nil, ErrInvalid, ErrNotFound, ErrCondition, ErrUnavailable, ErrUnknown, ErrDenied}

// Code returns the stable number of err's outermost kind, or 0 if it has none.
func Code(err error) uint32 {
	var outer *kindError
	if errors.As(err, &outer) {
		err = outer.kind
	}
	for code := 1; code < len(kinds); code++ {
		if errors.Is(err, kinds[code]) {
			return uint32(code)
		}
	}
	return 0
}

// FromCode rebuilds an error from its Code and its text.
func FromCode(code uint32, message string) error {
	if code == 0 || code >= uint32(len(kinds)) {
		return errors.New(message)
	}
	return &kindError{kinds[code], errors.New(message)}
}
