package link

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAnAcceptedConnectionGetsTimeForItsHandshake(t *testing.T) {
	const usual = DialTimeout + relayDelay
	for name, c := range map[string]struct {
		patient, accepted, fails bool
		quicWaits, lasts         time.Duration
	}{
		"in a small network":    {accepted: true, lasts: usual},
		"nothing answers":       {patient: true, quicWaits: catchUpTime, lasts: usual},
		"the handshake is slow": {patient: true, accepted: true, quicWaits: DialTimeout, lasts: handshakeTimeout},
		"the handshake fails":   {patient: true, accepted: true, fails: true, quicWaits: time.Second, lasts: handshakeTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			b, began := newBackoff(), time.Now()
			ctx, done := b.beginAttempt(t.Context(), "peer", attemptRules{patient: c.patient})
			defer done()
			if c.accepted {
				if failed := b.beginHandshake("peer"); c.fails {
					time.AfterFunc(time.Second, failed)
				}
			}
			if err := b.awaitHandshake(ctx, "peer"); err != nil || time.Since(began) != c.quicWaits {
				t.Errorf("%s: QUIC waits %v, want %v: %v", name, time.Since(began), c.quicWaits, err)
			}
			if <-ctx.Done(); time.Since(began) != c.lasts {
				t.Errorf("%s: the dial lasts %v, want %v", name, time.Since(began), c.lasts)
			}
		})
	}
}
