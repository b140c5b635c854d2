package external

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"example.com/kith/internal/child"
)

const (
	// heldBytes of an unfinished line wait for its end: they may be the kubelet's complaint.
	heldBytes = 4 << 10
	// headBytes of the first line tell one file of a log from the next.
	headBytes = 100
)

var (
	errRotated     = fmt.Errorf("%w: the kubelet has rotated or replaced the pod's log", errCut)
	errUnconfirmed = errors.New("no two readings of the pod's log agree")
)

// podLog reads a pod's log, in which both streams are one. That kubectl succeeds proves little:
//
//   - The kubelet serves only the newest file of a log, and a reader that follows it may miss the end of the one before.
//   - It reports its own errors in the log, as a last line with no end.
//   - If the connection to the kubelet breaks, the API server ends the log as if it were complete.
//
// So the output is whole only if, after the job's end, two readings agree, hold the start mark, and begin with what was passed on.
type podLog struct {
	command []string
	mark    string
	outputs *outputs

	head    string
	passed  position
	rotated bool
	// served is the size of the last reading after the job's end.
	served int64
}

// position is a number of bytes of output, and their checksum.
type position struct {
	size int64
	sum  uint32
}

func (p *position) advance(data []byte) {
	p.size, p.sum = p.size+int64(len(data)), crc32.Update(p.sum, crc32.IEEETable, data)
}

func (c kubernetes) output(s *submission) outputReader {
	return &podLog{command: c.kubectl("logs", "job/"+s.name, "--container="+containerName), mark: startMark(s.name) + "\n", outputs: s.outputs, served: -1}
}

func (l *podLog) read(ctx context.Context, ended bool) error {
	var options []string
	switch {
	case ended && l.rotated:
		return errRotated
	case l.rotated: // there is no telling what is new, but a kept task's output must go on
		options = []string{"--follow", "--tail=0"}
	case !ended:
		options = []string{"--follow"}
	}
	var complaint firstBytes
	r := &reading{log: l}
	err := child.Run(ctx, child.Spec{Command: slices.Concat(l.command, options), Stdout: r, Stderr: &complaint})
	switch {
	case errors.Is(err, errRotated):
		l.rotated = true
		return err
	case errors.Is(err, child.ErrLimit):
		return err
	case err != nil:
		return fmt.Errorf("kubectl logs: %w: %s", err, strings.TrimSpace(string(complaint)))
	case !ended:
		return errUnconfirmed
	case r.served != l.served:
		l.served = r.served
		return errUnconfirmed
	}
	return r.finish()
}

// reading is what one call of kubectl prints.
type reading struct {
	log           *podLog
	served        int64
	held          []byte
	at            position
	begun, marked bool
}

func (r *reading) Write(data []byte) (int, error) {
	r.served += int64(len(data))
	r.held = append(r.held, data...)
	ready := bytes.LastIndexByte(r.held, '\n') + 1
	if len(r.held)-ready > 2*heldBytes {
		ready = len(r.held) - heldBytes
	}
	lines := r.held[:ready]
	r.held = r.held[ready:]
	if ready == 0 {
		return len(data), nil
	}
	return len(data), r.take(lines)
}

func (r *reading) take(lines []byte) error {
	l, first := r.log, !r.begun
	r.begun = true
	if l.rotated {
		if first {
			if err := l.outputs.warn(errRotated); err != nil {
				return err
			}
		}
		return l.outputs.write(stdout, lines)
	}
	if first {
		head, _, _ := bytes.Cut(lines[:min(len(lines), headBytes)], []byte("\n"))
		if l.passed.size > 0 && l.head != string(head) {
			return errRotated
		}
		l.head = string(head)
	}
	if !r.marked { // the shell's own warnings may come before the mark
		var before, after []byte
		before, after, r.marked = bytes.Cut(lines, []byte(l.mark))
		lines = slices.Concat(before, after)
	}
	return r.pass(lines)
}

// pass compares what an earlier reading has passed on, and passes on the rest.
func (r *reading) pass(data []byte) error {
	l := r.log
	old := min(l.passed.size-r.at.size, int64(len(data)))
	if r.at.advance(data[:old]); r.at.size < l.passed.size {
		return nil
	}
	if r.at != l.passed {
		return errRotated
	}
	r.at.advance(data[old:])
	l.passed = r.at
	return l.outputs.write(stdout, data[old:])
}

// finish judges the last reading.
func (r *reading) finish() error {
	if !r.begun && len(r.held) > 0 {
		return fmt.Errorf("%w: the pod's log holds only %.200q", errCut, r.held)
	}
	if !r.marked {
		return errRotated
	}
	if err := r.pass(r.held); err != nil || r.at == r.log.passed {
		return err
	}
	return fmt.Errorf("%w: the pod's log has become shorter", errCut)
}

type firstBytes []byte

func (b *firstBytes) Write(data []byte) (int, error) {
	*b = append(*b, data[:min(len(data), 500-len(*b))]...)
	return len(data), nil
}
