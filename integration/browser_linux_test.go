package integration

import "testing"

func TestInBrowserWithARelayedLink(t *testing.T) {
	needBrowser(t)
	w := newInternet(t)
	hub, ada, ben := w.server("hub").found(), w.site(randomPorts).machine("ada"), w.site(randomPorts).machine("ben")
	hub.invite(ada, ben)
	eventually(t, w.whole)
	ada.stop()
	ada.launch("--http", "127.0.0.1:4780")
	eventually(t, w.whole)
	eventually(t, pathIs(ada, ben, "relayed"))
	var b *browser
	ada.do(func() { b = startBrowser(t) })
	b.do("open", "", "http://127.0.0.1:4780")
	b.sees("#peers", "ben.*via hub")
	b.sees("#findings", "ben is relayed through hub, because")
	b.sees("#summary", "1 relayed")
}
