package integration

import (
	"testing"
	"time"

	"example.com/kith/api/client"
)

func TestInternetHolePunchingAtADistance(t *testing.T) {
	const roundTrip = 80 * time.Millisecond
	w := newDistantInternet(t, roundTrip)
	hub, a, b := w.server("hub").found(), w.site(keepsPorts).machine("ada"), w.site(keepsPorts).machine("ben")
	hub.invite(a, b)
	eventually(t, w.whole)
	eventually(t, pathIs(a, b, client.PathDirect))
	if link := decode[client.Diagnosis](a.cli("doctor", "ben", "--json")).Links[0]; link.Transport != "quic" || link.RTT < roundTrip {
		t.Errorf("the link is %+v", link)
	}
}
