package replica

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kith/consensus/commit"
)

func TestSlowWritesAreLoggedAtABoundedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		var slow slowLog
		timing := commit.Timing{Attempts: 2, Aborts: 1, LastAbort: commit.Locked, Syncing: 600 * time.Millisecond, Voting: 100 * time.Millisecond}
		for range 11 {
			slow.note(slog.New(slog.NewTextHandler(&out, nil)), "main", time.Second, timing, nil)
			time.Sleep(logSlowEvery / 10)
		}
		lines := strings.Split(strings.TrimSpace(out.String()), "\n")
		const want = "group=main took=1s queue=300ms sync=600ms votes=100ms decision=0s attempts=2 last_abort=locked"
		if len(lines) != 2 || !strings.HasSuffix(lines[0], want) || !strings.HasSuffix(lines[1], want+" unlogged=9") {
			t.Errorf("the log is\n%s", &out)
		}
	})
}
