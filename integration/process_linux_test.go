package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/kith/internal/peerproc"
)

// runAs starts a command that is, or becomes, p's process. It returns once p answers.
func (p *node) runAs(cmd *exec.Cmd) {
	p.t.Helper()
	noErrors(p.t, cmd.Start())
	p.t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	eventually(p.t, func(ctx context.Context) error {
		_, err := p.Client.Status(ctx)
		return err
	})
}

func TestAPeerOutlivesTheReaderOfItsLog(t *testing.T) {
	t.Parallel()
	for _, reader := range []string{"gone", "stopped"} {
		t.Run(reader, func(t *testing.T) {
			t.Parallel()
			p := newNetwork(t).add()
			p.cli("init").ok()
			log, into, err := os.Pipe()
			noErrors(t, err)
			defer log.Close()
			defer into.Close()
			config := filepath.Join(t.TempDir(), "peer.yaml")
			noErrors(t, os.WriteFile(config, nil, 0o600))
			cmd := peerproc.Command(t.Context(), binary(t), append(p.RunArgs(), "--config", config)...)
			cmd.Stderr, cmd.Env = into, append(cmd.Env, "PEER_LABEL=misspelt", "GORACE=atexit_sleep_ms=0")
			p.runAs(cmd)
			if reader == "gone" {
				log.Close()
			} else {
				go func() { _, _ = into.Write(make([]byte, 2<<20)) }() // it ends when log is closed
			}

			// A reload writes a warning, and then each check a line of the log.
			for _, name := range []string{"one", "two"} {
				noErrors(t, os.WriteFile(config, fmt.Appendf(nil, "resources: {%s: {check: {command: ['true']}}}", name), 0o600))
				noErrors(t, cmd.Process.Signal(syscall.SIGHUP))
				eventually(t, func(context.Context) error { return p.cli("locate", name).err() })
			}
			p.cli("put", "k", "v").ok()
			noErrors(t, cmd.Process.Signal(syscall.SIGTERM))
			awaitEnd(t, cmd.Process.Pid)
			noErrors(t, cmd.Wait())
		})
	}
}

