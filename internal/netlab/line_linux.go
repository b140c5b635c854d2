package netlab

import (
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// maxInFlight is enough for 1 Gbit/s over a round trip of 200 ms.
const maxInFlight = 1 << 13

// line holds the packets that are on their way from one host to another, in order.
type line struct {
	inFlight chan delayed
}

type delayed struct {
	packet packet
	due    time.Time
}

func newLine() *line { return &line{make(chan delayed, maxInFlight)} }

func (l *line) add(p packet, due time.Time) {
	select {
	case l.inFlight <- delayed{p, due}:
	default:
	}
}

func (l *line) close() { close(l.inFlight) }

// deliver writes each packet when it is due, until the line is closed.
func (l *line) deliver(device io.Writer) {
	// Go's own timers can be a millisecond late, which is 10% of a short path.
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		panic(os.NewSyscallError("timerfd_create", err))
	}
	timer := os.NewFile(uintptr(fd), "timer")
	defer timer.Close()
	var expirations [8]byte
	for d := range l.inFlight {
		if wait := time.Until(d.due); wait > 0 {
			_ = unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(wait.Nanoseconds())}, nil) // the arguments are valid
			_, _ = timer.Read(expirations[:])
		}
		_, _ = device.Write(d.packet) // a network may lose packets
	}
}
