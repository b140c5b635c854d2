package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// usage is what all members together have spent.
type usage struct {
	elapsed, cpu time.Duration
	// bytes are those sent, with the headers of Ethernet, IP and the transport.
	bytes float64
}

func usageDuring(s system, work func() error) (usage, error) {
	before, err := usageSoFar(s.pids())
	if err != nil {
		return usage{}, err
	}
	began := time.Now()
	if err := work(); err != nil {
		return usage{}, err
	}
	after, err := usageSoFar(s.pids())
	return usage{time.Since(began), after.cpu - before.cpu, after.bytes - before.bytes}, err
}

func usageSoFar(pids []int) (u usage, err error) {
	for _, pid := range pids {
		// The times in stat go in ticks, which are too coarse for an idle process.
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		for _, thread := range threads {
			nanoseconds, err := numberAfter(thread, "")
			if err != nil {
				return u, err
			}
			u.cpu += time.Duration(nanoseconds)
		}
	}
	u.bytes, err = numberAfter("/proc/net/dev", "lo:")
	return u, err
}

func anonymousMiB(pid int) (float64, error) {
	kib, err := numberAfter(fmt.Sprintf("/proc/%d/status", pid), "RssAnon:")
	return kib / 1024, err
}

// tcpConnections counts a process's established sockets.
func tcpConnections(pid int) (count float64, err error) {
	const stateField, inodeField, established = 3, 9, "01"
	own := map[string]bool{}
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, path := range descriptors {
		target, _ := os.Readlink(path) // it may have been closed since
		own[target] = true
	}
	table, err := os.ReadFile("/proc/net/tcp")
	for line := range strings.Lines(string(table)) {
		if f := strings.Fields(line); len(f) > inodeField && f[stateField] == established && own["socket:["+f[inodeField]+"]"] {
			count++
		}
	}
	return count, err
}

func numberAfter(path, label string) (number float64, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, rest, found := strings.Cut(string(text), label)
	if !found {
		return 0, errors.New(path + " has no " + label)
	}
	_, err = fmt.Sscan(rest, &number)
	return number, err
}
