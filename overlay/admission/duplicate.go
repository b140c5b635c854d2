package admission

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// duplicateTimeout is how long an old connection has to prove that it is alive. It is
// well within holdTimeout, since the new connection's streams wait meanwhile.
const duplicateTimeout = 2 * time.Second

// Duplicates notices an identity that two processes are running with.
type Duplicates struct {
	ctx   context.Context
	self  peer.ID
	log   *slog.Logger
	links *link.Table
	seen  func(id peer.ID, detail string)

	mu      sync.Mutex
	details map[peer.ID]string
}

// NewDuplicates begins to answer probes, which may say that this peer is one. It
// calls seen, with a sentence for the user, when it first sees an identity twice.
func NewDuplicates(cfg Config, seen func(id peer.ID, detail string)) *Duplicates {
	d := &Duplicates{
		ctx: cfg.Workers.Context(), self: cfg.Self.id, log: cfg.Logger, links: cfg.Links,
		seen: seen, details: map[peer.ID]string{},
	}
	cfg.Endpoint.ServeProbes(cfg.Clock, func(p *pb.Probe) { d.hear(p.DuplicateAddrs) })
	return d
}

// Get reports whether id has been seen running twice, and where.
func (d *Duplicates) Get(id peer.ID) (detail string, ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	detail, ok = d.details[id]
	return detail, ok
}

// All describes each identity that has been seen running twice.
func (d *Duplicates) All() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Values(d.details))
}

// Forget drops what was seen of id.
func (d *Duplicates) Forget(id peer.ID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.details, id)
}

// find looks at the member's connections from another run than l's. Most
// often the member has restarted, and they are dead and get closed. If one
// answers, find tells that process and returns both addresses.
func (d *Duplicates) find(l *link.Link) []string {
	id := l.Peer()
	ctx, cancel := context.WithTimeout(d.ctx, duplicateTimeout)
	defer cancel()
	for _, old := range d.links.To(id) {
		if old.Run == l.Run {
			continue
		}
		if _, _, err := rpc.Probe(ctx, old.Conn, duplicateTimeout); err != nil {
			d.links.Remove(old.Conn, err)
			d.links.Close(old.Conn)
			continue
		}
		addrs := []string{old.Conn.RemoteMultiaddr().String(), l.Conn.RemoteMultiaddr().String()}
		d.tell(old.Conn, addrs)
		d.report(id, addrs)
		return addrs
	}
	return nil
}

func (d *Duplicates) tell(c network.Conn, addrs []string) {
	ctx, cancel := context.WithTimeout(d.ctx, duplicateTimeout)
	defer cancel()
	// If this is lost, it is said again when the duplicate next dials.
	_ = rpc.Exchange(ctx, c, rpc.ProbeProtocol, &pb.Probe{DuplicateAddrs: addrs}, &pb.Probe{}, rpc.SmallMessage)
}

// hear takes a member's word that this peer is running twice.
func (d *Duplicates) hear(addrs []string) {
	if len(addrs) == 2 {
		d.report(d.self, addrs)
	}
}

func (d *Duplicates) report(id peer.ID, addrs []string) {
	detail := describeDuplicate(id, addrs)
	d.mu.Lock()
	_, known := d.details[id]
	d.details[id] = detail
	d.mu.Unlock()
	if !known {
		d.log.Error(detail)
		d.seen(id, detail)
	}
}

func describeDuplicate(id peer.ID, addrs []string) string {
	return fmt.Sprintf("identity %s is running twice, at %s and at %s", id, link.Printable(addrs[0]), link.Printable(addrs[1]))
}