func processRuns(pid int) bool {
	stat := fileText(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Contains(stat, ") ") && !strings.Contains(stat, ") Z ")
}

func awaitEnd(t *testing.T, pid int) {
	t.Helper()
	eventually(t, func(context.Context) error {
		if processRuns(pid) {
			return fmt.Errorf("process %d still runs", pid)
		}
		return nil
	})
}

func TestSystemdRestartsAPeerThatCrashes(t *testing.T) {
	t.Parallel()
	p := startNetwork(t, 1).peers[0]
	var core unix.Rlimit
	if noErrors(t, unix.Prlimit(p.PID(), unix.RLIMIT_CORE, nil, &core)); core.Cur != 0 && os.Getenv("GOTRACEBACK") == "" {
		t.Errorf("a crash would leave the peer's keys in a core file of up to %d bytes", core.Cur)
	}
	noErrors(t, p.Signal(syscall.SIGABRT)) // Go ends as it does at a panic
	awaitEnd(t, p.PID())
	exit, _ := errors.AsType[*exec.ExitError](p.Wait(t.Context()))
	if exit == nil || exit.Sys().(syscall.WaitStatus).Signal() != syscall.SIGABRT || !strings.Contains(p.Log(), "goroutine 1 ") {
		t.Errorf("want Go's stacks and the end by SIGABRT, got %v", exit)
	}
	noErrors(t, os.Truncate(p.Dir+".log", 0)) // the stacks would pass for a fault
}

func TestTheUnitNeedsOnlyAShellAndOutlivesItsTasks(t *testing.T) {
	t.Parallel()
	unit := fileText("../configs/kith.service")
	if !strings.Contains(unit, "\nOOMPolicy=continue\n") {
		t.Error("a task that is killed for its memory would stop the peer")
	}
	_, reload, _ := strings.Cut(unit, "\nExecReload=")
	reload, _, _ = strings.Cut(reload, "\n")
	if !strings.HasPrefix(reload, "/bin/sh -c ") {
		t.Fatalf("%q needs more than Debian's essential packages", reload)
	}
	main := exec.CommandContext(t.Context(), "/bin/sh", "-c", "trap 'exit 7' HUP; MAINPID=$$ PATH= "+reload)
	if _ = main.Run(); main.ProcessState.ExitCode() != 7 {
		t.Errorf("%q sent no SIGHUP: %v", reload, main.ProcessState)
	}
}

// bareRoot is a script that makes its first argument a root with libraries, the
// peer, and a shell that is not /bin/sh. It then becomes the peer, in that root.
const bareRoot = `root=$1 peer=$2; shift 2
for dir in /dev /lib /lib64 /usr/lib /usr/lib64; do
	if [ -d $dir ]; then mkdir -p "$root$dir"; mount --rbind $dir "$root$dir"; fi
done
mkdir -p "$root/proc"; mount -t proc proc "$root/proc"
touch "$root/peer"; mount --bind "$peer" "$root/peer"
cp /bin/sh "$root/shell"
PATH=$PATH:/usr/sbin exec chroot "$root" /peer "$@"`

func asProcess1(t *testing.T, root string, args ...string) *exec.Cmd {
	cmd := peerproc.Command(t.Context(), "/bin/sh", append([]string{"-ec", bareRoot, "sh", root, binary(t)}, args...)...)
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	return cmd
}

func TestAsProcess1WithNoShell(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	p, root := n.add(), n.dir
	if out, err := asProcess1(t, root, "version").CombinedOutput(); err != nil && !strings.HasPrefix(string(out), "peer:") {
		t.Skipf("cannot make a container: %v: %s", err, out)
	}
	mistake := asProcess1(t, root, "no-such-command")
	if _ = mistake.Run(); mistake.ProcessState.ExitCode() != 2 {
		t.Errorf("a wrong command: %v", mistake.ProcessState)
	}
	p.cli("init").ok()
	noErrors(t, os.WriteFile(filepath.Join(root, "peer.yaml"), []byte(`
tasks: {orphan: {command: [/shell, -c, "/shell -c 'kill -STOP $$' & echo left; exit 3"]}}
resources: {checked: {check: {command: [/shell, -c, "exit 0"], timeout: 1m}}}`), 0o600))
	cmd := asProcess1(t, root, append(p.RunArgs(), "--data-dir", "/"+p.Name, "--config", "/peer.yaml")...)
	cmd.Stderr = t.Output()
	p.runAs(cmd)

	if r := p.cli("task", "run", "orphan"); r.code != 3 || r.stdout != "left\n" {
		t.Fatal(r)
	}
	eventually(t, func(context.Context) error { return p.cli("locate", "checked").err() })
	eventually(t, func(context.Context) error {
		stats, _ := filepath.Glob(fmt.Sprintf("/proc/%d/root/proc/[0-9]*/stat", cmd.Process.Pid))
		for _, path := range stats {
			if stat := fileText(path); strings.Contains(stat, "(shell)") {
				return fmt.Errorf("an orphan is left: %s", stat)
			}
		}
		if len(stats) == 0 {
			return errors.New("the container's processes cannot be seen")
		}
		return nil
	})
	noErrors(t, cmd.Process.Signal(syscall.SIGTERM), cmd.Wait())
}

func TestNoSecretReachesACommand(t *testing.T) {
	t.Parallel()
	n, dir := startNetwork(t, 1), t.TempDir()
	token := n.peers[0].invite()
	const password, bearer, inURL, slurm = "the-dashboard-password", "the-bearer-token", "the-url-password", "the-slurm-token"
	dump := func(name string) string {
		return fmt.Sprintf(`[sh, -c, 'env > "$0.new"; mv "$0.new" "$0"', %q]`, filepath.Join(dir, name))
	}
	config := filepath.Join(dir, "peer.yaml")
	noErrors(t, os.WriteFile(filepath.Join(dir, "bearer"), []byte(bearer+"\n"), 0o600), os.WriteFile(config, fmt.Appendf(nil, `
tasks: {env: {command: %s}}
resources: {checked: {check: {command: %s}}}
plugins:
  probes: {env: {command: %s}}
  handlers: {env: {command: %s}}
  responders: {env: {command: %s}}
  connectors:
    kubectl: {kind: kubernetes, command: %s}
    sinfo: {kind: slurm, command: %s}
    api: {kind: kubernetes, url: "http://user:%s@%s", token_file: %q}`,
		dump("task"), dump("check"), dump("probe"), dump("handler"), dump("responder"), dump("kubectl"), dump("sinfo"),
		inURL, "127.0.0.1:"+startWebServer(t, "api").port, filepath.Join(dir, "bearer")), 0o600))
	p := n.add()
	p.Env = append(p.Env, "PEER_HTTP_PASSWORD="+password, "PEER_HTTP_PASSWD=misspelt-"+password[:8], "PEER_TOKEN="+token, "SLURM_JWT="+slurm,
		"JOIN="+token, "DASHBOARD=http://me:"+password+"@localhost", "BEARER="+bearer, "API="+inURL, "PLAIN=kept")
	p.start("--config", config)
	p.cli("task", "run", "env").ok()
	p.cli("query", "env")
	p.cli("broadcast", "wake").ok()
	for _, name := range []string{"task", "check", "probe", "handler", "responder", "kubectl", "sinfo"} {
		env := awaitText(t, filepath.Join(dir, name), "PLAIN=kept")
		for _, secret := range []string{token, password, "misspelt", bearer, inURL, slurm} {
			if own := name == "sinfo" && secret == slurm; strings.Contains(env, secret) != own {
				t.Errorf("%s has %.30s: %t", name, secret, !own)
			}
		}
	}
}

// openTerminal returns the two ends of a new pseudoterminal.
func openTerminal(t *testing.T) (keyboard io.Writer, terminal *os.File) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Skipf("there are no terminals: %v", err)
	}
	t.Cleanup(func() { master.Close() })
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	noErrors(t, err, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	noErrors(t, err)
	t.Cleanup(func() { terminal.Close() })
	return master, terminal
}
