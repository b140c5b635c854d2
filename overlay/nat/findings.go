package nat

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
)

const (
	problem = "problem"
	note    = "note"

	slowRTT = 500 * time.Millisecond
	badSkew = 5 * time.Second
)

type findings []*kithv1.Finding

func (f *findings) add(severity, advice, format string, args ...any) {
	*f = append(*f, &kithv1.Finding{Severity: severity, Text: fmt.Sprintf(format, args...), Advice: advice})
}

// Findings says what a diagnosis shows to be wrong and what to do about it,
// and returns the problems before the notes.
// duplicates describes the identities that were seen running twice.
func Findings(d *kithv1.DiagnoseResponse, duplicates []string) []*kithv1.Finding {
	var f findings
	for _, duplicate := range duplicates {
		f.add(problem, "Neither process votes now. Stop both, and delete the copy's data directory. If the copy has been "+
			"running for long, revoke the peer and join both machines afresh; otherwise restart the original.", "The %s.", duplicate)
	}
	f.checkSelf(d)
	for _, l := range d.GetLinks() {
		before := len(f)
		if f.checkLink(d, l); l.GetError() != "" {
			f[before].Since = l.GetSince()
		}
	}
	slices.SortStableFunc(f, func(a, b *kithv1.Finding) int { return cmp.Compare(b.GetSeverity(), a.GetSeverity()) })
	return f
}

func (f *findings) checkSelf(d *kithv1.DiagnoseResponse) {
	if d.GetReachability() == "hidden" && len(d.GetRelays()) == 0 {
		f.add(problem, "Run a member on a machine with a public address, or forward this peer's TCP port to it (or try --port-mapping).",
			"Nobody outside can dial this peer, and no member relays for it.")
	}
	if d.GetReachability() == "hidden" && len(d.GetRelays()) == 1 {
		f.add(note, "Add a second member with a public address, to take over when that one is down.",
			"This peer depends on one relay, %s.", name(d.GetRelays()[0]))
	}
	if d.GetUdp() == "blocked" {
		f.add(note, "Everything works over TCP. To reach hidden members without a relay, allow outgoing UDP here, and incoming UDP at the public members.",
			"UDP is blocked between this peer and the public members.")
	}
}

func (f *findings) checkLink(d *kithv1.DiagnoseResponse, l *kithv1.Link) {
	who := name(l.GetPeer())
	switch {
	case l.GetRefused():
		f.add(problem, "The machine is reachable, so the cause is not the network; put right what the reason names.",
			"%s and this peer do not accept each other: %s.", who, l.GetError())
		return
	case l.GetError() != "":
		f.add(problem, "Check that `peer run` is running there, and run `peer doctor` there. If it has moved, give its address to "+
			"`peer connect`; if it is gone for good, `peer revoke` it.", "%s cannot be reached: %s.", who, l.GetError())
		return
	}
	if l.GetPath() == "relayed" {
		f.add(note, "Everything works this way. For a direct path, forward the TCP port of either peer, or try --port-mapping.",
			"%s is relayed through %s, because %s.", who, name(l.GetRelay()), whyRelayed(d, l))
	}
	rtt, skew := l.GetRtt().AsDuration(), l.GetClockSkew().AsDuration()
	if rtt > slowRTT {
		f.add(note, "Look for a saturated link or an overloaded machine. A write waits for its quorum, so keep replicas on faster links.",
			"A round trip to %s takes %s.", who, rtt.Round(time.Millisecond))
	}
	// Half of the round trip is the measurement's own error.
	if skew.Abs()-rtt/2 > badSkew {
		direction := "ahead of"
		if skew < 0 {
			direction = "behind"
		}
		f.add(problem, "Turn on time synchronisation (NTP) on both. Expiry times, such as those of invitations, depend on it.",
			"The clock of %s is %s %s this peer's.", who, skew.Abs().Round(time.Second), direction)
	}
	if l.GetVersion() != d.GetVersion() {
		f.add(note, "They are compatible. Upgrade the older one when convenient.",
			"%s runs version %s, and this peer %s.", who, l.GetVersion(), d.GetVersion())
	}
}

func whyRelayed(d *kithv1.DiagnoseResponse, l *kithv1.Link) string {
	switch {
	case d.GetReachability() == "public" || l.GetReachability() == "public":
		return "neither could dial the other, though one is public: a firewall is in the way, or they share no transport or IP version"
	case d.GetUdp() == "blocked":
		return "both are hidden and UDP is blocked here"
	case l.GetUdp() == "blocked":
		return "both are hidden and UDP is blocked there"
	case d.GetUdp() == "remapped":
		return "both are hidden and the NAT here changes ports"
	case l.GetUdp() == "remapped":
		return "both are hidden and the NAT there changes ports"
	}
	return "both are hidden and no hole has been punched yet"
}

func name(p *kithv1.PeerRef) string { return cmp.Or(p.GetName(), p.GetId()) }
