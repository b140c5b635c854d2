package compute_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/plugins"
	"example.com/kith/replication"
	"example.com/kith/replication/internal/peertest"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/types"
)

// stepsJob counts to 4 in its own object and in NAME/other, with a checkpoint at
// each step. A run from the start waits after the second for stalled's reader.
func stepsJob(stalled chan<- gatedRun) types.Op {
	return func(o types.Object, _ []byte) ([]byte, error) {
		progress, _ := o.Resume()
		began, _ := strconv.Atoi(string(progress))
		for done := began + 1; done <= 4; done++ {
			_, own := o.Invoke("", o.Name(), "counter.add", []byte("1"))
			_, other := o.Invoke("", o.Name()+"/other", "counter.add", []byte("1"))
			if err := errors.Join(own, other, o.Checkpoint(fmt.Append(nil, done))); err != nil {
				return nil, err
			}
			if began == 0 && done == 2 {
				run := gatedRun{proceed: make(chan struct{}), cancelled: o.Context().Done()}
				select {
				case stalled <- run:
				case <-run.cancelled:
				}
				select {
				case <-run.proceed:
				case <-run.cancelled:
					return nil, o.Context().Err()
				}
			}
		}
		return fmt.Append(nil, "began at ", began), nil
	}
}

func TestCheckpoints(t *testing.T) {
	t.Parallel()
	stalled := make(chan gatedRun)
	peers := peertest.Start(t, 3, func(string) map[string]types.Op {
		return map[string]types.Op{
			"test.steps": stepsJob(stalled),
			"test.large": func(o types.Object, _ []byte) ([]byte, error) {
				return nil, o.Checkpoint(make([]byte, api.MaxValueBytes))
			},
		}
	})
	request := func(t *testing.T) *kithv1.CallRequest {
		return &kithv1.CallRequest{Name: t.Name(), Op: "test.steps", RequestId: t.Name(), Threads: 1}
	}
	start := func(ctx context.Context, through *peertest.Peer, req *kithv1.CallRequest) chan string {
		result := make(chan string, 1)
		go func() { result <- through.Outcome(ctx, req) }()
		return result
	}
	// interrupt leaves a computation with a checkpoint after two steps.
	interrupt := func(t *testing.T) {
		ctx, cancel := context.WithCancel(peertest.Context(t))
		result := start(ctx, peers[0], request(t))
		run := receive(t, stalled, "the second checkpoint")
		cancel()
		receive(t, result, "the call's end")
		receive(t, run.cancelled, "the thread's end")
	}
	holds := func(t *testing.T, own, other string) {
		t.Helper()
		for name, want := range map[string]string{t.Name(): own, t.Name() + "/other": other} {
			if got := peertest.Must(peers[2].Read(peertest.Context(t), replication.Key{Name: name}))(t); string(got.Value) != want {
				t.Errorf("%s holds %q, want %q", name, got.Value, want)
			}
		}
	}
	returns := func(t *testing.T, result chan string, want string) {
		t.Helper()
		if got := receive(t, result, "the result"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	add := func(t *testing.T, name string) {
		peertest.Must(peers[1].Call(peertest.Context(t), &kithv1.CallRequest{Name: name, Op: "counter.add", Args: []byte("100")}))(t)
	}

	t.Run("one covers every object touched, and is seen by nobody else", func(t *testing.T) {
		interrupt(t)
		holds(t, "", "")
		returns(t, start(peertest.Context(t), peers[1], request(t)), "began at 2")
		holds(t, "4", "4")
	})
	t.Run("one that another computation has outdated is dropped, and that one stands", func(t *testing.T) {
		interrupt(t)
		add(t, t.Name()+"/other")
		result := start(peertest.Context(t), peers[1], request(t))
		close(receive(t, stalled, "a run from the start").proceed)
		returns(t, result, "began at 0")
		holds(t, "4", "104")
	})
	t.Run("a run that is outdated starts again", func(t *testing.T) {
		result := start(peertest.Context(t), peers[1], request(t))
		first := receive(t, stalled, "the first run")
		add(t, t.Name())
		close(first.proceed)
		close(receive(t, stalled, "the second run").proceed)
		returns(t, result, "began at 0")
		holds(t, "104", "4")
	})
	t.Run("a commit deletes it", func(t *testing.T) {
		if left, _, err := peers[0].Scan(peertest.Context(t), replication.Key{Space: "checkpoint"}, "", 0); err != nil || len(left) > 0 {
			t.Errorf("%d are left, %v", len(left), err)
		}
	})
	t.Run("another request does not resume it", func(t *testing.T) {
		interrupt(t)
		other := request(t)
		other.RequestId += " too"
		result := start(peertest.Context(t), peers[1], other)
		close(receive(t, stalled, "a run from the start").proceed)
		returns(t, result, "began at 0")
		if left, _, err := peers[0].Scan(peertest.Context(t), replication.Key{Space: "checkpoint"}, "", 0); err != nil || len(left) != 1 {
			t.Errorf("%d are left, want the first request's; %v", len(left), err)
		}
	})
	if got := peers[0].Outcome(peertest.Context(t), &kithv1.CallRequest{Name: "large", Op: "test.large"}); !strings.Contains(got, "the limit is 4 MiB") {
		t.Errorf("a large checkpoint gave %s", got)
	}
}

func TestWebAssemblyComputations(t *testing.T) {
	t.Parallel()
	runs := make(chan gatedRun, 10)
	peers := peertest.Start(t, 3, func(home string) map[string]types.Op {
		return map[string]types.Op{"test.late": func(o types.Object, _ []byte) ([]byte, error) {
			first, err := o.Invoke("", o.Name(), "token.draw", nil)
			run := gatedRun{home, make(chan struct{}), o.Context().Done()}
			runs <- run
			select {
			case <-run.proceed:
			case <-run.cancelled:
			}
			second, again := o.Invoke("", o.Name(), "token.draw", nil)
			return append(first, second...), errors.Join(err, again)
		}}
	})
	var library *plugins.Library
	for _, p := range peers {
		library = plugins.New(plugins.Config{
			Ledger: p.Ledger(), Read: p.ReadLedger, IsAdmin: func() bool { return true }, CacheDir: t.TempDir(), Logger: p.Logger,
		})
		closeLibrary := library.Close
		t.Cleanup(func() { p.Stop(); _ = closeLibrary() })
		p.SetLibrary(library)
	}
	lower := peertest.Must(os.ReadFile("../../plugins/examples/token/token.wasm"))(t)
	upper := bytes.Replace(lower, []byte{0x41, 0xe1, 0x00}, []byte{0x41, 0xc1, 0x00}, 1) // i32.const 'a' becomes 'A'
	peertest.Must(library.Add(peertest.Context(t), &kithv1.AddPluginRequest{Module: lower}))(t)

	t.Run("three threads of a random operation leave the replicas identical", func(t *testing.T) {
		for i := range 10 {
			name := fmt.Sprint("token", i)
			drawn := peertest.Must(peers[i%3].Call(peertest.Context(t), &kithv1.CallRequest{Name: name, Op: "token.draw", Threads: 3, Decentralised: i%2 == 0}))(t).Result
			for _, p := range peers {
				peertest.WaitUntil(t, p.Name+" has the result in its own copy", func() bool {
					res, _ := p.Caller.Call(peertest.Context(t), p.Peers.Self, api.MainGroup, &pb.Request{Body: &pb.Request_Peek{Peek: objects.ReadCommand(objects.UserPrefix + name)}})
					entries := res.GetResult().GetEntries()
					return len(entries) == 1 && len(drawn) == 16 && bytes.Equal(entries[0].Value, drawn)
				})
			}
		}
	})
	t.Run("a computation keeps its version through an upgrade", func(t *testing.T) {
		result, ctx := make(chan string, 1), peertest.Context(t)
		go func() {
			result <- peers[0].Outcome(ctx, &kithv1.CallRequest{Name: "late", Op: "test.late", Threads: 1})
		}()
		run := receive(t, runs, "the thread")
		peertest.Must(library.Add(peertest.Context(t), &kithv1.AddPluginRequest{Module: upper}))(t)
		close(run.proceed)
		if got := receive(t, result, "the result"); len(got) != 32 || got != strings.ToLower(got) {
			t.Errorf("the computation under way drew %s", got)
		}
		if got := peers[0].Outcome(ctx, &kithv1.CallRequest{Name: "next", Op: "token.draw"}); len(got) != 16 || got != strings.ToUpper(got) {
			t.Errorf("the next one drew %s", got)
		}
	})
	t.Run("a thread uses the version that its submitter pinned", func(t *testing.T) {
		ctx := objects.WithComputation(peertest.Context(t), nil)
		objects.ComputationOf(ctx).Pin = peertest.Must(library.Pin(ctx))(t)
		if err := library.Remove(ctx, "token"); err != nil {
			t.Fatal(err)
		}
		thread := &pb.Thread{
			Txn:   peertest.Must(objects.CallTxn(&kithv1.CallRequest{Name: "pinned", Op: "token.draw"}))(t),
			Homes: [][]byte{[]byte(peers[1].Peers.Self)}, Computation: objects.ComputationOf(ctx),
		}
		res := peertest.Must(peers[0].Caller.Call(peertest.Context(t), peers[1].Peers.Self, api.MainGroup, &pb.Request{Body: &pb.Request_Thread{Thread: thread}}))(t)
		if err := objects.ReplyError(res.GetEffects().GetReply()); err != nil || len(res.GetEffects().GetParts()) != 1 {
			t.Errorf("the thread gave %v, %v", res, err)
		}
	})
}
