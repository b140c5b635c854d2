package access

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kith/api"
)

func grants(t *testing.T, text string) Grants {
	t.Helper()
	gs, err := ParseAll(strings.Fields(text))
	if err != nil {
		t.Fatal(err)
	}
	return gs
}

func TestMalformedGrantsAreRefused(t *testing.T) {
	for _, text := range []string{
		"", "read", "read:", "admin:x", "Read:x", "read@:x", "read@*:x", "service@g:x", "backup@g:main", "read:a*b", "read:**",
		"read:a\nb", "read:\xff", "read:" + strings.Repeat("x", api.MaxNameBytes+1),
	} {
		if g, err := Parse(text); !errors.Is(err, api.ErrInvalid) {
			t.Errorf("%.40q gave %v, %v", text, g, err)
		}
	}
	if _, err := ParseAll(slices.Repeat([]string{"read:x"}, MaxGrants+1)); !errors.Is(err, api.ErrInvalid) {
		t.Errorf("too many grants gave %v", err)
	}
}

func TestAllows(t *testing.T) {
	gs := grants(t, "read:app/* write@logs:ci service:wiki offer:till lock@main:a:b backup:*")
	for _, c := range []struct {
		kind        Kind
		group, name string
		want        bool
	}{
		{Read, "", "app/x", true}, {Read, "main", "app/", true}, {Read, "", "app", false}, {Write, "", "app/x", false},
		{Read, "logs", "app/x", false}, {Read, "logs", "ci", true}, {Write, "logs", "ci", true}, {Write, "logs", "ci2", false},
		{Write, "", "ci", false}, {Service, "", "wiki", true}, {Task, "", "wiki", false}, {Lock, "", "a:b", true},
		{Topic, "", "app/x", false}, {Backup, "", "any", true},
		{Offer, "", "till", true}, {Offer, "", "wiki", false}, {Service, "", "till", false},
	} {
		if got := gs.Allows(c.kind, c.group, c.name); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestWhileEndsWithTheGrant(t *testing.T) {
	c := NewCaller(Guest, "id", "ci", grants(t, "service:wiki"))
	ctx, release, err := c.While(t.Context(), Service, "", "wiki")
	defer release()
	c.SetGrants(grants(t, "service:w*"))
	if err != nil || ctx.Err() != nil {
		t.Fatal(err, ctx.Err())
	}
	c.SetGrants(grants(t, "service:db"))
	if !errors.Is(context.Cause(ctx), api.ErrDenied) {
		t.Fatal(context.Cause(ctx))
	}
	revoked := errors.New("revoked")
	c.End(revoked)
	c.SetGrants(grants(t, "service:db"))
	if err := c.Check(Service, "", "db"); !errors.Is(err, revoked) || c.Allows(Service, "", "db") {
		t.Fatalf("after End: %v", err)
	}
}

// FuzzGrants holds that printing undoes parsing, and that Under covers each
// allowed name once and no other.
func FuzzGrants(f *testing.F) {
	f.Add("read:app/* write:app/x read:app/x* read:b", "app", "/x")
	f.Add("write@g:* read:a read:a* read:ab", "", "a")
	f.Add("read:a*", "ab", "c")
	f.Fuzz(func(t *testing.T, text, prefix, rest string) {
		gs, err := ParseAll(strings.Split(text, " "))
		if err != nil {
			return
		}
		if again, err := ParseAll(gs.Strings()); err != nil || !slices.Equal(again, gs) {
			t.Fatalf("%v became %v, %v", gs, again, err)
		}
		parts, name, covering := gs.Under(Read, "", prefix), prefix+rest, 0
		for i, part := range parts {
			if !strings.HasPrefix(part.Name, prefix) || i > 0 && parts[i-1].Name >= part.Name {
				t.Fatalf("under %q: %v", prefix, parts)
			}
			if part.Covers(name) {
				covering++
			}
		}
		if covering > 1 || (covering == 1) != gs.Allows(Read, "", name) {
			t.Fatalf("%d of %v cover %q, from %v", covering, parts, name, gs)
		}
	})
}

func TestAQuotaPacesRequestsAndRefusalsAreLoggedSparingly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		quota, refusals, began := newQuota(), NewRefusals(slog.New(slog.NewTextHandler(&log, nil))), time.Now()
		for range maxCost + 3*costPerSecond {
			if err := quota.Pace(t.Context(), 1); err != nil {
				t.Fatal(err)
			}
			refusals.Note("guest ci", "Get", api.ErrDenied)
		}
		if took := time.Since(began); took.Round(time.Second) != 3*time.Second {
			t.Errorf("the requests took %v", took)
		}
		if lines := strings.Count(log.String(), "\n"); lines < 10 || lines > 13 || refusals.Counts()["grant"] != 5000 {
			t.Errorf("logged %d lines, and counted %v", lines, refusals.Counts())
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := quota.Pace(ctx, maxCost); !errors.Is(err, api.ErrUnavailable) || ctx.Err() != nil {
			t.Errorf("a request that could not be made in time gave %v", err)
		}
	})
}
