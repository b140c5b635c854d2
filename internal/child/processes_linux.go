package child

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Fields of /proc/PID/stat, counted from the one after the name.
const stateField, parentField, groupField, startField, residentField = 0, 1, 2, 19, 21

func listProcesses() (pids []int) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil // there is no /proc, or it has the numbers of another PID namespace
	}
	proc, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer proc.Close()
	names, _ := proc.Readdirnames(0)
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func readProcess(pid int) (p process, ok bool) {
	stat := readProc(pid, "stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= residentField {
		return p, false
	}
	number := func(field int) int64 {
		n, _ := strconv.ParseInt(fields[field], 10, 64)
		return n
	}
	return process{
		pid: pid, parent: int(number(parentField)), group: int(number(groupField)), started: number(startField),
		resident: number(residentField) * int64(os.Getpagesize()), zombie: fields[stateField] == "Z",
	}, true
}

func hasMark(pid int, mark string) bool {
	return bytes.Contains(readProc(pid, "environ"), []byte(mark))
}

// readProc returns nothing of a process that has gone. The end of each run calls it for every
// process of the machine, and os.ReadFile would make three times the system calls.
func readProc(pid int, name string) []byte {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	for data := make([]byte, 0, 1<<10); ; data = slices.Grow(data, 16<<10) {
		n, err := unix.Read(fd, data[len(data):cap(data)])
		// Both files fill the buffer if they have more.
		if data = data[:len(data)+max(n, 0)]; len(data) < cap(data) && !errors.Is(err, unix.EINTR) {
			return data
		}
	}
}

// inheritOrphans makes this process the parent of its descendants whose own parent ends.
func inheritOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) } // without it, their mark still finds them
