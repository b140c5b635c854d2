package guest

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
)

const (
	// wantedMembers is two, so that one is ready when the other fails.
	wantedMembers = 2
	// maxMembers bounds the search for one that is not cut off.
	maxMembers = 6
	// pickTimeout is how long a call waits for a connection.
	pickTimeout = 10 * time.Second
)

// Members are a guest's connections. It stays with one member for as long as that is
// well, so that it reads its own writes in a causal group too. It leaves a relayed one for any direct one that is well.
type Members struct {
	workers *run.Group
	log     *slog.Logger
	briefed func(*pb.News)
	changed run.Signal

	mu       sync.Mutex
	all      []*Member      // the one in use first
	grants   *access.Grants // nil until a member has said
	failure  error          // of the last dial
	ended    error
	services *pb.GuestServices // replaced, never changed in place
}

// Pick returns the member to call, other than those tried, and waits a while if
// there is none. Call done after the call.
func (ms *Members) Pick(ctx context.Context, tried []*Member) (picked *Member, done func(), err error) {
	err = ms.await(ctx, func() bool {
		i := slices.IndexFunc(ms.all, func(m *Member) bool { return m.state != late && !m.link.Conn.IsClosed() && !slices.Contains(tried, m) })
		if i >= 0 {
			picked = ms.all[i]
			picked.busy++
		}
		return i >= 0
	})
	return picked, func() { ms.release(picked) }, err
}

// HasOther reports whether a member is well, other than those tried.
func (ms *Members) HasOther(tried []*Member) bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return slices.ContainsFunc(ms.all, func(m *Member) bool { return m.state == well && !slices.Contains(tried, m) })
}

// unreachable needs ms.mu.
func (ms *Members) unreachable() error {
	if ms.failure != nil && len(ms.all) == 0 {
		return api.Errorf(api.ErrUnavailable, "this guest reaches no member (%v); if they have moved, start it with --bootstrap", ms.failure)
	}
	return api.Errorf(api.ErrUnavailable, "no member answers this guest")
}

// keep keeps the member on a connection from being dropped as a spare.
func (ms *Members) keep(c network.Conn) (done func()) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, m := range ms.all {
		if m.link.Conn == c {
			m.busy++
			return func() { ms.release(m) }
		}
	}
	return func() {}
}

func (ms *Members) release(m *Member) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m.busy--
}

// Grants returns what the guest may do, as it has last been told.
func (ms *Members) Grants(ctx context.Context) (grants access.Grants, err error) {
	err = ms.await(ctx, func() bool {
		if ms.grants != nil {
			grants = *ms.grants
		}
		return ms.grants != nil
	})
	return grants, err
}

// await waits for a condition, which it checks with ms.mu held.
func (ms *Members) await(ctx context.Context, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, pickTimeout)
	defer cancel()
	for {
		changed := ms.changed.Next()
		ms.mu.Lock()
		ok, ended := done(), ms.ended
		ms.mu.Unlock()
		if ok {
			return nil
		}
		if ended != nil {
			return ended
		}
		select {
		case <-changed:
		case <-ctx.Done():
			ms.mu.Lock()
			defer ms.mu.Unlock()
			return ms.unreachable()
		}
	}
}

// Connection describes one of a guest's connections.
type Connection struct {
	Link *link.Link
	Name string
	RTT  time.Duration
	// Problem is why the member is passed over, if it is.
	Problem string
}

// Connections lists them, the one in use first, or says why there is none.
func (ms *Members) Connections() (list []Connection, _ error) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if len(ms.all) == 0 {
		return nil, ms.unreachable()
	}
	for _, m := range ms.all {
		list = append(list, Connection{m.link, m.name, m.rtt, m.state.problem()})
	}
	return list, nil
}

// Publish replaces the guest's services. The member in use holds them, whichever that is.
func (ms *Members) Publish(services [][]byte) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.services = &pb.GuestServices{Services: services}
	ms.wakeAll()
}

// AwaitPublished returns when a member has answered the last Publish, with what it said.
func (ms *Members) AwaitPublished(ctx context.Context) (refusal error) {
	err := ms.await(ctx, func() bool {
		if len(ms.all) == 0 || ms.all[0].holds != ms.services {
			return false
		}
		refusal = ms.all[0].refusal
		return true
	})
	return cmp.Or(err, refusal)
}

