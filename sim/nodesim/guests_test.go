package nodesim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kith"
	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/simnet"
)

const oneWay = 50 * time.Millisecond

// site is three members, of which the first is the admin, and their guests. All links have the same delay.
type site struct {
	t       *testing.T
	net     *simnet.Network
	members []*resident
	count   int
}

type resident struct {
	*client.Client
	node *kith.Node
	ip   netip.Addr
	cfg  kith.Config
}

func onSite(t *testing.T, scenario func(s *site)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(firstDay))
		s := &site{t: t, net: simnet.New(simnet.Link{Delay: oneWay})}
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for libp2p's last timers
		s.members = append(s.members, s.add("p0", ""))
		for _, name := range []string{"p1", "p2"} {
			s.members = append(s.members, s.add(name, s.invite(client.Invitation{})))
		}
		s.within(time.Minute, "three replicas", func() bool {
			group, _ := s.members[0].Group(t.Context(), api.MainGroup)
			return len(group.Members) == 3
		})
		scenario(s)
		s.cut()
	})
}

func (s *site) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) within(limit time.Duration, what string, done func() bool) {
	s.t.Helper()
	for began := time.Now(); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Since(began) > limit {
			s.t.Fatalf("not within %v: %s", limit, what)
		}
	}
}

func (s *site) invite(inv client.Invitation) string {
	token, err := s.members[0].Invite(s.t.Context(), inv)
	s.check(err)
	return token
}

func (s *site) guest(name string, grants ...string) *resident {
	return s.add(name, s.invite(client.Invitation{Role: client.RoleGuest, Grants: grants}))
}

func (s *site) add(name, token string) *resident {
	r := &resident{ip: addressOf(s.count)}
	s.count++
	r.cfg = kith.Config{
		DataDir: s.t.TempDir(), Name: name, Token: token, Listen: []string{fmt.Sprintf("/ip4/%s/tcp/4747", r.ip)},
		Logger: slog.New(slog.NewTextHandler(s.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})).With("on", name),
	}
	if token == "" {
		_, err := kith.Init(r.cfg.DataDir)
		s.check(err)
	}
	s.check(s.start(r))
	return r
}

func (s *site) start(r *resident) error {
	ctx, cancel := context.WithTimeout(platform.With(s.t.Context(), platform.Platform{
		Wire: s.net.Boot(r.ip), NoSocket: true, FreeBytes: func() uint64 { return ampleSpace },
		Meter: func(int) (availability, performance float64, err error) { return 1, 0.5, nil },
	}), time.Minute)
	defer cancel()
	node, err := kith.Start(ctx, r.cfg)
	if err == nil {
		r.node, r.Client = node, node.Client()
		s.t.Cleanup(func() { _ = node.Close() })
	}
	return err
}

// cut separates some peers from the rest, and ends any earlier partition.
func (s *site) cut(side ...*resident) {
	inside := func(ip netip.Addr) bool {
		return slices.ContainsFunc(side, func(r *resident) bool { return r.ip == ip })
	}
	s.net.SetLinks(func(from, to netip.Addr) simnet.Link {
		return simnet.Link{Delay: oneWay, Blocked: inside(from) != inside(to)}
	})
}

// memberOf waits until a guest has a spare member too, and returns the one in use and another.
func (s *site) memberOf(guest *resident) (used, other *resident) {
	var d client.Diagnosis
	s.within(time.Minute, "two members", func() bool {
		d, _ = guest.Diagnose(s.t.Context(), "")
		return len(d.Links) >= 2 && d.Links[0].Name != ""
	})
	i := slices.IndexFunc(s.members, func(m *resident) bool { return m.cfg.Name == d.Links[0].Name })
	return s.members[i], s.members[(i+1)%len(s.members)]
}

func (s *site) put(through *resident, name, value string, opts ...client.Option) {
	s.t.Helper()
	_, err := through.Put(s.t.Context(), name, []byte(value), opts...)
	s.check(err)
}

// diary collects what a stream yields.
type diary struct {
	mu    sync.Mutex
	lines []string
}

func (d *diary) note(format string, args ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lines = append(d.lines, fmt.Sprintf(format, args...))
}

