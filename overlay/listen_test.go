package overlay

import (
	"testing"

	"example.com/kith/overlay/admission"
)

func TestAListenerThatStopsIsAFailure(t *testing.T) {
	t.Parallel()
	for _, closing := range []bool{false, true} {
		dir, failures := t.TempDir(), make(chan error, 8)
		must(admission.Found(dir))
		n := start(t, Config{Dir: dir, Fail: func(err error) { failures <- err }})
		if !closing {
			n.swarm.ListenClose(n.Addrs()[0])
			wantError(t, receive(t, failures), "the listener on /ip4/127.0.0.1/", "has stopped")
		}
		if err := n.Close(); err != nil || len(failures) > 0 {
			t.Fatalf("closing gave %v, and %d failures", err, len(failures))
		}
	}
}
