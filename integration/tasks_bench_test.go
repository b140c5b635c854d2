package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"example.com/kith/api/client"
)

// BenchmarkTasks times `peer task run` of a trivial command beside `peer put`, the
// same in a batch, and the move of a task whose worker and submitter are killed.
func BenchmarkTasks(b *testing.B) {
	const singles, lines = 20, 500
	w := startWorkshop(b, 5)
	p, submitter := w.peers[0], w.peers[4]
	file := w.write("lines", strings.Repeat("x\n", lines))
	var put, single, batch, move time.Duration
	timed := func(total *time.Duration, do func()) {
		began := time.Now()
		do()
		*total += time.Since(began)
	}
	for round := 0; b.Loop(); round++ {
		for range singles {
			timed(&put, func() { p.cli("put", "k", "v").ok() })
			timed(&single, func() { p.cli("task", "run", "greet").ok() })
		}
		timed(&batch, func() { p.cli("task", "run", "greet", "--each", file).prints(strings.Repeat("hello x\n", lines)) })

		job := fmt.Sprint("job", round)
		id := submitter.detach("job", "--where", `peer_name in ["p3", "p4"]`, "--", job)
		worker := w.named(p.awaitTask(id, runningOn(1)).Workers[0])
		submitter.Kill()
		worker.Kill()
		timed(&move, func() { p.awaitTask(id, movedFrom(worker.Name)) })
		w.write(job, "")
		p.awaitTask(id, func(t client.Task) bool { return t.State == client.TaskSucceeded })
		submitter.start("--config", w.config)
		worker.start("--config", w.config)
		eventually(b, w.whole)
	}
	b.ReportMetric(float64(single)/float64(put), "run/put")
	b.ReportMetric(float64(lines*b.N)/batch.Seconds(), "batch-tasks/s")
	b.ReportMetric(move.Seconds()/float64(b.N), "s/move")
}
