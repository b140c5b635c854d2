package integration

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"example.com/kith/api/client"
)

// hubAndHomes starts one public peer, and two behind NATs of their own.
func hubAndHomes(w *internet, first, second *site) (hub, a, b *machine) {
	hub, a, b = w.server("hub").found(), first.machine("ada"), second.machine("ben")
	hub.invite(a, b)
	timed(w.t, "all see each other", 15*time.Second, w.whole)
	return hub, a, b
}

// exchangeData has b find a resource of a, and read 4 MiB that a wrote.
func exchangeData(t *testing.T, a, b *machine) {
	t.Helper()
	a.awaitReplicas(3)
	a.cli("resource", "add", "printer").ok()
	if found := b.cli("locate", "printer").ok(); !strings.Contains(found, a.name) {
		t.Errorf("locate printed %q", found)
	}
	value := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value)
	invocation{args: []string{"put", "large", "-", "--data-dir", a.dir, "--timeout", "50s"}, stdin: value}.run(t).ok()
	if got := b.cli("get", "large", "--timeout", "50s").ok(); got != string(value) {
		t.Errorf("%d other bytes came back", len(got))
	}
}

func TestInternetEventsNameAMembersRelay(t *testing.T) {
	w := newInternet(t)
	hub, a, b := hubAndHomes(w, w.site(randomPorts), w.site(randomPorts))
	eventually(t, pathIs(a, b, client.PathRelayed))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for event, err := range a.client.Events(ctx, true) {
		if err != nil {
			t.Fatal(err)
		}
		if m := event.Member; m != nil && m.Name == b.name && m.Relay.Name == hub.name {
			return
		}
	}
	t.Fatal("no event names the relay")
}

func TestInternetRandomPorts(t *testing.T) {
	w := newSlowInternet(t)
	hub, a, b := hubAndHomes(w, w.site(randomPorts), w.site(randomPorts))
	exchangeData(t, a, b)
	hub.doctorSays("public", "Nothing is wrong")
	a.doctorSays("hidden", "ben is relayed through hub", "changes ports")
	t.Log(a.cli("doctor").ok())
	if table := a.cli("members").ok(); !regexp.MustCompile(`relayed via hub +[0-9.]+ms`).MatchString(table) {
		t.Errorf("members printed:\n%s", table)
	}

	// Both are replicas, so every value crosses the circuit, on streams that last as long as it does.
	connectedSince := func() time.Time { return decode[client.Diagnosis](a.cli("doctor", "ben", "--json")).Links[0].Since }
	before, sent := connectedSince(), 0
	ticker := time.NewTicker(500 * time.Millisecond)
	defer ticker.Stop()
	for end := time.Now().Add(3 * time.Minute); time.Now().Before(end); <-ticker.C {
		value := bytes.Repeat([]byte{byte(sent >> 16)}, 64<<10)
		if _, err := a.client.Put(t.Context(), "stream", value); err != nil {
			t.Fatal(err)
		}
		if got, err := b.client.Get(t.Context(), "stream"); err != nil || !bytes.Equal(got.Value, value) {
			t.Fatalf("after %d bytes another value came back: %v", sent, err)
		}
		sent += len(value)
	}
	if after := connectedSince(); before.IsZero() || !after.Equal(before) {
		t.Errorf("the circuit of %s was replaced at %s", before, after)
	}
	eventually(t, pathIs(a, b, client.PathRelayed))
	t.Logf("one circuit carried %d MiB over three minutes", sent>>20)
	w.checkNoStrays()
}

func TestInternetHiddenAdmin(t *testing.T) {
	w := newInternet(t)
	a, hub, b := w.site(randomPorts).machine("ada").found(), w.server("hub"), w.site(randomPorts).machine("ben")
	a.invite(hub)
	var address string
	eventually(t, func(context.Context) error {
		log, err := os.ReadFile(hub.dir + ".log")
		if address = regexp.MustCompile(`/ip4/203\S+/p2p/\w+`).FindString(string(log)); address == "" {
			return fmt.Errorf("the log names no address to connect to: %s (%w)", log, err)
		}
		return nil
	})
	a.cli("connect", address).ok()
	eventually(t, w.whole)

	a.invite(b)
	timed(t, "all see each other", 15*time.Second, w.whole)
	exchangeData(t, a, b)
	w.checkNoStrays()
}

func TestInternetHolePunching(t *testing.T) {
	w := newInternet(t)
	hub, a, b := hubAndHomes(w, w.site(keepsPorts), w.site(keepsPorts))
	timed(t, "the hidden pair is direct", patience, pathIs(a, b, client.PathDirect))
	a.awaitReplicas(3)
	// With the relay gone, the two are a quorum only if their traffic has moved.
	hub.silence()
	exchangeData(t, a, b)
	w.checkNoStrays()
}

func TestInternetWithoutUDP(t *testing.T) {
	w := newInternet(t)
	first, second := w.site(keepsPorts), w.site(keepsPorts)
	first.block("meta l4proto udp")
	second.block("meta l4proto udp")
	_, a, b := hubAndHomes(w, first, second)
	exchangeData(t, a, b)
	a.doctorSays("ben is relayed through hub", "UDP is blocked here")
	w.checkNoStrays()
}

func TestInternetRelayGoesSilent(t *testing.T) {
	w := newInternet(t)
	hub, spare := w.server("hub").found(), w.server("spare")
	a, b := w.site(randomPorts).machine("ada"), w.site(randomPorts).machine("ben")
	hub.invite(spare, a, b)
	eventually(t, w.whole)
	b.cli("resource", "add", "printer").ok()

	inUse, other := hub, spare
	if link := decode[client.Diagnosis](a.cli("doctor", "ben", "--json")).Links[0]; link.Relay.Name == spare.name {
		inUse, other = spare, hub
	}
	inUse.silence()
	timed(t, "reachable through the other relay", 30*time.Second, func(ctx context.Context) error {
		if member, err := a.sees(ctx, b); err != nil || member.Relay.Name != other.name {
			return fmt.Errorf("the relay is %q (%w)", member.Relay.Name, err)
		}
		_, err := a.client.Locate(ctx, "printer")
		return err
	})
	w.checkNoStrays()
}

func TestInternetTwelveBehindOneNAT(t *testing.T) {
	w := newInternet(t)
	hub, office := w.server("hub").found(), w.site(randomPorts)
	var desks []*machine
	for i := range 12 {
		desks = append(desks, office.machine(fmt.Sprint("desk", i)))
	}
	hub.invite(desks...)
	timed(t, "all thirteen see each other", patience, w.whole)
	for _, desk := range desks[1:] {
		eventually(t, pathIs(desks[0], desk, client.PathLAN))
	}
	w.checkNoStrays()
}

func TestInternetNewAddresses(t *testing.T) {
	w := newInternet(t)
	homes := []*site{w.site(randomPorts), w.site(randomPorts)}
	hub, a, b := hubAndHomes(w, homes[0], homes[1])
	a.awaitReplicas(3)
	// The one that keeps its address is the last to join, and holds no replica.
	steady := w.server("steady")
	hub.invite(steady)
	eventually(t, w.whole)
	a.cli("put", "motd", "before").ok()
	for _, m := range w.machines {
		m.stop()
	}

	w.connect(hub.namespace)
	for i, m := range []*machine{a, b} {
		homes[i].renumber()
		homes[i].lease(m.namespace)
	}
	for _, m := range w.machines {
		m.launch()
	}
	timed(t, "writes resume", 60*time.Second, func(context.Context) error { return b.cli("put", "news", "after", "--timeout", "3s").err() })
	eventually(t, w.whole)
	steady.cli("get", "motd").prints("before")
	w.checkNoStrays()
}

func TestInternetRevocation(t *testing.T) {
	w := newInternet(t)
	hub, a, b := hubAndHomes(w, w.site(randomPorts), w.site(randomPorts))
	a.awaitReplicas(3)
	victim := w.site(randomPorts).machine("cy")
	hub.invite(victim)
	eventually(t, w.whole)
	hub.cli("revoke", victim.name).ok()
	timed(t, "every member has cut it off", 10*time.Second, func(ctx context.Context) error {
		return errors.Join(hub.shuns(ctx, victim), a.shuns(ctx, victim), b.shuns(ctx, victim))
	})
	w.checkNoStrays()
}

var partition = flag.Duration("partition", 150*time.Second, "how long TestInternetLongPartition cuts a site off")

// The partition outlasts every timeout, backoff and NAT mapping. Five minutes
// are tested in virtual time, in overlay and sim.
func TestInternetLongPartition(t *testing.T) {
	w := newSlowInternet(t)
	cut := w.site(randomPorts)
	hub, a, b := w.server("hub").found(), cut.machine("ada"), cut.machine("ben")
	hub.invite(a, b, w.site(randomPorts).machine("cy"))
	eventually(t, w.whole)

	heal := cut.silence()
	time.Sleep(*partition)
	if _, err := hub.sees(t.Context(), a); err == nil {
		t.Fatal("there is no partition")
	}
	heal()
	timed(t, "whole again", 15*time.Second, w.whole)
	w.checkNoStrays()
}
