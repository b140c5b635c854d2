package integration

import (
	"testing"
	"time"

	"example.com/kith/api/client"
)

// The public machine stands behind a forwarded port, which it cannot know of.
func TestInternetWebSocketOnly(t *testing.T) {
	w := newInternet(t)
	cloud, strict := w.site(keepsPorts), w.site(randomPorts)
	hub, a, b := cloud.machine("hub"), strict.machine("ada"), w.site(randomPorts).machine("ben")
	cloud.nft(`add rule ip router forwarded iifname "wan" tcp dport 80 dnat to %s:8080`, hub.ip)
	strict.block("meta l4proto udp")
	strict.block("tcp dport != 80")
	hub.found("--listen", "/ip4/0.0.0.0/tcp/8080/ws", "--announce", "/ip4/"+cloud.ip+"/tcp/80/ws")
	hub.invite(a, b)
	timed(t, "all see each other", 15*time.Second, w.whole)
	exchangeData(t, a, b)
	a.doctorSays("websocket", "relayed via hub")
	w.checkNoStrays()
}

func TestInternetIPv6(t *testing.T) {
	w := newInternet(t)
	a, b := w.server("ada"), w.server("ben")
	for i, m := range w.machines {
		m.sh("ip addr flush dev wan scope global; ip addr add %s%d/64 dev wan nodad", publicV6, i+1)
	}
	a.found().invite(b)
	eventually(t, pathIs(a, b, client.PathDirect))
	a.doctorSays("public")
	w.checkNoStrays()
}

// Nobody keeps an address here: only the hub's name stays.
func TestInternetDNSName(t *testing.T) {
	w := newInternet(t)
	hub, a := w.server("hub"), w.site(randomPorts).machine("ada")
	flags := []string{"--announce", "/dns4/hub.kith.test/tcp/4747"}
	hub.serveDNS()
	point := a.serveDNS()
	hub.found(flags...).invite(a)
	eventually(t, w.whole)

	hub.stop()
	point(w.connect(hub.namespace))
	hub.launch(flags...)
	timed(t, "found again by name", patience, w.whole)
	w.checkNoStrays()
}

func TestInternetMDNS(t *testing.T) {
	w := newInternet(t)
	home := w.site(keepsPorts)
	a, b := home.machine("ada").found(), home.machine("ben")
	a.invite(b)
	eventually(t, pathIs(a, b, client.PathLAN))
	for _, m := range w.machines {
		m.stop()
	}
	for _, m := range w.machines {
		home.lease(m.namespace)
		m.launch("--mdns")
	}
	timed(t, "found with no address in common", patience, pathIs(a, b, client.PathLAN))
	w.checkNoStrays()
}

func TestInternetPortMapping(t *testing.T) {
	w := newInternet(t)
	home := w.site(randomPorts)
	home.serveUPnP()
	hub, a, b := w.server("hub").found(), home.machine("ada"), w.site(randomPorts).machine("ben")
	a.launch("--port-mapping", "--token", hub.token())
	hub.invite(b)
	timed(t, "direct through the mapped port", patience, pathIs(a, b, client.PathDirect))
	a.doctorSays("public")
	w.checkNoStrays()
}
