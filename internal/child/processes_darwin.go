package child

import (
	"bytes"

	"golang.org/x/sys/unix"
)

const zombieState = 5 // SZOMB of sys/proc.h

func listProcesses() (pids []int) {
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for _, info := range all {
		pids = append(pids, int(info.Proc.P_pid))
	}
	return pids
}

// readProcess does not measure memory.
func readProcess(pid int) (p process, ok bool) {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return p, false
	}
	return process{
		pid: pid, parent: int(info.Eproc.Ppid), group: int(info.Eproc.Pgid),
		started: info.Proc.P_starttime.Nano(), zombie: info.Proc.P_stat == zombieState,
	}, true
}

func hasMark(pid int, mark string) bool {
	argsAndEnv, _ := unix.SysctlRaw("kern.procargs2", pid)
	return bytes.Contains(argsAndEnv, []byte(mark))
}

func inheritOrphans() {}
