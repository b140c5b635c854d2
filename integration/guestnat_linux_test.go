package integration

import (
	"context"
	"testing"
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
