package descriptors

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kith/api"
)

// machine has a limit of 256, of which others are open outside the budget.
func machine(others *int) (b *Budget) {
	b = newBudget(func() (int, int) { return *others + b.total, 256 })
	return b
}

func flood(b *Budget, use Use) (releases []func(), refusal error) {
	for range 1000 {
		release, err := b.Take(use)
		if err != nil {
			return releases, err
		}
		releases = append(releases, release)
	}
	return releases, nil
}

func TestFloodsLeaveRoomForTheStoreAndEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for first := range uses {
			others := 20
			b := machine(&others)
			for i := range uses {
				use := uses[(first+i)%len(uses)]
				taken, err := flood(b, use)
				if !errors.Is(err, api.ErrUnavailable) || !strings.Contains(err.Error(), "is 256") || i < 5 && len(taken) == 0 {
					t.Fatalf("flood %d, of %s, got %d: %v", i, use, len(taken), err)
				}
				if free := 256 - b.Status().Open; free < 32-minimum || i == 0 && free < 64 {
					t.Fatalf("%d are free after flood %d, of %s", free, i, use)
				}
			}
		}
	})
}

func TestAShortageIsToldOnceAndEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		others, told := 20, 0
		b := machine(&others)
		defer b.Watch(func(error) { told++ })()
		taken, _ := flood(b, Forward)
		if _, err := b.Take(Forward); err == nil || told != 1 || !slices.Equal(b.Status().Refusing, []Use{Forward}) {
			t.Fatalf("%v, told %d times, %+v", err, told, b.Status())
		}
		for _, release := range append(taken, taken...) {
			release()
		}
		if s := b.Status(); s.Open != others || len(s.Refusing) != 0 || !slices.Equal(s.Refused, []Use{Forward}) {
			t.Fatalf("%+v", s)
		}
		time.Sleep(memory)
		if s := b.Status(); len(s.Refused) != 0 {
			t.Fatalf("%+v", s)
		}
	})
}

func TestWhatOthersOpenCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		others := 250
		b := machine(&others)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := b.Await(ctx, Check); !errors.Is(err, api.ErrUnavailable) || !b.Admits(Control) {
			t.Fatal(err)
		}
		others = 20
		if _, err := b.Await(t.Context(), Check); err != nil {
			t.Fatal(err)
		}
	})
}

// scripted accepts with each of its errors in turn, and is then closed.
type scripted struct {
	net.Listener
	errs []error
}

func (s *scripted) Accept() (net.Conn, error) {
	if len(s.errs) == 0 {
		return nil, net.ErrClosed
	}
	err := s.errs[0]
	s.errs = s.errs[1:]
	if err != nil {
		return nil, err
	}
	server, _ := net.Pipe()
	return server, nil
}

func TestAListenerRefusesBeyondItsOwnLimit(t *testing.T) {
	others := 20
	l := machine(&others).Listener(&scripted{errs: make([]error, 3)}, Dashboard, 1)
	accept := func() (net.Conn, error) {
		c, _ := l.Accept()
		t.Cleanup(func() { c.Close() })
		return c, Refusal(ConnContext(t.Context(), c))
	}
	first, _ := accept()
	if _, err := accept(); err == nil || !strings.Contains(err.Error(), "limit of 1 connections to the dashboard") {
		t.Fatal(err)
	}
	first.Close()
	if _, err := accept(); err != nil {
		t.Fatal(err)
	}
}

func TestAListenerOutwaitsFailuresAndBoundsItsSurplus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		others := 20
		b := machine(&others)
		l := b.Listener(&scripted{errs: append([]error{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM}, make([]error, 300)...)}, DNS, 0)
		var conns []net.Conn
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			conns = append(conns, c)
		}
		open := slices.DeleteFunc(slices.Clone(conns), func(c net.Conn) bool { return c.SetDeadline(time.Time{}) != nil })
		if len(conns) != 300 || len(open) != b.total+maxSurplus || IsSurplus(conns[0]) || Refusal(ConnContext(t.Context(), conns[299])) == nil {
			t.Fatalf("%d were accepted, %d admitted, and %d are open", len(conns), b.total, len(open))
		}
		for _, c := range conns {
			c.Close()
		}
		if b.total != 0 {
			t.Fatalf("%d are still held", b.total)
		}
	})
}