func (d *diary) String() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return strings.Join(d.lines, " ")
}

func (s *site) awaitDiary(d *diary, limit time.Duration, want string) {
	s.t.Helper()
	for began := time.Now(); d.String() != want; time.Sleep(100 * time.Millisecond) {
		if time.Since(began) > limit {
			s.t.Fatalf("after %v the stream has %q, want %q", limit, d, want)
		}
	}
}

func (s *site) watch(r *resident, prefix string, opts ...client.Option) *diary {
	d := new(diary)
	go func() {
		for update, err := range r.Watch(s.t.Context(), prefix, opts...) {
			for _, c := range update.Changes {
				d.note("%s=%s", c.Name, c.Value)
			}
			if update.Current {
				d.note("current")
			}
			if err != nil {
				d.note("denied:%t", errors.Is(err, api.ErrDenied))
			}
		}
	}()
	return d
}

func TestGuestGetCostsOneMoreRoundTrip(t *testing.T) {
	onSite(t, func(s *site) {
		s.put(s.members[0], "app/x", "1")
		guest := s.guest("shop", "read:app/*")
		member, _ := s.memberOf(guest)
		timeGet := func(r *resident) time.Duration {
			began := time.Now()
			_, err := r.Get(s.t.Context(), "app/x")
			s.check(err)
			return time.Since(began)
		}
		for range 5 { // the first opens the stream
			own, passed := timeGet(member), timeGet(guest)
			s.t.Logf("a get takes the member %v and the guest %v", own, passed)
			if passed > own+2*oneWay {
				s.t.Errorf("that is more than one round trip of %v on top", 2*oneWay)
			}
		}
	})
}

func TestGuestGoesOnThroughAnotherMember(t *testing.T) {
	onSite(t, func(s *site) {
		ctx := s.t.Context()
		s.put(s.members[0], "app/kept", "1")
		s.put(s.members[0], "app/lost", "1")
		guest := s.guest("shop", "write:app/*", "write:own/*", "topic:news")
		member, other := s.memberOf(guest)
		changes, messages := s.watch(guest, "app/"), new(diary)
		go func() {
			for delivery, err := range guest.Subscribe(ctx, []string{"news"}, client.FromOldest()) {
				for _, m := range delivery.Messages {
					messages.note("%s", m.Data)
				}
				if err != nil {
					messages.note("%v", err)
				}
			}
		}()
		_, err := other.Publish(ctx, "news", []byte("first"))
		s.check(err)
		s.awaitDiary(changes, time.Minute, "app/kept=1 app/lost=1 current")
		s.awaitDiary(messages, time.Minute, "first")

		s.cut(member) // nothing says that it has gone
		var calls sync.WaitGroup
		calls.Go(func() {
			if _, err := guest.Get(ctx, "app/kept"); err != nil {
				s.t.Errorf("a get under way: %v", err)
			}
		})
		calls.Go(func() {
			if _, err := guest.Put(ctx, "own/a", nil, client.RequestID("once")); err != nil {
				s.t.Errorf("a put with a request id under way: %v", err)
			}
		})
		calls.Go(func() {
			if _, err := guest.Put(ctx, "own/b", nil); !errors.Is(err, api.ErrUnknown) {
				s.t.Errorf("a put without a request id must not be repeated, but gave %v", err)
			}
		})
		s.check(other.Delete(ctx, "app/lost"))
		_, err = other.Publish(ctx, "news", []byte("second"))
		s.check(err)
		calls.Wait()
		s.put(guest, "app/new", "2")
		s.awaitDiary(changes, time.Minute, "app/kept=1 app/lost=1 current app/lost= app/new=2")
		s.awaitDiary(messages, time.Minute, "first second")

		s.cut()
		s.within(time.Minute, "the first member is back", func() bool {
			_, err := member.Get(ctx, "app/new")
			return err == nil
		})
		member, _ = s.memberOf(guest)
		s.check(member.node.Close()) // this one says that it goes
		s.put(guest, "app/new", "3", client.RequestID("after"))
		s.awaitDiary(changes, time.Minute, "app/kept=1 app/lost=1 current app/lost= app/new=2 app/new=3")
		s.awaitDiary(messages, time.Minute, "first second")
	})
}

