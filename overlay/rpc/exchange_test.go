package rpc

import (
	"io"
	"testing"

	pb "example.com/kith/overlay/overlaypb"
)

// closesAfterOneWrite is a QUIC stream whose reader has had all that it needs.
type closesAfterOneWrite struct{ closed bool }

func (w *closesAfterOneWrite) Write(p []byte) (int, error) {
	if w.closed {
		return 0, io.ErrClosedPipe
	}
	w.closed = true
	return len(p), nil
}

func TestAnEmptyMessageIsWrittenBeforeItsReaderCanClose(t *testing.T) {
	if err := WriteMessage(&closesAfterOneWrite{}, &pb.Probe{}); err != nil {
		t.Error(err)
	}
}
