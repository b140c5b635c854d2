package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/peerproc"
)

// The first site submits. Of the three workers, the last has no replica, and so the longest way to a commit.
var taskShape = shape{name: "50 ms apart, three workers", replicas: 3, millis: allApart(4, 50)}

const (
	taskTime     = time.Second
	taskSettings = `
task_slots: %d
tasks:
  nap: {command: [/bin/sh, -c, 'echo "$0"; exec sleep 1']}
`
)

// keepSlotsBusy counts from the start of the command to its exit, so storing the batch and printing its output are idle time.
func (l *lab) keepSlotsBusy(ctx context.Context) error {
	const tasks, slotsEach = 1000, 4
	slots, err := l.offerTasks(ctx, slotsEach)
	if err != nil {
		return err
	}
	took, _, err := l.runBatch(ctx, tasks)
	if err != nil {
		return err
	}
	l.record("1,000 tasks of 1 s on 12 slots", "% of the slots' time in use", 100*tasks*taskTime.Seconds()/float64(slots)/took.Seconds(), atLeast(90))
	return nil
}

// tenfoldTasks has many slots, or the larger batch would take a quarter of an hour.
func (l *lab) tenfoldTasks(ctx context.Context) error {
	const tasks, slotsEach = 1000, 40
	// On two cores, starting 11,000 commands takes longer than a row is given.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Minute)
	defer cancel()
	if _, err := l.offerTasks(ctx, slotsEach); err != nil {
		return err
	}
	took, cpu, err := l.runBatch(ctx, tasks)
	if err != nil {
		return err
	}
	tookMore, cpuMore, err := l.runBatch(ctx, 10*tasks)
	if err != nil {
		return err
	}
	l.record("a task in a batch of 1,000", cpuMicros, float64(cpu.Microseconds())/tasks, nil)
	l.record("a task in a batch of 10,000", "times the CPU", cpuMore.Seconds()/10/cpu.Seconds(), atMost(1))
	l.record("a task in a batch of 10,000", "times the time", tookMore.Seconds()/10/took.Seconds(), atMost(1))
	return nil
}

// offerTasks restarts the workers with a listing, and returns how many slots they have.
func (l *lab) offerTasks(ctx context.Context, slotsEach int) (slots int, err error) {
	k := l.kith()
	config := filepath.Join(filepath.Dir(k.peers[0].Dir), "worker.yaml")
	if err := os.WriteFile(config, fmt.Appendf(nil, taskSettings, slotsEach), 0o600); err != nil {
		return 0, err
	}
	for member := 1; member < len(k.peers); member++ {
		if err := k.peers[member].Stop(ctx); err != nil {
			return 0, err
		}
		if err := k.run(ctx, member, "--config", config); err != nil {
			return 0, err
		}
		if err := k.awaitGroup(ctx, api.MainGroup); err != nil {
			return 0, err
		}
		slots += slotsEach
	}
	return slots, peerproc.Await(ctx, func() error {
		out, err := peerproc.Command(ctx, k.binary, "task", "run", "nap", "--all", "--data-dir", k.peers[0].Dir).Output()
		if answers := bytes.Count(out, []byte("\n")); err == nil && answers != len(k.peers)-1 {
			return fmt.Errorf("%d workers have answered", answers)
		}
		return err
	})
}

// runBatch runs tasks through the command line, and checks their output. It returns the time and the members' CPU.
func (l *lab) runBatch(ctx context.Context, tasks int) (took, cpu time.Duration, err error) {
	var lines strings.Builder
	for i := range tasks {
		fmt.Fprintln(&lines, i)
	}
	k := l.kith()
	cmd := peerproc.Command(ctx, k.binary, "task", "run", "nap", "--each", "-", "--data-dir", k.peers[0].Dir)
	cmd.Stdin = strings.NewReader(lines.String())
	began, before := time.Now(), cpuTime(k)
	out, err := cmd.Output()
	if err == nil && string(out) != lines.String() {
		err = fmt.Errorf("a batch of %d printed other lines than it was given", tasks)
	}
	return time.Since(began), cpuTime(k) - before, err
}
