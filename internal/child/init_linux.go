package child

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// Init does the work of process 1, which inherits every orphan of its container.
// It runs this program again as its child, passes signals on, reaps whatever
// ends, and returns the child's exit code. The peer cannot do that itself: it
// would take the exit codes of its own tasks away from those that wait for them.
func Init() (code int, err error) {
	self, err := executable()
	if err != nil {
		return 0, err
	}
	cmd := &exec.Cmd{Path: self, Args: os.Args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	// In a group of its own, the child gets each signal once: from the terminal, or from here.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if terminal, err := os.Open("/dev/tty"); err == nil {
		defer terminal.Close()
		cmd.SysProcAttr.Ctty = int(terminal.Fd())
		group, err := unix.IoctlGetUint32(cmd.SysProcAttr.Ctty, unix.TIOCGPGRP)
		cmd.SysProcAttr.Foreground = err == nil && int(group) == syscall.Getpgrp()
	}
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, PassedSignals()...)
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("cannot start the peer from process 1: %w", err)
	}
	go func() { // it ends with the process
		for s := range signals {
			_ = cmd.Process.Signal(s) // the child may just have ended
		}
	}()
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, 0, nil); {
		case err != nil && !errors.Is(err, syscall.EINTR):
			return 0, err
		case pid == cmd.Process.Pid:
			return exitOf(status).Code, nil
		}
	}
}
