package integration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

// request is a get, or a put of a value that no other request writes.
type request struct {
	key   string
	value string // empty for a get
	// A conditional put names a version, and so the one value that had it.
	conditional bool
	expects     registerState
}

type reply struct {
	state   registerState // what a get saw, or what a put made
	refused bool          // the condition failed
	unknown bool          // the put may have been applied, or may yet be
}

// registerState is one object. The zero state is an absent one, and version 0
// with a value means that nobody has learned the version yet.
type registerState struct {
	value   string
	version uint64
}

var registerModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[string][]porcupine.Operation{}
		for _, op := range history {
			key := op.Input.(request).key
			byKey[key] = append(byKey[key], op)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return registerState{} },
	Step: func(state, input, output any) (bool, any) {
		return stepRegister(state.(registerState), input.(request), output.(reply))
	},
}

func stepRegister(now registerState, in request, out reply) (legal bool, next registerState) {
	switch {
	case in.value == "":
		return out.state.value == now.value && (now.version == 0 || out.state.version == now.version), out.state
	case in.conditional && in.expects.value != now.value:
		return out.refused || out.unknown, now
	case out.unknown: // it never returns, so the checker may also place it after everything else
		return true, registerState{value: in.value}
	}
	return !out.refused && out.state.version > now.version, out.state
}

// history records what clients saw.
type history struct {
	began time.Time

	mu         sync.Mutex
	operations []porcupine.Operation
	outcomes   map[string]int
	strange    error
}

// work sends requests through one peer until stop is closed.
func (h *history) work(id int, p *node, random *rand.Rand, stop <-chan struct{}) {
	seen := map[string]registerState{}
	pace := time.NewTicker(5 * time.Millisecond) // keeps the history small enough to check
	defer pace.Stop()
	for i := 0; ; i++ {
		select {
		case <-stop:
			return
		case <-pace.C:
		}
		in := request{key: fmt.Sprint("k", random.IntN(3))}
		if kind := random.IntN(3); kind > 0 {
			in.value, in.conditional, in.expects = fmt.Sprint(id, "/", i), kind == 2, seen[in.key]
		}
		called := time.Since(h.began)
		out, err := send(p.Client, in)
		h.record(id, in, out, err, called)
		if err == nil && !out.refused && !out.unknown {
			seen[in.key] = out.state
		}
	}
}

func send(c *client.Client, in request) (reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if in.value == "" {
		object, err := c.Get(ctx, in.key)
		if errors.Is(err, api.ErrNotFound) {
			return reply{}, nil
		}
		return reply{state: registerState{string(object.Value), object.Version}}, err
	}
	var opts []client.Option
	if in.conditional {
		opts = append(opts, client.IfVersion(in.expects.version))
	}
	version, err := c.Put(ctx, in.key, []byte(in.value), opts...)
	switch {
	case errors.Is(err, api.ErrCondition):
		return reply{refused: true}, nil
	case errors.Is(err, api.ErrUnknown):
		return reply{unknown: true}, nil
	}
	return reply{state: registerState{in.value, version}}, err
}

func (h *history) record(id int, in request, out reply, err error, called time.Duration) {
	op := porcupine.Operation{ClientId: id, Input: in, Output: out, Call: int64(called), Return: int64(time.Since(h.began))}
	h.mu.Lock()
	defer h.mu.Unlock()
	outcome := "put"
	switch {
	case errors.Is(err, api.ErrUnavailable):
		return // left out: if it was applied after all, a get of its value fails the check
	case err != nil:
		h.strange = err
		return
	case out.unknown:
		outcome, op.Return = "unknown", math.MaxInt64
	case out.refused:
		outcome = "refused"
	case in.conditional:
		outcome = "conditional put"
	case in.value == "":
		outcome = "get"
	}
	h.outcomes[outcome]++
	h.operations = append(h.operations, op)
}

// awaitProgress waits for more of every definite outcome.
func (h *history) awaitProgress(t *testing.T) {
	t.Helper()
	h.mu.Lock()
	before := maps.Clone(h.outcomes)
	h.mu.Unlock()
	eventually(t, func(context.Context) error {
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, outcome := range []string{"get", "put", "conditional put", "refused"} {
			if h.outcomes[outcome] < before[outcome]+20 {
				return fmt.Errorf("too little progress from %v to %v", before, h.outcomes)
			}
		}
		return nil
	})
}

func TestHistoryIsLinearizable(t *testing.T) {
	t.Parallel()
	seed := rand.Uint64()
	t.Log("seed", seed)
	n := startNetwork(t, 5)
	replicas := n.awaitReplicas(3)

	h := &history{began: time.Now(), outcomes: map[string]int{}}
	stop := make(chan struct{})
	var workers sync.WaitGroup
	finish := sync.OnceFunc(func() { close(stop); workers.Wait() })
	defer finish()
	for id, p := range slices.Concat(n.peers, replicas[:1]) {
		workers.Go(func() { h.work(id, p, rand.New(rand.NewPCG(seed, uint64(id))), stop) })
	}
	h.awaitProgress(t)
	for _, victim := range replicas[:2] {
		victim.Kill()
		h.awaitProgress(t)
		victim.start()
		h.awaitProgress(t)
	}
	finish()

	t.Log(h.outcomes)
	if h.strange != nil {
		t.Errorf("a request failed with no known outcome: %v", h.strange)
	}
	if verdict := porcupine.CheckOperationsTimeout(registerModel, h.operations, patience); verdict != porcupine.Ok {
		t.Fatalf("the check of %d operations says %s", len(h.operations), verdict)
	}
}

func TestRegisterModelRejectsAnomalies(t *testing.T) {
	one, two := registerState{"one", 1}, registerState{"two", 2}
	for name, last := range map[string]struct {
		in  request
		out reply
	}{
		"stale read":       {request{}, reply{state: one}},
		"lost object":      {request{}, reply{}},
		"wrong version":    {request{}, reply{state: registerState{"two", 3}}},
		"shrinking":        {request{value: "x"}, reply{state: registerState{"x", 2}}},
		"lost update":      {request{value: "x", conditional: true, expects: one}, reply{state: registerState{"x", 3}}},
		"needless refusal": {request{value: "x", conditional: true, expects: two}, reply{refused: true}},
	} {
		operations := []porcupine.Operation{
			{Input: request{value: "one"}, Output: reply{state: one}, Call: 0, Return: 1},
			{Input: request{value: "two"}, Output: reply{state: two}, Call: 2, Return: 3},
			{Input: last.in, Output: last.out, Call: 4, Return: 5},
		}
		if !porcupine.CheckOperations(registerModel, operations[:2]) || porcupine.CheckOperations(registerModel, operations) {
			t.Errorf("the model misjudges a %s", name)
		}
	}
}
