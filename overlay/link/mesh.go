package link

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
)

// MeshSize is how many members a peer stays connected to unasked. A network no
// larger than this is a full mesh.
const MeshSize = 24

// Wake says that FillMesh, or whatever else its caller does, may have new work.
func (d *Dialer) Wake() { run.Wake(d.wake) }

// Woken receives after Wake.
func (d *Dialer) Woken() <-chan struct{} { return d.wake }

// FillMesh starts the dials that are due: of protected members, of a reachable one
// if wantRelay, of any until there are MeshSize, and of one that was lost.
func (d *Dialer) FillMesh(wantRelay bool) {
	room, wantLost := MeshSize-len(d.cfg.Links.IDs()), true
	known := d.cfg.Book.IDs()
	rand.Shuffle(len(known), func(i, j int) { known[i], known[j] = known[j], known[i] })
	var due []peer.ID
	for _, id := range known {
		if s := d.backoff.state(id); s.flight != nil {
			room--
		} else if !d.Connected(id) && !time.Now().Before(s.due) {
			due = append(due, id)
		}
	}
	for _, id := range due {
		switch {
		case d.host.ConnManager().IsProtected(id, ""):
		case wantRelay && d.cfg.Book.isReachable(id):
			wantRelay = false
		case room > 0:
			room--
		case wantLost && d.backoff.state(id).failures > 0:
			wantLost = false
		default:
			continue
		}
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