func TestAGuestsOrderedWatchMissesNothingAtAChangeOfMember(t *testing.T) {
	onSite(t, func(s *site) {
		_, err := s.members[0].CreateGroup(s.t.Context(), orderedGroup, client.GroupSettings{Consistency: api.Ordered})
		s.check(err)
		start, err := s.members[0].Put(s.t.Context(), "old", []byte("0"), inOrdered)
		s.check(err)
		guest := s.guest("shop", "read@"+orderedGroup+":*")
		member, other := s.memberOf(guest)
		fresh, resumed := s.watch(guest, "", inOrdered), s.watch(guest, "", inOrdered, client.AfterRevision(int64(start)))
		s.awaitDiary(fresh, time.Minute, "old=0 current")
		s.put(other, "x", "1", inOrdered)
		s.awaitDiary(fresh, time.Minute, "old=0 current x=1")
		s.awaitDiary(resumed, time.Minute, "current x=1")

		s.cut(member)
		s.put(other, "x", "2", inOrdered)
		s.put(other, "x", "3", inOrdered)
		s.awaitDiary(fresh, time.Minute, "old=0 current x=1 x=2 x=3")
		s.awaitDiary(resumed, time.Minute, "current x=1 x=2 x=3")
	})
}

func TestChangesReachAGuestsOpenStreams(t *testing.T) {
	onSite(t, func(s *site) {
		ctx, admin := s.t.Context(), s.members[0]
		guest := s.guest("shop", "read:a/*", "read:b/*")
		a, b := s.watch(guest, "a/"), s.watch(guest, "b/")
		s.awaitDiary(a, time.Minute, "current")
		s.awaitDiary(b, time.Minute, "current")
		_, err := admin.SetAccess(ctx, "shop", []string{"read:b/*"})
		s.check(err)
		s.awaitDiary(a, 10*time.Second, "current denied:true")
		s.put(admin, "b/x", "1")
		s.awaitDiary(b, time.Minute, "current b/x=1")

		_, err = admin.Revoke(ctx, "shop", false)
		s.check(err)
		s.awaitDiary(b, 10*time.Second, "current b/x=1 denied:true")
		s.within(10*time.Second, "the guest ends", func() bool { return errors.Is(guest.node.Err(), api.ErrDenied) })
	})
}

func TestCutOffMemberUsesWhatItLastKnew(t *testing.T) {
	onSite(t, func(s *site) {
		ctx, admin := s.t.Context(), s.members[0]
		_, err := admin.CreateGroup(ctx, "till", client.GroupSettings{Consistency: api.Causal})
		s.check(err)
		guest := s.guest("shop", "write@till:sales/*")
		member, other := s.memberOf(guest)
		s.put(guest, "sales/1", "1", client.InGroup("till"))

		s.cut(guest, member)
		s.check(member.node.Close())
		s.check(s.start(member))
		s.within(time.Minute, "a granted write after the member's restart", func() bool {
			_, err := guest.Put(ctx, "sales/2", nil, client.InGroup("till"))
			return err == nil
		})
		if _, err := guest.Put(ctx, "prices", nil, client.InGroup("till")); !errors.Is(err, api.ErrDenied) {
			s.t.Errorf("a write outside the grant: %v", err)
		}

		// Once it can reach a member that is not cut off, the guest prefers that.
		s.net.SetLinks(func(from, to netip.Addr) simnet.Link {
			return simnet.Link{Delay: oneWay, Blocked: (from == member.ip) != (to == member.ip) && from != guest.ip && to != guest.ip}
		})
		s.within(time.Minute, "a move to "+other.cfg.Name+" or its like", func() bool {
			used, _ := s.memberOf(guest)
			return used != member
		})
	})
}

