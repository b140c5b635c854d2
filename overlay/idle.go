package overlay

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"example.com/kith/internal/run"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/rpc"
)

// closeProtocol asks whether the connection that it comes on may be closed.
const closeProtocol protocol.ID = "/kith/close/1"

const (
	// idleTime is how long a link that nobody wants stays open after its last stream has ended.
	idleTime = 10 * time.Second
	// handOutTime is more than it takes to open a stream on a link that was handed out.
	handOutTime = 2 * time.Second
	// closeTimeout bounds the question, during which the link's users wait.
	closeTimeout = 3 * time.Second
	// refusedPause is the wait after the other end has said that it needs a link. It asks when it no longer does.
	refusedPause = 5 * time.Minute
	// Two ends that ask at once refuse each other. So the one with the higher ID waits longer, each time.
	askLater = 2 * restTick
)

// closer closes the links that are idle, and the second of two to one member. Both
// ends hold a link while they agree on that, so no message is on its way when it closes.
type closer struct {
	workers *run.Group
	self    peer.ID
	links   *link.Table
	wanted  func(peer.ID) bool
	// due has, for sweep, when each link that has no use is asked about.
	due map[*link.Link]time.Time
}

func newCloser(workers *run.Group, self peer.ID, endpoint *rpc.Endpoint, links *link.Table, wanted func(peer.ID) bool) *closer {
	c := &closer{workers: workers, self: self, links: links, wanted: wanted}
	endpoint.Handle(closeProtocol, c.answer)
	return c
}

// busy reports whether a connection has a stream other than those which the libraries keep on every one.
func busy(c network.Conn) bool {
	return slices.ContainsFunc(c.GetStreams(), func(s network.Stream) bool {
		name := string(s.Protocol())
		return s.Protocol() != closeProtocol && !strings.HasPrefix(name, "/meshsub/")
	})
}

// sweep is called every few seconds, by one goroutine.
func (c *closer) sweep() {
	now, due := time.Now(), map[*link.Link]time.Time{}
	for _, id := range c.links.IDs() {
		all := c.links.To(id)
		for i, l := range all {
			// One end chooses between two, once those that are dead have had time to show it.
			surplus := i > 0 && c.self < id && now.Sub(all[0].Conn.Stat().Opened) > idleTime && c.links.GiveUp(l)
			if !surplus && (len(all) > 1 && i == 0 || c.wanted(id) || busy(l.Conn)) {
				continue
			}
			var later time.Duration
			if c.self > id {
				later = askLater
			}
			at, known := c.due[l]
			switch {
			case !known && !surplus:
				at = now.Add(idleTime + later)
			case now.Before(at):
			case surplus:
				at = now.Add(idleTime / 2)
				c.workers.Go(func() { c.ask(l) })
			default:
				at = now.Add(refusedPause + later)
				c.workers.Go(func() { c.ask(l) })
			}
			due[l] = at
		}
	}
	c.due = due
}

// hold returns nil if the link is in use.
func (c *closer) hold(l *link.Link) (release func()) {
	if release = c.links.Hold(l, handOutTime); release != nil && busy(l.Conn) {
		release()
		return nil
	}
	return release
}

func (c *closer) ask(l *link.Link) {
	ctx, cancel := context.WithTimeout(c.workers.Context(), closeTimeout)
	defer cancel()
	release := c.hold(l)
	if release != nil {
		defer release()
	}
	var agreed wrapperspb.BoolValue
	if rpc.Exchange(ctx, l.Conn, closeProtocol, wrapperspb.Bool(release != nil), &agreed, rpc.SmallMessage) == nil && agreed.Value {
		_ = l.Conn.Close()
	}
}

// answer is told whether the asker holds the link. If not, it only says that the link is surplus.
func (c *closer) answer(s network.Stream) error {
	var ready wrapperspb.BoolValue
	if err := rpc.ReadRequest(s, &ready, rpc.SmallMessage, 2*closeTimeout); err != nil {
		return err
	}
	l := c.links.On(s.Conn())
	if l == nil {
		return link.ErrNotMember
	}
	surplus := l.Peer() < c.self && c.links.GiveUp(l)
	var release func()
	if ready.Value && (surplus || !c.wanted(l.Peer())) {
		release = c.hold(l)
	}
	if release == nil {
		return rpc.WriteReply(s, wrapperspb.Bool(false))
	}
	defer release()
	if err := rpc.WriteReply(s, wrapperspb.Bool(true)); err != nil {
		return err
	}
	// The asker ends the stream in good order only when it has the reply.
	if _, err := io.Copy(io.Discard, s); err != nil {
		return err
	}
	return l.Conn.Close()
}
