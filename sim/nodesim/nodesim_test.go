package nodesim

import (
	"flag"
	"fmt"
	"log/slog"
	"runtime/debug"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/gologshim"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed to simulate")
	seeds     = flag.Uint64("seeds", 4, "how many seeds to simulate")
	length    = flag.Duration("for", 0, "simulate seeds for this long, however many that are")
)

func TestMain(m *testing.M) {
	gologshim.SetDefaultHandler(slog.DiscardHandler) // libp2p complains of each connection that it has no keep-alive
	debug.SetGCPercent(300)
	m.Run()
}

func TestWholeNodes(t *testing.T) {
	began := time.Now()
	more := func(done uint64) bool {
		if *length > 0 {
			return time.Since(began) < *length
		}
		return done < *seeds
	}
	for done := uint64(0); more(done); done++ {
		t.Run(fmt.Sprint("seed=", *firstSeed+done), func(t *testing.T) { Run(t, *firstSeed+done) })
	}
}
