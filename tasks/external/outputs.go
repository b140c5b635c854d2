package external

import (
	"errors"
	"fmt"
	"io"
	"sync"
)

// outputs passes on a job's two streams, up to its limit, and counts them.
type outputs struct {
	mu      sync.Mutex
	to      [2]io.Writer
	written [2]int64
	limit   int64
}

const stdout, stderr = 0, 1

// from returns a writer that is given a stream from an offset, and leaves out what has been passed on.
func (o *outputs) from(stream int, offset int64) io.Writer { return &resumed{o, stream, offset} }

func (o *outputs) size(stream int) int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.written[stream]
}

type resumed struct {
	*outputs
	stream int
	offset int64
}

func (w *resumed) Write(data []byte) (n int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fresh := data[min(w.written[w.stream]-w.offset, int64(len(data))):]
	if room := w.limit - w.written[stdout] - w.written[stderr]; w.limit > 0 && int64(len(fresh)) > room {
		fresh, err = fresh[:room], errLimit(fmt.Sprintf("it wrote more than its limit of %.3g MiB of output", float64(w.limit)/(1<<20)))
	}
	n, failure := w.to[w.stream].Write(fresh)
	w.offset, w.written[w.stream] = w.offset+int64(len(data)), w.written[w.stream]+int64(n)
	return len(data), errors.Join(err, failure)
}
