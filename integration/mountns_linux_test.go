package integration

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// rerunWithOwnMounts runs the test again in a process with user and mount
// namespaces of its own, where it may mount without root and can leave nothing
// behind. It reports false in that process.
func rerunWithOwnMounts(t *testing.T) bool {
	t.Helper()
	const inside = "KITH_TEST_OWN_MOUNTS"
	if os.Getenv(inside) != "" {
		return false
	}
	var out strings.Builder
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), inside+"=1", builtBinary+"="+binary(t)), &out, &out
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWUSER,
		Unshareflags: syscall.CLONE_NEWNS,
		UidMappings:  []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings:  []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:    syscall.SIGKILL,
	}
	if err := cmd.Start(); err != nil {
		t.Skipf("cannot create a mount namespace: %v", err)
	}
	switch err := cmd.Wait(); {
	case err == nil && strings.Contains(out.String(), "--- SKIP"):
		t.Skip(out.String())
	case err != nil || !strings.Contains(out.String(), "--- PASS"):
		t.Fatalf("%v\n%s", err, &out)
	}
	return true
}
