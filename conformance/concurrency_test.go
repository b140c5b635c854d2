package conformance

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"golang.org/x/sync/errgroup"
)

// TestConcurrency runs the recipes of etcd's client, with one party at each member.
func TestConcurrency(t *testing.T) {
	t.Parallel()
	s := startSubject(t)
	for name, test := range map[string]func(*testing.T, *system){
		"mutex": mutexExcludes, "expiry": mutexPassesOnAtExpiry, "election": electionGoesInOrder, "stm": transfersKeepTheSum,
	} {
		t.Run(name, func(t *testing.T) { test(t, s) })
	}
}

func (s *system) session(t *testing.T, member, ttl int) *concurrency.Session {
	session, err := concurrency.NewSession(s.client(member), concurrency.WithTTL(ttl))
	check(t, err)
	t.Cleanup(session.Orphan)
	return session
}

func mutexExcludes(t *testing.T, s *system) {
	const turns = 10
	var holders atomic.Int32
	parties, ctx := errgroup.WithContext(limited(t))
	for member := range members {
		client, mutex := s.client(member), concurrency.NewMutex(s.session(t, member, longTTL), "mutex")
		increment := func() error {
			if holders.Add(1) != 1 {
				return errors.New("two hold the lock")
			}
			defer holders.Add(-1)
			res, err := client.Get(ctx, "count")
			if err != nil {
				return err
			}
			count := "x"
			if len(res.Kvs) > 0 {
				count += string(res.Kvs[0].Value)
			}
			_, err = client.Txn(ctx).If(mutex.IsOwner()).Then(clientv3.OpPut("count", count)).Commit()
			return err
		}
		parties.Go(func() error {
			for range turns {
				if err := mutex.Lock(ctx); err != nil {
					return err
				}
				if err := errors.Join(increment(), mutex.Unlock(ctx)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	check(t, parties.Wait())
	res, err := s.client(0).Get(limited(t), "count")
	check(t, err)
	if len(res.Kvs) != 1 || len(res.Kvs[0].Value) != members*turns {
		t.Errorf("after %d turns the count is %v", members*turns, res.Kvs)
	}
}

func mutexPassesOnAtExpiry(t *testing.T, s *system) {
	ctx, session := limited(t), s.session(t, 0, 6)
	first, second := concurrency.NewMutex(session, "expiry"), concurrency.NewMutex(s.session(t, members-1, longTTL), "expiry")
	check(t, first.Lock(ctx))
	if err := second.TryLock(ctx); !errors.Is(err, concurrency.ErrLocked) {
		t.Fatalf("trying a lock that is held: %v", err)
	}
	session.Orphan()
	check(t, second.Lock(ctx))
	res, err := s.client(0).Txn(ctx).If(first.IsOwner()).Commit()
	check(t, err)
	if res.Succeeded {
		t.Error("the first holder still passes for the owner")
	}
}

func electionGoesInOrder(t *testing.T, s *system) {
	ctx := limited(t)
	candidates := s.client(0).Watch(ctx, "election/", clientv3.WithPrefix(), clientv3.WithRev(1), clientv3.WithFilterDelete())
	var elections []*concurrency.Election
	var won []chan error
	for member := range members {
		election, result := concurrency.NewElection(s.session(t, member, longTTL), "election"), make(chan error, 1)
		elections, won = append(elections, election), append(won, result)
		go func() { result <- election.Campaign(ctx, fmt.Sprint("candidate ", member)) }()
		<-candidates // so that they queue in this order
	}
	observed := concurrency.NewElection(s.session(t, members-1, longTTL), "election").Observe(ctx)
	expect := func(want string) {
		t.Helper()
		if res, ok := <-observed; !ok || string(res.Kvs[0].Value) != want {
			t.Fatalf("the observer does not see %q, but %v", want, res)
		}
	}
	for member, election := range elections {
		check(t, <-won[member])
		expect(fmt.Sprint("candidate ", member))
		check(t, election.Proclaim(ctx, fmt.Sprint("leader ", member)))
		expect(fmt.Sprint("leader ", member))
		if member+1 < members && len(won[member+1]) > 0 {
			t.Fatalf("candidate %d won before %d resigned", member+1, member)
		}
		check(t, election.Resign(ctx))
	}
	if _, err := elections[0].Leader(ctx); !errors.Is(err, concurrency.ErrElectionNoLeader) {
		t.Errorf("asking for the leader after all have resigned: %v", err)
	}
}

func transfersKeepTheSum(t *testing.T, s *system) {
	const accounts, transfers = 3, 15
	parties, ctx := errgroup.WithContext(limited(t))
	account := func(i int) string { return fmt.Sprint("account/", i%accounts) }
	balance := func(stm concurrency.STM, i int) int {
		n, _ := strconv.Atoi(stm.Get(account(i))) // a new account has 0
		return n
	}
	for member := range members {
		parties.Go(func() (err error) {
			for turn := 0; turn < transfers && err == nil; turn++ {
				_, err = concurrency.NewSTM(s.client(member), func(stm concurrency.STM) error {
					if sum := balance(stm, 0) + balance(stm, 1) + balance(stm, 2); sum != 0 {
						return fmt.Errorf("a snapshot of the accounts sums to %d", sum)
					}
					from, amount := member+turn, 1+turn
					stm.Put(account(from), strconv.Itoa(balance(stm, from)-amount))
					stm.Put(account(from+1), strconv.Itoa(balance(stm, from+1)+amount))
					return nil
				}, concurrency.WithAbortContext(ctx))
			}
			return err
		})
	}
	check(t, parties.Wait())
}
