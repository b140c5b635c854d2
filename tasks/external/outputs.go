package external

import (
	"errors"
	"fmt"
	"io"
	"sync"
)

// outputs passes on a job's two streams, up to its limit.
type outputs struct {
	mu             sync.Mutex
	to             [2]io.Writer
	written, limit int64
}

const stdout, stderr = 0, 1

// errCut says that reading again will not help.
var errCut = errors.New("some of its output may be missing")

// startMark is a line that stands before a job's output. A log or file that lacks it has lost its beginning.
func startMark(name string) string { return "The output of " + name + " begins here." }

func (o *outputs) write(stream int, data []byte) (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if room := o.limit - o.written; o.limit > 0 && int64(len(data)) > room {
		data, err = data[:room], errLimit(fmt.Sprintf("it wrote more than its limit of %.3g MiB of output", float64(o.limit)/(1<<20)))
	}
	n, failure := o.to[stream].Write(data)
	o.written += int64(n)
	return errors.Join(err, failure)
}

// warn tells the reader of the output what is wrong with it.
func (o *outputs) warn(why error) error {
	return o.write(stderr, fmt.Appendf(nil, "\npeer: %v\n", why))
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }
