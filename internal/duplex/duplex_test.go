package duplex

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// spliced returns the outer ends of two pipes that are joined, and a channel that is closed when Splice returns.
func spliced(t *testing.T) (client, service *Conn, done chan struct{}) {
	client, a := Pipe(&net.TCPAddr{}, &net.TCPAddr{})
	service, b := Pipe(&net.TCPAddr{}, &net.TCPAddr{})
	done = make(chan struct{})
	go func() {
		defer close(done)
		Splice(t.Context(), a, b)
	}()
	return client, service, done
}

func TestACutTransferDoesNotLookWhole(t *testing.T) {
	client, service, done := spliced(t)
	_, err := service.Write([]byte("half"))
	if err := errors.Join(err, service.Reset()); err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(client); err == nil {
		t.Errorf("read %q and a clean end", got)
	}
	<-done
}

func TestAHalfCloseLastsAndACloseDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, service, done := spliced(t)
		_ = client.CloseWrite()
		time.Sleep(time.Hour)
		_, _ = service.Write([]byte("late"))
		if _, err := io.ReadFull(client, make([]byte, 4)); err != nil {
			t.Errorf("after a half-close: %v", err)
		}
		_ = client.Close()
		closed := time.Now()
		if <-done; time.Since(closed) != closeLinger {
			t.Errorf("a silent service was let go after %v", time.Since(closed))
		}
	})
}
