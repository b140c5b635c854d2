package integration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

type account struct{ group, name string }

var accounts = []account{{"east", "ada"}, {"east", "ben"}, {"west", "cy"}, {"west", "di"}}

const openingBalance = 1_000_000

// bank sends transfers, audits and draws of a counter through any peers, and
// keeps its own books of what was acknowledged.
type bank struct {
	t     *testing.T
	peers []*node

	mu       sync.Mutex
	balances map[account]int
	tickets  []int
	done     map[string]int // by kind of request
}

// bankRequest makes one request under an id, and notes its effect if it succeeds.
type bankRequest func(ctx context.Context, c *client.Client, id client.Option) error

func (b *bank) note(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

// isFarAhead reports whether a kind of request should let the others catch up.
// Transact is optimistic, and can lose for as long as its rivals never pause.
func (b *bank) isFarAhead(kind string) (ahead bool) {
	const lead = 50
	b.note(func() {
		for other := range b.workloads() {
			ahead = ahead || b.done[kind] > b.done[other]+lead
		}
	})
	return ahead
}

// work repeats each request, through one peer after another, until its outcome
// is known.
func (b *bank) work(stop context.Context, kind string, random *rand.Rand, next func(*rand.Rand) bankRequest) {
	pace := time.NewTicker(20 * time.Millisecond) // leaves the machine to the peers
	defer pace.Stop()
	for i := 0; stop.Err() == nil; i++ {
		for b.isFarAhead(kind) && stop.Err() == nil {
			<-pace.C
		}
		request, id, began := next(random), client.RequestID(fmt.Sprint(kind, i)), time.Now()
		for err := api.ErrUnknown; err != nil; {
			<-pace.C
			ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
			err = request(ctx, b.peers[random.IntN(len(b.peers))].Client, id)
			cancel()
			if err != nil && (!errors.Is(err, api.ErrUnknown) && !errors.Is(err, api.ErrUnavailable) || time.Since(began) > patience) {
				b.t.Errorf("%s %d: %v", kind, i, err)
				return
			}
		}
		b.note(func() { b.done[kind]++ })
	}
}

// transfers returns requests that move money between the groups in one way.
func (b *bank) transfers(move func(ctx context.Context, c *client.Client, from, to account, amount int, opts ...client.Option) error) func(*rand.Rand) bankRequest {
	return func(random *rand.Rand) bankRequest {
		from, to, amount := accounts[random.IntN(2)], accounts[2+random.IntN(2)], 1+random.IntN(100)
		if random.IntN(2) == 0 {
			from, to = to, from
		}
		return func(ctx context.Context, c *client.Client, id client.Option) error {
			err := move(ctx, c, from, to, amount, id, client.InGroup(from.group))
			if err == nil {
				b.note(func() { b.balances[from] -= amount; b.balances[to] += amount })
			}
			return err
		}
	}
}

func moveByCall(how ...client.Option) func(context.Context, *client.Client, account, account, int, ...client.Option) error {
	return func(ctx context.Context, c *client.Client, from, to account, amount int, opts ...client.Option) error {
		args := fmt.Appendf(nil, `{"to": %q, "group": %q, "amount": %d}`, to.name, to.group, amount)
		_, err := c.Call(ctx, from.name, "counter.transfer", args, append(opts, how...)...)
		return err
	}
}

func moveByTxn(ctx context.Context, c *client.Client, from, to account, amount int, opts ...client.Option) error {
	txn := new(client.Txn).Call(from.name, "counter.add", fmt.Append(nil, -amount)).
		Call(to.name, "counter.add", fmt.Append(nil, amount), client.InGroup(to.group))
	_, err := c.Txn(ctx, txn, opts...)
	return err
}

func moveByTransact(ctx context.Context, c *client.Client, from, to account, amount int, opts ...client.Option) error {
	return c.Transact(ctx, func(tx *client.Tx) error {
		for a, change := range map[account]int{from: -amount, to: amount} {
			value, err := tx.Get(a.name, client.InGroup(a.group))
			balance, malformed := strconv.Atoi(string(value))
			if err != nil || malformed != nil {
				return errors.Join(err, malformed)
			}
			tx.Put(a.name, fmt.Append(nil, balance+change), client.InGroup(a.group))
		}
		return nil
	}, opts...)
}

// audit reads all accounts in one transaction, and fails if money is missing.
func audit(ctx context.Context, c *client.Client) (map[account]int, error) {
	txn := &client.Txn{}
	for _, a := range accounts {
		txn.Get(a.name, client.InGroup(a.group))
	}
	results, err := c.Txn(ctx, txn, client.InGroup("east"))
	balances, sum := map[account]int{}, 0
	for i, result := range results {
		balances[accounts[i]], _ = strconv.Atoi(string(result.Value)) // 0 spoils the sum
		sum += balances[accounts[i]]
	}
	if err == nil && sum != len(accounts)*openingBalance {
		err = fmt.Errorf("the accounts hold %d in all: %v", sum, balances)
	}
	return balances, err
}

func (b *bank) draws(how ...client.Option) func(*rand.Rand) bankRequest {
	draw := func(ctx context.Context, c *client.Client, id client.Option) error {
		result, err := c.Call(ctx, "tickets", "counter.add", []byte("1"), append([]client.Option{id, client.InGroup("west")}, how...)...)
		if err != nil {
			return err
		}
		ticket, err := strconv.Atoi(string(result))
		b.note(func() { b.tickets = append(b.tickets, ticket) })
		return err
	}
	return func(*rand.Rand) bankRequest { return draw }
}

func (b *bank) workloads() map[string]func(*rand.Rand) bankRequest {
	return map[string]func(*rand.Rand) bankRequest{
		"call":               b.transfers(moveByCall()),
		"decentralised call": b.transfers(moveByCall(client.Decentralised())),
		"txn":                b.transfers(moveByTxn),
		"transact":           b.transfers(moveByTransact),
		"draw":               b.draws(),
		"draw with threads":  b.draws(client.Threads(2)),
		"audit": func(*rand.Rand) bankRequest {
			return func(ctx context.Context, c *client.Client, _ client.Option) error {
				_, err := audit(ctx, c)
				return err
			}
		},
	}
}

// awaitProgress waits until more requests of every kind are done.
func (b *bank) awaitProgress() {
	b.t.Helper()
	var before, now map[string]int
	b.note(func() { before = maps.Clone(b.done) })
	eventually(b.t, func(context.Context) error {
		b.note(func() { now = maps.Clone(b.done) })
		for kind := range b.workloads() {
			if now[kind] < before[kind]+2 && !b.t.Failed() {
				return fmt.Errorf("too little progress from %v to %v", before, now)
			}
		}
		return nil
	})
	if b.t.Failed() {
		b.t.FailNow()
	}
}

// awaitHolders waits until exactly these peers hold a group.
func (b *bank) awaitHolders(group, want string) {
	b.t.Helper()
	eventually(b.t, func(ctx context.Context) error {
		described, err := b.peers[0].Client.Group(ctx, group)
		var names []string
		for _, member := range described.Members {
			names = append(names, member.Name)
		}
		if err == nil && (!described.Available || strings.Join(names, " ") != want) {
			err = fmt.Errorf("want %s to hold %+v", want, described)
		}
		return err
	})
}

func TestMoneyAndTicketsAddUpWhileReplicasFail(t *testing.T) {
	t.Parallel()
	seed := rand.Uint64()
	t.Log("seed", seed)
	n, flags := newNetwork(t), map[*node][]string{}
	for _, labels := range [][]string{{"zone=a"}, {"zone=b"}, {"zone=c"}, {"zone=a"}, {"zone=d", "often-away=true"}, {"zone=e"}} {
		p := n.add()
		for _, label := range labels {
			flags[p] = append(flags[p], "--label", label)
		}
	}
	p1, p2, p3, p4 := n.peers[0], n.peers[1], n.peers[2], n.peers[3]
	p1.cli("init").ok()
	p1.start(flags[p1]...)
	token := p1.invite("--uses", "5")
	for _, p := range n.peers[1:] {
		p.launch(append([]string{"--token", token}, flags[p]...)...)
	}
	n.awaitReady()
	n.awaitReplicas(3)
	eventually(t, n.whole)
	long := "--timeout=" + (patience - 10*time.Second).String()
	p1.cli("group", "create", "east", "--members=p1,p2,p3", "--replace-after=2s", long).ok()
	p1.cli("group", "create", "west", "--members=p2,p3,p4", "--replace-after=2s", long).ok()

	b := &bank{t: t, peers: n.peers, balances: map[account]int{}, done: map[string]int{}}
	for _, a := range accounts {
		p1.cli("put", a.name, strconv.Itoa(openingBalance), "--group", a.group, long).ok()
		b.balances[a] = openingBalance
	}
	stop, stopWork := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stopWork()
	for i, kind := range slices.Sorted(maps.Keys(b.workloads())) {
		workers.Go(func() { b.work(stop, kind, rand.New(rand.NewPCG(seed, uint64(i))), b.workloads()[kind]) })
	}
	b.awaitProgress()

	// Of the spare peers, only p6 is in a zone of its own and not often away.
	t.Log("a replica is killed")
	p3.Kill()
	b.awaitProgress()
	b.awaitHolders("east", "p1 p2 p6")
	b.awaitHolders("west", "p2 p4 p6")
	p3.start(flags[p3]...)
	b.awaitHolders("east", "p1 p2 p3") // an admin named it
	b.awaitHolders("west", "p2 p3 p4")
	b.awaitProgress()

	t.Log("a replica is frozen")
	p2.freeze()
	b.awaitProgress()
	b.awaitHolders("east", "p1 p3 p6")
	b.awaitHolders("west", "p3 p4 p6")
	p2.thaw()
	b.awaitHolders("east", "p1 p2 p3")
	b.awaitHolders("west", "p2 p3 p4")

	t.Log("replicas are added and removed, and one leaves")
	eventually(t, n.whole)
	p1.cli("group", "set", "east", "--add=p4,p6", long).ok()
	b.awaitProgress()
	p1.cli("group", "set", "east", "--remove=p2,p3", long).ok()
	b.awaitHolders("east", "p1 p4 p6")
	p4.cli("leave", long).ok()
	for _, group := range decode[[]client.Group](p1.cli("group", "list", "--json", long)) {
		if len(group.Members) != 3 || slices.ContainsFunc(group.Members, func(m client.GroupMember) bool { return m.Name == "p4" || m.Name == "p5" }) {
			t.Errorf("after p4 has left there is %+v", group)
		}
	}
	b.awaitProgress()

	stopWork()
	workers.Wait()
	t.Log(b.done)
	p2.must(func(ctx context.Context) error {
		balances, err := audit(ctx, p2.Client)
		if err == nil && !maps.Equal(balances, b.balances) {
			err = fmt.Errorf("the accounts hold %v, and the acknowledged transfers make %v", balances, b.balances)
		}
		return err
	})
	for i, ticket := range slices.Sorted(slices.Values(b.tickets)) {
		if ticket != i+1 {
			t.Fatalf("the counter gave %d in the place of %d", ticket, i+1)
		}
	}
	p3.cli("get", "tickets", "--group", "west", long).prints(strconv.Itoa(len(b.tickets)))
}
