package link

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
)

const (
	// SmallNetwork is the most members that all stay connected to each other.
	SmallNetwork = 25
	// MinLinks is how many members of a larger one a peer dials unasked, through which it hears of the rest.
	MinLinks = 3
	// A dial that has taken slowDial no longer counts towards those. More are then begun, up to
	// maxDials, but only as others time out: on a starved machine they would slow each other.
	slowDial, maxDials = time.Second, 24
	// Of two members that want each other, one waits yieldTime for the other's dial.
	yieldTime = 500 * time.Millisecond
)

// Wake says that FillMesh, or whatever else its caller does, may have new work.
func (d *Dialer) Wake() { run.Wake(d.wake) }

// Woken receives after Wake.
func (d *Dialer) Woken() <-chan struct{} { return d.wake }

// Wanted reports whether this peer stays connected to a member even with nothing to say to it.
func (d *Dialer) Wanted(id peer.ID) bool {
	return d.cfg.Book.Small() || d.host.ConnManager().IsProtected(id, "") || len(d.cfg.Links.IDs()) <= MinLinks
}

// BeginWith names members to dial once, in place of random ones, at the next FillMesh.
func (d *Dialer) BeginWith(ids []peer.ID) { d.first.Store(&ids) }

// FillMesh starts the dials that are due: of every member in a small network, and otherwise
// of protected ones, of a reachable one if wantRelay, and of any until there are MinLinks.
// It reports whether a member that is wanted is still missing. One goroutine may call it.
func (d *Dialer) FillMesh(wantRelay bool) (missing bool) {
	if first := d.first.Swap(nil); first != nil {
		for _, id := range *first {
			d.Seek(id)
		}
	}
	small, room := d.cfg.Book.Small(), MinLinks-len(d.cfg.Links.IDs())
	missing = room > 0 && !small
	var others []peer.ID
	flying, timedOut, yielding := 0, 0, map[peer.ID]time.Time{}
	for _, id := range d.cfg.Book.unsorted() {
		s := d.backoff.state(id)
		if s.failed.Sub(s.began) >= DialTimeout {
			timedOut++
		}
		switch {
		case d.Connected(id):
		case s.flight != nil && time.Since(s.began) < slowDial:
			room, flying, missing = room-1, flying+1, true
		case s.flight != nil:
			flying, missing = flying+1, true
		case small:
			d.Seek(id)
			missing = true
		case d.host.ConnManager().IsProtected(id, ""):
			yielding[id], missing = cmp.Or(d.yielding[id], time.Now()), true
			if d.host.ID() < id || time.Since(yielding[id]) >= yieldTime {
				d.Seek(id)
			}
		case !time.Now().Before(s.due):
			others = append(others, id)
		}
	}
	d.yielding = yielding
	rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	if i := slices.IndexFunc(others, d.cfg.Book.isReachable); wantRelay && i >= 0 {
		d.Seek(others[i])
	}
	for _, id := range others[:max(0, min(room, min(MinLinks+2*timedOut, maxDials)-flying, len(others)))] {
		d.Seek(id)
	}
	return missing
}

// Seek dials a member in the background, unless it is connected or the last failure is too recent.
func (d *Dialer) Seek(id peer.ID) {
	if !d.Connected(id) && !time.Now().Before(d.backoff.state(id).due) {
		_, _ = d.startDial(id) // a failure is kept in d.backoff
	}
}

// KeepTrying dials an address that the user gave, until a member answers
// there, a peer refuses, or ctx ends.
func (d *Dialer) KeepTrying(ctx context.Context, info peer.AddrInfo, failed func(error)) (last error) {
	if info.ID == d.host.ID() {
		return nil // one list may serve every machine
	}
	d.cfg.Policy.Allow(info)
	start := time.Now()
	for failures := 0; ; failures++ {
		_, err := d.Connect(ctx, info.ID)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return cmp.Or(last, err)
		}
		last = err
		failed(err)
		if errors.As(err, new(RefusalError)) || !run.Sleep(ctx, RedialPause(failures, time.Since(start))) {
			return err
		}
	}
}
