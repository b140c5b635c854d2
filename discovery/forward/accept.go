package forward

import (
	"errors"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"example.com/kith/api"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/duplex"
)

const (
	// maxConnections bounds the open connections of one listener.
	maxConnections = 2048
	acceptPause    = 25 * time.Millisecond
)

// Accept serves each connection on its own goroutine, and returns when the listener
// is closed and all have ended. One for which there is no room is reset at once.
func Accept(listener *net.TCPListener, serve func(*net.TCPConn), refused func(error)) {
	var serving sync.WaitGroup
	defer serving.Wait()
	slots := semaphore.NewWeighted(maxConnections)
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptPause) // a shortage of descriptors or memory, which passes
			continue
		}
		release, err := admit(slots)
		if err != nil {
			_ = duplex.TCP(conn).Reset()
			refused(err)
			continue
		}
		serving.Go(func() {
			defer release()
			defer conn.Close()
			serve(conn)
		})
	}
}

func admit(slots *semaphore.Weighted) (release func(), err error) {
	if !slots.TryAcquire(1) {
		return nil, api.Errorf(api.ErrUnavailable, "this port has reached its limit of %d connections", maxConnections)
	}
	giveBack, err := descriptors.Process.Take(descriptors.Forward)
	if err != nil {
		slots.Release(1)
		return nil, err
	}
	return func() {
		giveBack()
		slots.Release(1)
	}, nil
}
