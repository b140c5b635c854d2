package fleet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/election"
	"example.com/kith/consensus/wave"
	pb "example.com/kith/overlay/fleet/fleetpb"
	"example.com/kith/overlay/overlaytest"
	"example.com/kith/overlay/rpc"
)

const longWait = time.Minute

type fixedMembership []Member

func (r fixedMembership) Members() []Member { return r }
func (fixedMembership) Informed() bool      { return true }
func (r fixedMembership) Member(id peer.ID) (Member, bool) {
	if i := slices.IndexFunc(r, func(m Member) bool { return m.ID == id }); i >= 0 {
		return r[i], true
	}
	return Member{}, false
}

// startFleets runs p0, p1 and so on, each of which knows the next few.
func startFleets(t testing.TB, size, knows int) (fleets []*Fleet) {
	networks := overlaytest.New(t, size)
	for i, network := range networks {
		var members fixedMembership
		for ahead := range knows + 1 {
			j := (i + ahead) % size
			members = append(members, Member{ID: networks[j].ID(), Name: fmt.Sprint("p", j), Labels: map[string]string{"rank": fmt.Sprint(j)}})
		}
		f := Start(Config{Network: network, Membership: members, Name: members[0].Name, Responders: new(Responders), Logger: slog.New(slog.DiscardHandler)})
		t.Cleanup(func() { _ = f.Close() })
		fleets = append(fleets, f)
	}
	return fleets
}

func respond(t testing.TB, f *Fleet, name string, responder Responder) {
	if _, err := f.cfg.Responders.Add(name, responder); err != nil {
		t.Fatal(err)
	}
}

func ask(t *testing.T, f *Fleet, req Request, timeout time.Duration) (map[string]Reply, Outcome) {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	replies := map[string]Reply{}
	outcome, err := f.Query(ctx, req, func(r Reply) error {
		if _, repeated := replies[r.PeerName]; repeated {
			t.Errorf("%s replied twice", r.PeerName)
		}
		replies[r.PeerName] = r
		return nil
	})
	if err != nil {
		t.Error(err)
	}
	return replies, outcome
}

func TestPeersThatTheSenderDoesNotKnowChooseForThemselves(t *testing.T) {
	fleets := startFleets(t, 5, 2)
	var mu sync.Mutex
	var acted []string
	act := func(f *Fleet, what string) {
		mu.Lock()
		defer mu.Unlock()
		acted = append(acted, what+" "+f.cfg.Name)
	}
	for _, f := range fleets {
		respond(t, f, "act", func(context.Context, Query) ([]byte, error) { act(f, "query"); return nil, nil })
		f.Watch(func(Event) { act(f, "event") })
	}
	req := Request{Name: "act", Where: "labels.rank == 2 || labels.rank == 4"}
	if replies, outcome := ask(t, fleets[0], req, longWait); len(replies) != 2 || outcome.Reached != 2 || outcome.Missing != nil {
		t.Errorf("got %v and %+v", replies, outcome)
	}
	if outcome, err := fleets[0].Broadcast(t.Context(), req); err != nil || outcome.Missing != nil {
		t.Error(outcome, err)
	}
	mu.Lock()
	defer mu.Unlock()
	if slices.Sort(acted); strings.Join(acted, ", ") != "event p2, event p4, query p2, query p4" {
		t.Error(acted)
	}
}

func TestRespondersThatMisbehaveHarmOnlyTheirOwnReply(t *testing.T) {
	fleets := startFleets(t, 6, 5)
	largest := bytes.Repeat([]byte{0xff}, api.MaxReplyBytes)
	for i, responder := range []Responder{
		func(_ context.Context, q Query) ([]byte, error) { return append(q.Args, q.From...), nil },
		func(context.Context, Query) ([]byte, error) { return largest, nil },
		func(context.Context, Query) ([]byte, error) { return append(largest, 0), nil },
		func(context.Context, Query) ([]byte, error) { return nil, errors.New(strings.Repeat("no \xff", 1<<20)) },
		func(context.Context, Query) ([]byte, error) { panic("oops") },
	} {
		respond(t, fleets[i], "try", responder)
	}
	replies, outcome := ask(t, fleets[0], Request{Name: "try", Data: []byte("from ")}, longWait)
	if outcome.Reached != 6 || outcome.WithoutResponder != 1 || outcome.Missing != nil || len(replies) != 5 {
		t.Errorf("%d replies, and %+v", len(replies), outcome)
	}
	if string(replies["p0"].Data) != "from "+peer.ID(fleets[0].self).String() || !bytes.Equal(replies["p1"].Data, largest) {
		t.Errorf("p0 replied %q, and p1 with %d bytes", replies["p0"].Data, len(replies["p1"].Data))
	}
	for name, want := range map[string]string{"p2": "limit is 1 MiB", "p3": "no ?no", "p4": "crashed"} {
		if r := replies[name]; !strings.Contains(r.Failure, want) || r.Data != nil {
			t.Errorf("%s failed with %.80q, want %q", name, r.Failure, want)
		}
	}
}

