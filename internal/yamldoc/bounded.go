package yamldoc

import (
	"errors"
	"io"
	"runtime/metrics"
)

const (
	// A node takes 150 bytes, and as little as two of the file. Only a file of more
	// than smallBytes can have so many that it matters.
	smallBytes  = 1 << 20
	maxElements = 200_000
	maxObjects  = 5 * maxElements
)

var errManyElements = errors.New("it has too many keys and items; the limit is about 200,000")

// boundedReader ends once the process has made too many objects since it began. The
// YAML library has no limit on nodes, and they cannot be counted without parsing.
type boundedReader struct {
	io.Reader
	start    uint64
	exceeded bool
}

func objectsMade() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:objects"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func (r *boundedReader) Read(p []byte) (int, error) {
	r.exceeded = objectsMade()-r.start > maxObjects
	if r.exceeded {
		return 0, errManyElements
	}
	return r.Reader.Read(p)
}
