package integration

import (
	"context"
	"fmt"
	"os"
	"testing"

	"example.com/kith/api/client"
)

// The guest can dial only the hubs. The member that uses its service is behind another NAT.
func TestInternetGuestBehindNAT(t *testing.T) {
	w := newInternet(t)
	admin := w.server("hub").found()
	spare, home := w.server("spare"), w.site(randomPorts).machine("home")
	admin.invite(spare, home)
	eventually(t, w.whole)
	admin.awaitReplicas(3)
	home.cli("put", "prices/tea", "3").ok()

	guest := w.site(randomPorts).machine("shop")
	guest.launch("--token", admin.token("--role", "guest", "--allow", "read:prices/*", "--allow", "offer:till"))
	eventually(t, func(context.Context) error { return guest.cli("get", "prices/tea").err() })
	var port string
	guest.do(func() { port = serveLines(t, "till") })
	guest.cli("resource", "add", "till", "--port", port).ok()
	reach := func(context.Context) error {
		return invocation{args: []string{"forward", "till", "--stdio", "--data-dir", home.dir}, stdin: []byte("x\n")}.run(t).err()
	}
	eventually(t, reach)

	for _, hub := range []*machine{admin, spare} {
		restore := hub.silence()
		eventually(t, func(context.Context) error { return guest.cli("get", "prices/tea").err() })
		eventually(t, reach)
		restore()
		eventually(t, func(context.Context) error { return hub.cli("get", "prices/tea").err() })
	}
	w.checkNoStrays()
}

// The only member that the guest can dial loses its way to main, which two hidden ones still reach.
func TestInternetGuestThroughARelay(t *testing.T) {
	w := newInternet(t)
	hub, home := w.server("hub").found(), w.site(randomPorts)
	ada, ben, vault := home.machine("ada"), home.machine("ben"), home.machine("vault")
	hub.invite(ada, ben, vault)
	eventually(t, w.whole)
	hub.awaitReplicas(3)
	hub.cli("group", "set", "main", "--members", "vault", "--timeout=50s").ok()
	hub.cli("put", "prices/tea", "3").ok()
	guest := w.site(randomPorts).machine("shop")
	guest.launch("--token", hub.token("--role", "guest", "--allow", "read:prices/*", "--allow", "offer:till"))
	get := func(context.Context) error { return guest.cli("get", "prices/tea").err() }
	eventually(t, get)
	var port string
	guest.do(func() { port = serveLines(t, "till") })
	guest.cli("resource", "add", "till", "--port", port).ok()

	home.block("ip saddr " + vault.ip)
	hidden := map[string]*machine{"ada": ada, "ben": ben}
	for range 2 {
		var used *machine
		eventually(t, func(ctx context.Context) error {
			d, err := guest.client.Diagnose(ctx, "")
			if err != nil || len(d.Links) == 0 || hidden[d.Links[0].Name] == nil || d.Links[0].Path != client.PathRelayed || d.Links[0].Relay.Name != "hub" {
				return fmt.Errorf("the guest has the links %+v (%w)", d.Links, err)
			}
			used = hidden[d.Links[0].Name]
			return nil
		})
		eventually(t, get)
		eventually(t, func(context.Context) error {
			return invocation{args: []string{"forward", "till", "--stdio", "--data-dir", vault.dir}, stdin: []byte("x\n")}.run(t).err()
		})
		used.end(os.Kill)
		delete(hidden, used.name)
	}
	w.checkNoStrays()
}
