package web

import (
	"flag"
	"math"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"example.com/kith/api/client"
)

var browser = flag.Bool("browser", false, "drive the dashboard in Chromium, as scripts/test-dashboard does")

func TestInBrowser(t *testing.T) {
	if !*browser {
		t.Skip("it needs Node.js and Chromium; run scripts/test-dashboard")
	}
	const password = "twelve letters"
	small, large := makeUp(8), makeUp(500)
	script := exec.CommandContext(t.Context(), "node", "--test", "--test-reporter=spec", "dashboard.test.js")
	script.Dir, script.Stdout, script.Stderr = "testdata/browser", t.Output(), t.Output()
	script.Env = append(os.Environ(), "SMALL="+small.serveWithPast(t).URL(), "LARGE="+large.serveWithPast(t).URL(),
		"GUARDED="+small.serve(t, Access{Password: password}).URL(), "PASSWORD="+password)
	if err := script.Run(); err != nil {
		t.Error(err)
	}
}

// serveWithPast fills the history with waves, and an outage of every tenth peer.
func (n *madeUp) serveWithPast(t *testing.T) *Server {
	s := n.serve(t, Access{})
	for step := range maxSamples {
		past := slices.Clone(n.members)
		for i := range past {
			past[i].ARP.Availability *= 0.7 + 0.3*math.Cos(float64(maxSamples-step)/float64(3+i%7))
			if past[i].State = client.Alive; i%10 == 2 && step/20 == 3 || n.members[i].State != client.Alive && step > 90 {
				past[i].State = client.Dead
			}
		}
		s.journal.sample(past)
		wave := math.Sin(float64(step) / 9)
		s.journal.mu.Lock()
		s.journal.traffic = append(s.journal.traffic, trafficSample{
			At: time.Now().Add(-time.Duration(maxSamples-step) * sampleEvery), Rate: 60 + 40*wave, Mean: 3 - wave, Slow: float64(5 + 5*(step/50)),
		})
		s.journal.mu.Unlock()
	}
	return s
}