func TestAQueryStopsWaitingForAResponder(t *testing.T) {
	fleets := startFleets(t, 2, 1)
	asker, slow := fleets[0], Member{ID: peer.ID(fleets[1].self), Dead: true}
	release := make(chan struct{})
	defer close(release)
	respond(t, fleets[1], "hang", func(_ context.Context, q Query) ([]byte, error) {
		if string(q.Args) == "dead" {
			asker.MemberChanged(slow)
		}
		<-release
		return nil, nil
	})
	for reason, timeout := range map[string]time.Duration{"timeout": 200 * time.Millisecond, "dead": time.Hour} {
		_, outcome := ask(t, asker, Request{Name: "hang", Data: []byte(reason)}, timeout)
		if !slices.Equal(outcome.Missing, []Missing{{slow.ID, "p1", reason}}) {
			t.Errorf("%s: %+v", reason, outcome)
		}
	}
	asker.do(func(time.Duration) {
		if len(asker.requests) > 0 {
			t.Error("the queries are still held")
		}
	})
}

func TestManyQueriesAtOnceKeepTheirRepliesApart(t *testing.T) {
	fleets := startFleets(t, 4, 2)
	var calls atomic.Int64
	for _, f := range fleets {
		respond(t, f, "echo", func(_ context.Context, q Query) ([]byte, error) { calls.Add(1); return q.Args, nil })
	}
	var askers sync.WaitGroup
	for i := range 100 {
		askers.Go(func() {
			req := Request{Name: "echo", Data: fmt.Append(nil, i), Fanout: i % 3}
			replies, outcome := ask(t, fleets[i%4], req, longWait)
			for _, f := range fleets {
				if got := replies[f.cfg.Name].Data; !bytes.Equal(got, req.Data) || outcome.Missing != nil {
					t.Errorf("query %d had %q from %s: %+v", i, got, f.cfg.Name, outcome)
				}
			}
		})
	}
	if askers.Wait(); calls.Load() != 400 {
		t.Errorf("the responders ran %d times", calls.Load())
	}
}

func TestOnlyAPeersEarliestCandidateLeads(t *testing.T) {
	fleets := startFleets(t, 2, 1)
	join := func(f *Fleet, role election.Role) *Participant {
		participant, err := f.Elect(t.Context(), "boss", role, election.RepeatedEcho)
		if err != nil {
			t.Fatal(err)
		}
		return participant
	}
	await := func(participant *Participant, want Leadership) {
		t.Helper()
		for limit := time.After(longWait); participant.Leadership() != want; {
			select {
			case <-participant.Changed():
			case <-limit:
				t.Fatalf("the leadership is %+v, want %+v", participant.Leadership(), want)
			}
		}
	}
	leading, following := Leadership{peer.ID(fleets[0].self), "p0", true}, Leadership{peer.ID(fleets[0].self), "p0", false}
	near, first, second := join(fleets[0], election.Observer), join(fleets[0], election.Candidate), join(fleets[0], election.Candidate)
	await(first, leading)
	far := join(fleets[1], election.Observer)
	for _, participant := range []*Participant{near, second, far} {
		await(participant, following)
	}
	first.Close()
	await(second, leading)
	second.Close()
	await(near, Leadership{})
	await(far, Leadership{})
}

func FuzzFrame(f *testing.F) {
	fleet := startFleets(f, 1, 0)[0]
	self := wave.Set{fleet.self}
	explorer := wave.Explorer{Fanout: 2, Pending: self, Assigned: self, Weight: wave.Whole()}
	add := func(frame *pb.Frame) {
		msg, _ := proto.Marshal(frame)
		f.Add(msg)
	}
	for kind := range election.Status + 1 {
		add(&pb.Frame{Body: &pb.Frame_Ballot{Ballot: encodeBallot("boss", election.Message{Kind: kind, Election: 2, Candidate: fleet.self, Explorer: explorer, Owners: self})}})
	}
	call := &pb.Call{Name: "ping", Where: "labels.rank == 0"}
	for i, payload := range []*pb.Payload{{Body: &pb.Payload_Query{Query: call}}, {Body: &pb.Payload_Event{Event: call}}, {Body: &pb.Payload_Ballot{}}} {
		encoded, _ := proto.Marshal(payload)
		add(encodeWave(wave.Message{Explore: &wave.Explore{
			Name: wave.Name{Initiator: fleet.self, Number: uint64(i)}, Kind: wave.Kind(i), Explorer: explorer, Known: self, Payload: encoded, Left: time.Second,
		}}))
	}
	add(encodeWave(wave.Message{Echo: &wave.Echo{Visited: self, Weight: wave.Whole()}}))
	f.Fuzz(func(t *testing.T, msg []byte) {
		rpc.Receive(fleet.receive)(peer.ID(fleet.self), msg)
		_, _ = rpc.Handle(fleet.receiveReply)(t.Context(), peer.ID(fleet.self), msg)
	})
}
