package discovery

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/locate"
	"example.com/kith/internal/pb/locatepb"
	"example.com/kith/monitor"
)

const (
	maxMessage = 256 << 10
	maxLookups = 4096
	// stepInterval is how often a waiting lookup looks at the group again.
	stepInterval = 25 * time.Millisecond
	// maxLookupTime bounds a lookup whose context has no deadline.
	maxLookupTime = time.Minute
)

// lookup is a search under way. Directory.mu guards its machine.
type lookup struct {
	machine  *locate.Lookup
	answered chan struct{}
}

// Locate returns every live holder of name, by the name of the peer. It fails
// with api.ErrNotFound if there is none, and with api.ErrUnavailable if ctx
// ends while a peer that may hold it is silent.
func (d *Directory) Locate(ctx context.Context, name string) ([]Resource, error) {
	if err := api.CheckName("resource", name); err != nil {
		return nil, err
	}
	found, err := d.find(ctx, userKey(name))
	var resources []Resource
	for _, at := range found {
		resources = append(resources, resourceAt(at))
		d.monitor.NoteLocated(peer.ID(at.GetHolder()), name)
	}
	slices.SortStableFunc(resources, func(a, b Resource) int { return cmp.Compare(a.PeerName, b.PeerName) })
	return resources, err
}

// Holders returns the live peers that announced name. It fails as Locate does.
func (d *Directory) Holders(ctx context.Context, name string) ([]peer.ID, error) {
	found, err := d.find(ctx, systemKey(name))
	var holders []peer.ID
	for _, at := range found {
		holders = append(holders, peer.ID(at.GetHolder()))
	}
	return holders, err
}

func (d *Directory) find(ctx context.Context, key locate.Key) ([]*locatepb.Location, error) {
	ctx, cancel := context.WithTimeout(ctx, maxLookupTime)
	defer cancel()
	id := rand.Uint64()
	l, err := d.begin(id, key)
	if err != nil {
		return nil, err
	}
	request := encode(&locatepb.Message{Body: &locatepb.Message_Find{Find: &locatepb.Find{
		Lookup: id, Space: key.Space, Name: key.Name, Asker: []byte(d.net.ID()),
	}}})
	ticker := time.NewTicker(stepInterval)
	defer ticker.Stop()
	for ctx.Err() == nil && d.checkOpen() == nil {
		if done := d.step(ctx, l, key.Group(), request); done {
			return d.end(id, api.Errorf(api.ErrNotFound, "no live peer holds %q", key.Name))
		}
		select {
		case <-l.answered:
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	return d.end(id, cmp.Or(d.checkOpen(),
		api.Errorf(api.ErrUnavailable, "the lookup of %q ended before every peer that may hold it had answered; allow it more time", key.Name)))
}

func (d *Directory) begin(id uint64, key locate.Key) (*lookup, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.lookups) >= maxLookups {
		return nil, api.Errorf(api.ErrUnavailable, "%d lookups are already under way; try again", maxLookups)
	}
	d.lookups[id] = &lookup{locate.NewLookup(d.now(), d.table.Get(key)), make(chan struct{}, 1)}
	return d.lookups[id], nil
}

// end returns what a lookup found, or ifNone.
func (d *Directory) end(id uint64, ifNone error) ([]*locatepb.Location, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	found := d.lookups[id].machine.Found()
	delete(d.lookups, id)
	if len(found) == 0 {
		return nil, ifNone
	}
	return found, nil
}

// step shows the machine the group as it is now, and does what it asks.
func (d *Directory) step(ctx context.Context, l *lookup, group int, request []byte) (done bool) {
	members, informed := d.monitor.Group(group)
	subscribers := d.net.TopicPeers(topic(group))
	d.mu.Lock()
	for _, id := range l.machine.Members() { // with those that answers have named
		if m, ok := d.monitor.Member(peer.ID(id)); ok {
			members = append(members, m)
		}
	}
	for _, m := range members {
		l.machine.Observe(locate.Member{
			ID: locate.ID(m.ID), RTT: m.RTT, Subscribed: slices.Contains(subscribers, m.ID),
			Suspect: m.State == monitor.Transit, Departed: m.State >= monitor.Dead,
		})
	}
	step := l.machine.Step(d.now(), informed)
	d.mu.Unlock()
	if step.Multicast {
		if err := d.net.Publish(ctx, topic(group), request); err != nil {
			d.log.Debug("multicast failed; the members will be asked directly", "error", err)
		}
	}
	for _, id := range step.Ask {
		d.channel.Send(peer.ID(id), request)
	}
	for _, id := range step.Check {
		d.monitor.Check(peer.ID(id))
	}
	return step.Done
}

// receive handles a message from a topic or from the direct channel.
func (d *Directory) receive(from peer.ID, data []byte) {
	msg := &locatepb.Message{}
	if err := proto.Unmarshal(data, msg); err != nil {
		d.log.Debug("malformed lookup", "peer", from, "error", err)
		return
	}
	switch body := msg.GetBody().(type) {
	case *locatepb.Message_Find:
		d.answer(body.Find)
	case *locatepb.Message_Answer:
		d.mu.Lock()
		defer d.mu.Unlock()
		if l := d.lookups[body.Answer.GetLookup()]; l != nil {
			l.machine.Receive(locate.ID(d.net.ID()), locate.ID(from), body.Answer)
			select {
			case l.answered <- struct{}{}:
			default:
			}
		}
	}
}

func (d *Directory) answer(find *locatepb.Find) {
	asker, err := peer.IDFromBytes(find.GetAsker())
	if err != nil || asker == d.net.ID() || d.checkOpen() != nil {
		return
	}
	group := locate.Key{Space: find.GetSpace(), Name: find.GetName()}.Group()
	d.mu.Lock()
	answer := d.table.Answer(d.now(), find, func(id locate.ID) bool { return d.monitor.InGroup(peer.ID(id), group) })
	d.mu.Unlock()
	d.channel.Send(asker, encode(&locatepb.Message{Body: &locatepb.Message_Answer{Answer: answer}}))
}

// encode cannot fail: every string was checked to be UTF-8 on its way in.
func encode(msg proto.Message) []byte {
	data, _ := proto.Marshal(msg)
	return data
}
