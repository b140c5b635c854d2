package nodesim

import (
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

// journal is what happened in a run: the schedule, and between its lines the
// clients' requests and the peers' logs.
type journal struct {
	t               *testing.T
	mu              sync.Mutex
	schedule, whole strings.Builder
	last            time.Time
}

func newJournal(t *testing.T) *journal { return &journal{t: t} }

// clock prints a time as seconds into the run.
func clock(t time.Time) string { return fmt.Sprintf("%.3f", t.Sub(firstDay).Seconds()) }

func (j *journal) add(scheduled bool, text string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.last = time.Now()
	if scheduled {
		fmt.Fprintf(&j.schedule, "%9s %s\n", clock(j.last), text)
		text = "== " + text
	}
	fmt.Fprintf(&j.whole, "%9s %s\n", clock(j.last), text)
}

// logger returns the log of one run of a peer.
func (j *journal) logger(name string) *slog.Logger {
	withoutTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	return slog.New(slog.NewTextHandler(peerLog{j, name}, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: withoutTime}))
}

type peerLog struct {
	journal *journal
	name    string
}

func (l peerLog) Write(line []byte) (int, error) {
	l.journal.add(false, l.name+" "+strings.TrimSpace(string(line)))
	return len(line), nil
}

func (j *journal) reportFailure(seed uint64) {
	if j.t.Failed() {
		j.t.Log(j.report(seed))
	}
}

// report saves the whole journal, and returns the schedule.
func (j *journal) report(seed uint64) string {
	j.mu.Lock()
	defer j.mu.Unlock()
	file, err := os.CreateTemp("", fmt.Sprintf("nodesim-%d-*.log", seed))
	if err == nil {
		defer file.Close()
		_, err = file.WriteString(j.whole.String())
	}
	if err != nil {
		return fmt.Sprintf("The journal of seed %d:\n%s", seed, &j.whole)
	}
	return fmt.Sprintf("The schedule of seed %d:\n%sThe requests and logs are in %s", seed, &j.schedule, file.Name())
}

// watchForHang ends the process if virtual time stands still. It does while a
// goroutine spins, or waits for a sync.Mutex whose holder waits for time to pass.
func (j *journal) watchForHang(seed uint64) (stop func()) {
	const every, longestSpin = 2 * time.Second, 5 * time.Minute
	done := make(chan struct{})
	go func() {
		for before, changed := j.latest(), time.Now(); ; {
			select {
			case <-done:
				return
			case <-time.After(every):
			}
			if now := j.latest(); !now.Equal(before) {
				before, changed = now, time.Now()
			} else if stacks, busy := keepingTimeStill(); stacks != "" && (!busy || time.Since(changed) > longestSpin) {
				panic(j.report(seed) + "\n\nVirtual time stands still because of these; see run.Mutex.\n\n" + stacks)
			}
		}
	}()
	return func() { close(done) }
}

func (j *journal) latest() time.Time {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.last
}

// keepingTimeStill returns the stacks of the simulation's goroutines that are not
// durably blocked, and whether any is doing something other than waiting for a mutex.
func keepingTimeStill() (stacks string, busy bool) {
	all := make([]byte, 16<<20)
	for stack := range strings.SplitSeq(string(all[:runtime.Stack(all, true)]), "\n\n") {
		if state, _, _ := strings.Cut(stack, "\n"); strings.Contains(state, "synctest bubble") && !strings.Contains(state, "durable") {
			stacks, busy = stacks+stack+"\n\n", busy || !strings.Contains(state, "Mutex")
		}
	}
	return stacks, busy
}
