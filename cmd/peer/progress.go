package main

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// progress draws a bar on a terminal's line as a value is read through it.
type progress struct {
	value    io.Reader
	terminal io.Writer
	total    int64 // 0 if it is not known
	done     int64
	began    time.Time
	drawn    time.Time
}

const (
	redrawEvery = 100 * time.Millisecond
	barWidth    = 30
	eraseToEnd  = "\x1b[K"
)

// withProgress returns value, with a bar if standard error is a terminal, and a
// function that takes the bar away.
func (con *console) withProgress(value io.Reader, total int64) (io.Reader, func()) {
	if !isTerminal(con.stderr) {
		return value, func() {}
	}
	return &progress{value: value, terminal: con.stderr, total: total, began: time.Now()}, func() { fmt.Fprint(con.stderr, "\r"+eraseToEnd) }
}

// writingWithProgress is withProgress for output of an unknown length.
func (con *console) writingWithProgress(out io.Writer) (io.Writer, func()) {
	counted, erase := con.withProgress(ioFunc(out.Write), 0)
	return ioFunc(counted.Read), erase
}

func (p *progress) Read(buffer []byte) (int, error) {
	n, err := p.value.Read(buffer)
	p.done += int64(n)
	if now := time.Now(); now.Sub(p.drawn) >= redrawEvery || err != nil {
		p.drawn = now
		fmt.Fprint(p.terminal, "\r"+progressLine(p.done, p.total, now.Sub(p.began))+eraseToEnd)
	}
	return n, err
}

func progressLine(done, total int64, elapsed time.Duration) string {
	const mib = 1 << 20
	rate := fmt.Sprintf("%.1f MiB/s", float64(done)/mib/max(elapsed, redrawEvery).Seconds())
	if total <= 0 || done > total {
		return fmt.Sprintf("%d MiB  %s", done/mib, rate)
	}
	filled := int(barWidth * done / total)
	return fmt.Sprintf("[%s%s] %3d%%  %d of %d MiB  %s",
		strings.Repeat("#", filled), strings.Repeat("-", barWidth-filled), 100*done/total, done/mib, total/mib, rate)
}
