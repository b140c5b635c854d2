package logging

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type reader struct {
	bytes.Buffer
	reading chan struct{}
	failure error
}

func (r *reader) Write(p []byte) (int, error) {
	<-r.reading
	if r.failure != nil {
		return 0, r.failure
	}
	return r.Buffer.Write(p)
}

func TestAStoppedReaderCostsOneShortWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &reader{reading: make(chan struct{})}
		q, began := NewQueue(out, JSON), time.Now()
		const size, fit = 1 << 10, maxQueuedBytes>>10 + 1 // one is being written
		for i := range fit + 7 {
			fmt.Fprintf(q, "%*d\n", size-1, i)
		}
		q.Flush()
		if waited := time.Since(began); waited != writeWait+flushWait {
			t.Errorf("waited for %v", waited)
		}
		close(out.reading)
		q.Flush()
		fmt.Fprintln(q, "after")
		lines := strings.Split(out.String(), "\n")
		for i, line := range lines[:fit] {
			if strings.TrimSpace(line) != fmt.Sprint(i) {
				t.Fatalf("line %d is %q", i, line)
			}
		}
		if rest := lines[fit:]; len(rest) != 3 || !strings.HasSuffix(rest[0], `"lines":7}`) || rest[1] != "after" {
			t.Errorf("the log ends with %q", rest)
		}
	})
}

func TestLinesThatCannotBeWrittenAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &reader{reading: make(chan struct{}), failure: errors.New("the disk is full")}
		close(out.reading)
		log := New(NewQueue(out, Text), "", Text)
		log.Info("one")
		log.Info("two")
		out.failure = nil
		log.Info("three")
		if lines := strings.Split(out.String(), "\n"); len(lines) != 3 || !strings.HasSuffix(lines[0], "lines=2") || !strings.HasSuffix(lines[1], "three") {
			t.Errorf("the log is %q", lines)
		}
	})
}
