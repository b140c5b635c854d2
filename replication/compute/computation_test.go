package compute_test

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication"
	"example.com/kith/replication/internal/peertest"
	"example.com/kith/replication/types"
)

// gatedRun is a run of "test.gated", which waits until it is let go or cancelled.
type gatedRun struct {
	home      string
	proceed   chan struct{}
	cancelled <-chan struct{}
}

// draw is not deterministic, and counts its commits in another object.
func draw(o types.Object, _ []byte) ([]byte, error) {
	value := []byte(rand.Text())
	o.SetState(value)
	_, err := o.Invoke("", o.Name()+"/commits", "counter.add", []byte("1"))
	return value, err
}

func receive[T any](t *testing.T, from <-chan T, what string) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-peertest.Context(t).Done():
		t.Fatal("waited in vain for ", what)
	}
	return value
}

func TestComputations(t *testing.T) {
	t.Parallel()
	runs := make(chan gatedRun, 100)
	var draws atomic.Int64
	peers := peertest.Start(t, 5, func(home string) map[string]types.Op {
		ops := map[string]types.Op{
			"test.draw": func(o types.Object, args []byte) ([]byte, error) { draws.Add(1); return draw(o, args) },
			"test.gated": func(o types.Object, args []byte) ([]byte, error) {
				run := gatedRun{home, make(chan struct{}), o.Context().Done()}
				runs <- run
				select {
				case <-run.proceed:
					return draw(o, args)
				case <-run.cancelled:
					return nil, o.Context().Err()
				}
			},
		}
		if home == "p3" {
			ops["test.rare"] = draw
		}
		return ops
	})
	submitter := peers[3]
	committedOnce := func(t *testing.T, name, result string) {
		t.Helper()
		stored := peertest.Must(peers[0].Read(peertest.Context(t), replication.Key{Name: name}))(t)
		commits := peertest.Must(peers[0].Read(peertest.Context(t), replication.Key{Name: name + "/commits"}))(t)
		if string(stored.Value) != result || string(commits.Value) != "1" {
			t.Errorf("the call returned %s, and left %q after %q commits", result, stored.Value, commits.Value)
		}
	}
	// begin returns once this many threads of a gated call are running.
	begin := func(t *testing.T, through *peertest.Peer, req *kithv1.CallRequest, threads int) (started []gatedRun, result chan string) {
		req.Name, req.Op, result = t.Name(), "test.gated", make(chan string, 1)
		ctx := peertest.Context(t)
		go func() { result <- through.Outcome(ctx, req) }()
		for range threads {
			started = append(started, receive(t, runs, "a thread"))
		}
		return started, result
	}

	for mode, decentralised := range map[string]bool{"coordinated": false, "decentralised": true} {
		t.Run(mode+": one thread wins and the others are cancelled", func(t *testing.T) {
			threads, result := begin(t, submitter, &kithv1.CallRequest{Threads: 3, Decentralised: decentralised}, 3)
			homes := []string{threads[0].home, threads[1].home, threads[2].home}
			if slices.Sort(homes); !slices.Equal(homes, []string{"p0", "p1", "p2"}) {
				t.Errorf("the threads run at %v, not at the replicas", homes)
			}
			close(threads[2].proceed)
			committedOnce(t, t.Name(), receive(t, result, "the result"))
			receive(t, threads[0].cancelled, "a loser's end")
			receive(t, threads[1].cancelled, "a loser's end")
		})
		t.Run(mode+": threads that complete together commit once", func(t *testing.T) {
			committedOnce(t, t.Name(), submitter.Outcome(peertest.Context(t), &kithv1.CallRequest{Name: t.Name(), Op: "test.draw", Threads: 5, Decentralised: decentralised}))
		})
		t.Run(mode+": a late thread gets a second", func(t *testing.T) {
			threads, result := begin(t, submitter, &kithv1.CallRequest{Decentralised: decentralised}, 2)
			close(threads[1].proceed)
			committedOnce(t, t.Name(), receive(t, result, "the result"))
			receive(t, threads[0].cancelled, "the late thread's end")
			peertest.WaitUntil(t, "no thread is left", func() bool {
				return !slices.ContainsFunc(peers, func(p *peertest.Peer) bool { return p.Runner.HasThreads() })
			})
			for len(runs) > 0 { // a slow machine may have had a third
				<-runs
			}
		})
		t.Run(mode+": a thread on time is the only one", func(t *testing.T) {
			peertest.WaitUntil(t, "no thread is left", func() bool {
				return !slices.ContainsFunc(peers, func(p *peertest.Peer) bool { return p.Runner.HasThreads() })
			})
			submitter.Submitter.NoteTime("test.draw", time.Minute) // so that none is late on a busy machine
			before := draws.Load()
			committedOnce(t, t.Name(), submitter.Outcome(peertest.Context(t), &kithv1.CallRequest{Name: t.Name(), Op: "test.draw", Decentralised: decentralised}))
			peertest.WaitUntil(t, "no thread is left", func() bool {
				return !slices.ContainsFunc(peers, func(p *peertest.Peer) bool { return p.Runner.HasThreads() })
			})
			if ran := draws.Load() - before; ran != 1 {
				t.Errorf("%d threads ran", ran)
			}
		})
		t.Run(mode+": an operation that only the submitter has", func(t *testing.T) {
			committedOnce(t, t.Name(), submitter.Outcome(peertest.Context(t), &kithv1.CallRequest{Name: t.Name(), Op: "test.rare", Decentralised: decentralised}))
		})
	}

	t.Run("rivals for one object all get their turn", func(t *testing.T) {
		var calls sync.WaitGroup
		for i, p := range slices.Concat(peers, peers) {
			req := &kithv1.CallRequest{Name: "busy", Op: "test.draw", Threads: uint32(i % 3), Decentralised: i%2 == 0}
			calls.Go(func() {
				if _, err := p.Call(peertest.Context(t), req); err != nil {
					t.Error(err)
				}
			})
		}
		calls.Wait()
		if got := submitter.Outcome(peertest.Context(t), &kithv1.CallRequest{Name: "busy/commits", Op: "counter.get"}); got != "10" {
			t.Errorf("10 calls made %s commits", got)
		}
	})
	t.Run("a decentralised call outlives its submitter and a home", func(t *testing.T) {
		threads, _ := begin(t, peers[4], &kithv1.CallRequest{Threads: 2, Decentralised: true, RequestId: "orphan"}, 2)
		peers[4].Stop()
		doomed := peers[slices.IndexFunc(peers, func(p *peertest.Peer) bool { return p.Name == threads[0].home })]
		doomed.Stop()
		close(threads[1].proceed)
		results := peertest.Must(submitter.Objects().Result(peertest.Context(t), "main", "orphan", true))(t)
		peers[0] = submitter
		committedOnce(t, t.Name(), string(results[0].Value))
	})
}

func TestADecentralisedCallReachesItsHomesWithoutAQuorum(t *testing.T) {
	t.Parallel()
	peers := peertest.Start(t, 4, nil)
	home, submitter := peers[0], peers[3]
	peertest.Must(submitter.Call(peertest.Context(t), &kithv1.CallRequest{Name: "n", Op: "counter.add", Args: []byte("1")}))(t)
	peers[1].Stop()
	peers[2].Stop()
	ctx, cancel := context.WithCancel(peertest.Context(t))
	var call sync.WaitGroup
	defer call.Wait()
	defer cancel()
	call.Go(func() {
		_, _ = submitter.Call(ctx, &kithv1.CallRequest{Name: "n", Op: "counter.add", Args: []byte("1"), Threads: 3, Decentralised: true})
	})
	peertest.WaitUntil(t, "a home has its thread", home.Runner.HasThreads)
}