func (ms *Members) wakeAll() {
	for _, m := range ms.all {
		run.Wake(m.wake)
	}
}

func (ms *Members) noteFailure(err error) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.failure = err
}

func (ms *Members) end(why error) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.ended = why
	ms.changed.Notify()
}

// wantMore drops the connections that are not needed, and reports which kinds there are too few
// of. A relayed one fails with its relay, so it does not end the search for a direct one.
func (ms *Members) wantMore() (direct, relayed bool) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	good, goodDirect := 0, 0
	for _, m := range slices.Clone(ms.all) {
		spare := goodDirect >= wantedMembers || good >= wantedMembers && m.link.Relayed()
		isRelay := slices.ContainsFunc(ms.all, func(other *Member) bool { return other.link.Path().Relay == m.link.Peer() })
		if spare && m.busy == 0 && !isRelay {
			ms.remove(m)
		} else if m.state == well {
			good, goodDirect = good+1, goodDirect+1-m.relays()
		}
	}
	room := len(ms.all) < maxMembers && ms.ended == nil
	return room && goodDirect < wantedMembers, room && good < wantedMembers
}

func (ms *Members) add(l *link.Link) {
	m := newMember(ms.workers.Context(), l)
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.all = append(ms.all, m)
	ms.reorder()
	ms.workers.Go(func() {
		defer m.close()
		defer ms.closed(l.Conn)
		ms.checkIn(m)
	})
}

func (ms *Members) closed(c network.Conn) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if i := slices.IndexFunc(ms.all, func(m *Member) bool { return m.link.Conn == c }); i >= 0 {
		ms.remove(ms.all[i])
	}
}

func (ms *Members) remove(m *Member) {
	m.end()
	first := ms.all[0] == m
	if ms.all = slices.DeleteFunc(ms.all, func(other *Member) bool { return other == m }); first {
		ms.wakeAll()
	}
	ms.reorder()
}

// reorder follows every change, and needs ms.mu.
func (ms *Members) reorder() {
	defer ms.changed.Notify()
	if len(ms.all) == 0 {
		return
	}
	first := ms.all[0]
	slices.SortStableFunc(ms.all, func(a, b *Member) int { return cmp.Or(int(a.state-b.state), a.relays()-b.relays()) })
	if ms.all[0] != first {
		ms.wakeAll()
	}
	for _, m := range ms.all {
		m.setPassedOver(m.state > ms.all[0].state)
	}
}

// checkIn checks in with a member until the connection fails or is dropped.
func (ms *Members) checkIn(m *Member) {
	for {
		request, services := ms.nextCheckIn(m)
		began := time.Now()
		overdue := time.AfterFunc(lateAfter, func() { ms.update(func() { m.state = late }) })
		briefing, refusal := m.checkIn(m.ctx, request)
		if overdue.Stop(); briefing == nil {
			ms.log.Debug("lost a member", "peer", m.link.Peer(), "error", refusal)
			return
		}
		ms.briefed(briefing.News)
		ms.update(func() {
			m.name, m.rtt, m.state = link.Printable(briefing.MemberName), time.Since(began), well
			if briefing.CutOff {
				m.state = cutOff
			}
			if m.holds != services {
				if m.holds, m.refusal = services, refusal; refusal != nil {
					ms.log.Warn("a resource of this guest is not published", "error", refusal)
				}
			}
			if ms.all[0] == m {
				ms.grants = new(parseGrants(briefing.Grants))
			}
		})
		select {
		case <-time.After(checkInPause):
		case <-m.wake:
		case <-m.ctx.Done():
			return
		}
	}
}

// nextCheckIn also returns the services that m holds once it has answered.
func (ms *Members) nextCheckIn(m *Member) (*pb.CheckIn, *pb.GuestServices) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	var services *pb.GuestServices
	if len(ms.all) > 0 && ms.all[0] == m {
		services = ms.services
	}
	if services == m.holds {
		return new(pb.CheckIn), services
	}
	return &pb.CheckIn{Services: &pb.GuestServices{Services: services.GetServices()}}, services
}

// update changes what is known of a member, while there is any.
func (ms *Members) update(change func()) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if len(ms.all) > 0 {
		change()
		ms.reorder()
	}
}
