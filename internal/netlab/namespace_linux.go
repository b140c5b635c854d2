package netlab

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
)

const threadsNamespace = "/proc/thread-self/ns/net"

// Namespace is a network namespace. It is safe for concurrent use.
type Namespace struct{ file *os.File }

// NewNamespace returns a namespace that has only a loopback interface.
func NewNamespace() (*Namespace, error) {
	ns := &Namespace{}
	err := visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		ns.file, err = os.Open(threadsNamespace)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("creating a network namespace: %w", err)
	}
	if _, err := ns.Shell("ip link set lo up"); err != nil {
		ns.Close()
		return nil, err
	}
	return ns, nil
}

// visit runs work on a thread that enter has moved to another namespace. The thread
// is then moved back and not ended, which would kill the processes that it started.
func visit(enter, work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadsNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(fmt.Sprint("a thread cannot return to its network namespace: ", err))
		}
	}()
	return work()
}

// Do runs work so that the sockets and processes that it creates belong to the
// namespace. Goroutines that it starts are outside.
func (ns *Namespace) Do(work func() error) error {
	return visit(func() error { return unix.Setns(int(ns.file.Fd()), unix.CLONE_NEWNET) }, work)
}

// Shell runs a script in the namespace, and returns what it printed.
func (ns *Namespace) Shell(script string) (string, error) {
	var out []byte
	err := ns.Do(func() (err error) {
		out, err = exec.Command("sh", "-ec", script).CombinedOutput()
		return err
	})
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", script, err, out)
	}
	return string(out), nil
}

// Listen is net.Listen in the namespace.
func (ns *Namespace) Listen(network, address string) (listener net.Listener, err error) {
	err = ns.Do(func() (err error) {
		listener, err = net.Listen(network, address)
		return err
	})
	return listener, err
}

// DialContext connects from the namespace. The address holds an IP, not a name.
func (ns *Namespace) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = ns.Do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Path names the namespace to other programs, as in `ip link set DEVICE netns PATH`.
func (ns *Namespace) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.file.Fd()) }

// Close lets the namespace go with its last process and socket.
func (ns *Namespace) Close() { _ = ns.file.Close() }