func TestAGuestServesFromGo(t *testing.T) {
	onSite(t, func(s *site) {
		ctx, guest := s.t.Context(), s.guest("shop", "offer:till", "service:wiki")
		if _, err := guest.node.Listen(ctx, "wiki", kith.ListenOptions{}); !errors.Is(err, api.ErrDenied) {
			s.t.Errorf("a service that it may only reach: %v", err)
		}
		listener, err := guest.node.Listen(ctx, "till", kith.ListenOptions{})
		s.check(err)
		defer listener.Close()
		dialled, err := s.members[1].node.Dial(ctx, "tcp", "till")
		s.check(err)
		defer dialled.Close()
		accepted, err := listener.Accept()
		s.check(err)
		fmt.Fprint(accepted, "open")
		s.check(accepted.Close())
		got, err := io.ReadAll(dialled)
		caller, holder := accepted.RemoteAddr().(kith.Addr), dialled.RemoteAddr().(kith.Addr)
		if string(got) != "open" || err != nil || caller.Name != "p1" || holder.Role != "guest" || holder.Name != "shop" {
			s.t.Errorf("%+v has read %q from %+v: %v", caller.Caller, got, holder.Caller, err)
		}
	})
}

func TestEphemeralGuestsDisappear(t *testing.T) {
	onSite(t, func(s *site) {
		ctx, admin := s.t.Context(), s.members[0]
		token := s.invite(client.Invitation{Role: client.RoleGuest, Grants: []string{"write:ci/*"}, Ephemeral: true, Uses: 10})
		busy, done, lasting := s.add("busy", token), s.add("done", token), s.guest("lasting")
		s.put(done, "ci/1", "1")
		s.check(errors.Join(done.node.Close(), lasting.node.Close()))
		guests := func() (names string) {
			all, err := admin.AllAccess(ctx)
			s.check(err)
			for _, a := range all[len(s.members):] {
				names += a.Name + " "
			}
			return names
		}
		if time.Sleep(time.Minute); guests() != "busy done lasting " {
			s.t.Errorf("after a minute the guests are %q", guests())
		}
		if time.Sleep(150 * time.Second); guests() != "busy lasting " {
			s.t.Errorf("after three and a half minutes the guests are %q", guests())
		}
		s.put(busy, "ci/2", "1")

		done.cfg.Token = ""
		s.check(s.start(done))
		if _, err := done.Put(ctx, "ci/3", nil); !errors.Is(err, api.ErrDenied) {
			s.t.Errorf("a guest that has expired: %v", err)
		}
		s.check(done.node.Close())
		done.cfg.Token = token
		s.check(s.start(done))
		s.put(done, "ci/3", "1")
	})
}

func TestDemotionReachesAnAdminThatWasDown(t *testing.T) {
	onSite(t, func(s *site) {
		ctx, founder, heir := s.t.Context(), s.members[0], s.members[1]
		if _, err := founder.Demote(ctx, "p0"); !errors.Is(err, api.ErrCondition) {
			s.t.Fatalf("demoting the last admin: %v", err)
		}
		_, err := founder.Promote(ctx, "p1")
		s.check(err)
		guest, unspent := s.guest("shop", "write:x"), s.invite(client.Invitation{Role: client.RoleAdmin})
		s.check(founder.node.Close())
		change, err := heir.Demote(ctx, "p0")
		if s.check(err); !change.Changed || change.Told || len(change.CancelledInvitations) != 1 {
			s.t.Errorf("the demotion did %+v", change)
		}
		s.check(s.start(founder))
		s.within(20*time.Second, "the founder is a member", func() bool {
			status, _ := founder.Status(ctx)
			return status.Role == client.RoleMember
		})
		if _, err := founder.Invite(ctx, client.Invitation{}); !errors.Is(err, api.ErrDenied) {
			s.t.Errorf("an invitation by the demoted founder: %v", err)
		}
		if err := s.start(&resident{ip: addressOf(s.count), cfg: kith.Config{DataDir: s.t.TempDir(), Token: unspent, Logger: heir.cfg.Logger, Listen: []string{fmt.Sprintf("/ip4/%s/tcp/4747", addressOf(s.count))}}}); !errors.Is(err, api.ErrDenied) {
			s.t.Errorf("joining with its old invitation: %v", err)
		}
		// Those whom it admitted stay, also across a restart.
		s.check(s.members[2].node.Close())
		s.check(s.start(s.members[2]))
		s.put(s.members[2], "x", "1")
		s.put(guest, "x", "2")
		_, err = heir.Promote(ctx, "p0")
		s.check(err)
		s.add("p3", s.invite(client.Invitation{}))
	})
}
