package wasm

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
)

const (
	// A call may print this much between checkpoints.
	maxOutputBytes, maxOutputLines = 64 << 10, 1000
	maxReasonBytes                 = 500
)

var errFlood = errors.New("it printed more than its limit of 64 KiB or 1,000 lines")

type outputKey struct{}

// WithOutput sends the lines that guests print under a context to w, not to the log.
func WithOutput(ctx context.Context, w io.Writer) context.Context {
	return context.WithValue(ctx, outputKey{}, w)
}

// output logs the lines that a guest prints.
type output struct {
	in           *instance
	partial      []byte
	bytes, lines int
	// lastWords is the line with which Go's runtime began to report a crash.
	lastWords string
}

func (o *output) Write(p []byte) (int, error) {
	o.bytes += len(p)
	o.lines += bytes.Count(p, []byte("\n"))
	if o.bytes > maxOutputBytes || o.lines > maxOutputLines {
		o.in.stop(errFlood)
		return 0, errFlood
	}
	for line := range bytes.Lines(p) {
		o.partial = append(o.partial, line...)
		if line[len(line)-1] == '\n' {
			o.flush()
		}
	}
	return len(p), nil
}

func (o *output) flush() {
	line, printed := strings.TrimRight(string(o.partial), "\r\n"), len(o.partial) > 0
	o.partial = o.partial[:0]
	if o.lastWords == "" && (strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ")) {
		o.lastWords = line[:min(len(line), maxReasonBytes)]
	}
	level := slog.LevelInfo
	if o.lastWords != "" || o.in.ctx.Err() != nil { // the caller hears the reason; the rest is a stack trace
		level = slog.LevelDebug
	}
	if w, ok := o.in.ctx.Value(outputKey{}).(io.Writer); ok && printed && level == slog.LevelInfo {
		_, _ = io.WriteString(w, line+"\n") // losing its output is no reason to fail a call
	} else if line != "" {
		o.in.module.log.Log(context.Background(), level, "plugin output", "op", o.in.op, "text", line)
	}
}
