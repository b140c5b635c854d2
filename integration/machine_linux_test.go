package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

// machine is a namespace in which one peer runs, with no address flags unless
// the test gives some. Its control socket is a file, so the test reaches it
// from outside.
type machine struct {
	*namespace
	name, ip, dir string
	client        *client.Client
	process       *exec.Cmd
}

func (w *internet) newMachine(name string, ns *namespace, ip string) *machine {
	m := &machine{namespace: ns, name: name, ip: ip, dir: filepath.Join(w.dir, name)}
	m.client = client.New(m.dir)
	w.machines = append(w.machines, m)
	w.t.Cleanup(func() {
		m.end(os.Kill)
		log, _ := os.ReadFile(m.dir + ".log")
		if strings.Contains(string(log), "panic") || strings.Contains(string(log), "DATA RACE") {
			w.t.Errorf("%s crashed", name)
		}
		if w.t.Failed() {
			w.t.Logf("log of %s:\n%s", name, log)
		}
	})
	return m
}

func (m *machine) cli(args ...string) result {
	return invocation{args: args, env: []string{"PEER_DATA_DIR=" + m.dir}}.run(m.t)
}

func (m *machine) launch(flags ...string) {
	m.t.Helper()
	log, err := os.OpenFile(m.dir+".log", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		m.t.Fatal(err)
	}
	defer log.Close()
	args := append([]string{"run", "--data-dir", m.dir, "--name", m.name}, flags...)
	m.process = peerproc.Command(context.Background(), binary(m.t), args...)
	m.process.Stdout, m.process.Stderr = log, log
	if m.do(func() { err = m.process.Start() }); err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) running() bool { return m.process != nil }

func (m *machine) stop() { m.end(syscall.SIGTERM) }

func (m *machine) end(signal os.Signal) {
	if m.running() {
		_ = m.process.Process.Signal(signal)
		_ = m.process.Wait() // reports the signal
		m.process = nil
	}
	_ = m.client.Close()
}

// found starts a network on m.
func (m *machine) found(flags ...string) *machine {
	m.t.Helper()
	m.cli("init").ok()
	m.launch(flags...)
	m.status()
	return m
}

func (m *machine) status() (status client.Status) {
	m.t.Helper()
	eventually(m.t, func(ctx context.Context) (err error) {
		status, err = m.client.Status(ctx)
		return err
	})
	return status
}

func (m *machine) token(flags ...string) string {
	m.t.Helper()
	return strings.TrimSpace(m.cli(append([]string{"invite"}, flags...)...).ok())
}

// invite launches newcomers with one token.
func (m *machine) invite(newcomers ...*machine) {
	m.t.Helper()
	token := m.token("--uses", fmt.Sprint(len(newcomers)))
	for _, newcomer := range newcomers {
		newcomer.launch("--token", token)
	}
}

// sees returns m's view of subject, if that is alive and connected.
func (m *machine) sees(ctx context.Context, subject *machine) (client.Member, error) {
	members, err := m.client.Members(ctx)
	if err != nil {
		return client.Member{}, fmt.Errorf("%s: %w", m.name, err)
	}
	return m.seesAmong(members, subject)
}

func (m *machine) seesAmong(members []client.Member, subject *machine) (client.Member, error) {
	for _, member := range members {
		if member.Name == subject.name && member.State == client.Alive && member.Path != "" {
			return member, nil
		}
	}
	return client.Member{}, fmt.Errorf("%s does not see %s alive and connected: %+v", m.name, subject.name, members)
}

// shuns returns an error unless m has subject down as gone, and no path to it.
func (m *machine) shuns(ctx context.Context, subject *machine) error {
	members, err := m.client.Members(ctx)
	for _, member := range members {
		if member.Name == subject.name && (member.State != client.Left || member.Path != "") {
			return fmt.Errorf("%s sees %+v", m.name, member)
		}
	}
	return err
}

// pathIs returns a check that both ends agree on their path.
func pathIs(a, b *machine, want client.Path) func(context.Context) error {
	return func(ctx context.Context) error {
		for _, pair := range [][2]*machine{{a, b}, {b, a}} {
			member, err := pair[0].sees(ctx, pair[1])
			if err != nil {
				return err
			}
			if member.Path != want {
				return fmt.Errorf("the path from %s to %s is %s, not %s", pair[0].name, pair[1].name, member.Path, want)
			}
		}
		return nil
	}
}

// doctorSays waits until the output of `peer doctor` has all the phrases.
func (m *machine) doctorSays(phrases ...string) {
	m.t.Helper()
	eventually(m.t, func(context.Context) error {
		r := m.cli("doctor")
		for _, phrase := range phrases {
			if !strings.Contains(r.stdout, phrase) {
				return fmt.Errorf("want %q from %v", phrase, r)
			}
		}
		return nil
	})
}

func (m *machine) awaitReplicas(count int) {
	m.t.Helper()
	eventually(m.t, func(ctx context.Context) error {
		group, err := m.client.Group(ctx, "main")
		if err == nil && len(group.Members) != count {
			err = fmt.Errorf("the main group is %v", group.Members)
		}
		return err
	})
}

// timed is within, and logs how long it took.
func timed(t testing.TB, what string, limit time.Duration, check func(context.Context) error) {
	t.Helper()
	start := time.Now()
	within(t, limit, check)
	t.Logf("%s after %.1f s (limit %s)", what, time.Since(start).Seconds(), limit)
}
