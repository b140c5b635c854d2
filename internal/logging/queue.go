package logging

import (
	"bytes"
	"io"
	"sync"
	"time"
)

const (
	maxQueuedBytes = 1 << 20
	// writeWait is how long a line is waited for, so that one that was logged is
	// as a rule also written, should the process be killed next.
	writeWait = 20 * time.Millisecond
	flushWait = time.Second
)

// Queue stands between a peer and the reader of its log, who may be slow, stopped
// or gone. It drops the lines that it has no room for, and those that cannot be
// written, and says how many once lines pass again.
type Queue struct {
	out    io.Writer
	notice func(w io.Writer, lost int)

	mu      sync.Mutex
	lines   []queuedLine
	bytes   int
	dropped int           // since the last of lines
	drained chan struct{} // nil unless drain is running, which closes it
	behind  bool          // nobody waits until the reader has caught up

	unreported int // belongs to drain
}

type queuedLine struct {
	text          []byte
	droppedBefore int
}

// NewQueue returns a queue for a log of that format.
func NewQueue(out io.Writer, format string) *Queue {
	return &Queue{out: out, notice: func(w io.Writer, lost int) {
		New(w, "", format).Warn("lines of the log were lost, because it was not read or could not be written", "lines", lost)
	}}
}

// Write takes one line. It never fails.
func (q *Queue) Write(line []byte) (int, error) {
	if drained := q.add(line); drained != nil {
		q.await(drained, writeWait)
	}
	return len(line), nil
}

// Flush waits a moment for the lines that are queued.
func (q *Queue) Flush() {
	q.mu.Lock()
	drained := q.drained
	q.mu.Unlock()
	if drained != nil {
		q.await(drained, flushWait)
	}
}

// add returns what the writer of the line should wait for, or nil.
func (q *Queue) add(line []byte) <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes > 0 && q.bytes+len(line) > maxQueuedBytes {
		q.dropped++
		return nil
	}
	q.lines = append(q.lines, queuedLine{bytes.Clone(line), q.dropped})
	q.bytes, q.dropped = q.bytes+len(line), 0
	if q.drained == nil {
		q.drained = make(chan struct{})
		go q.drain() // it ends with the last line; a write that hangs cannot be stopped
	}
	if q.behind {
		return nil
	}
	return q.drained
}

func (q *Queue) await(drained <-chan struct{}, limit time.Duration) {
	select {
	case <-drained:
	case <-time.After(limit):
		q.mu.Lock()
		defer q.mu.Unlock()
		q.behind = q.drained != nil
	}
}

func (q *Queue) drain() {
	for line, ok := q.next(); ok; line, ok = q.next() {
		q.unreported += line.droppedBefore
		var text bytes.Buffer
		if q.unreported > 0 {
			q.notice(&text, q.unreported)
		}
		text.Write(line.text)
		if _, err := q.out.Write(text.Bytes()); err == nil {
			q.unreported = 0
		} else if len(line.text) > 0 {
			q.unreported++
		}
	}
}

// next ends the drain if nothing is left to write.
func (q *Queue) next() (line queuedLine, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case len(q.lines) > 0:
		line, q.lines = q.lines[0], q.lines[1:]
		q.bytes -= len(line.text)
	case q.dropped > 0:
		line.droppedBefore, q.dropped = q.dropped, 0
	default:
		close(q.drained)
		q.lines, q.drained, q.behind = nil, nil, false
		return line, false
	}
	return line, true
}
