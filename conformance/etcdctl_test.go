package conformance

import (
	"bufio"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/kith/internal/peerproc"
)

// LEASE stands for the lease that was last granted. What follows a < goes to standard input.
var etcdctlLines = []string{
	"put a 1", "put a 2 --prev-kv", "put b/1 x", "put b/2 <from the input",
	"get a", "get a --rev 2", "get a --rev 99", "get a --print-value-only", "get a --hex", "get missing",
	"get b/ --prefix", "get b/ --prefix --keys-only", "get a --from-key --limit 2", "get a c --order DESCEND --sort-by MODIFY",
	"get a -w json", "get b/ --prefix --count-only -w fields", "get a --consistency s",
	"txn <value(\"a\") = \"2\"\n\nput a 3\nget a\n\nput a 4\n\n",
	"txn <mod(\"a\") < \"2\"\n\nput a 5\n\ndel b/1\n\n",
	"lease grant 36000", "put held 1 --lease LEASE", "put held 2 --ignore-lease", "lease timetolive LEASE --keys",
	"lease keep-alive --once LEASE", "lease list", "lease revoke LEASE", "lease timetolive LEASE", "lease revoke LEASE", "get held",
	"lock name echo locked",
	"del a --prev-kv", "del b/ --prefix", "del missing",
	"compaction 4", "compaction 4", "get a --rev 3", "get a --rev 4", "watch a --rev 2",
	"alarm list", "alarm disarm",
}

var (
	leaseID = regexp.MustCompile(`lease (\w+) granted`)
	// incidental matches the client's log lines, the names of clusters and members, and the time left.
	incidental = regexp.MustCompile(`(?m)^\{"level".*\n|"(cluster_id|member_id|raft_term|ClusterID|MemberID|RaftTerm)" ?: ?\d+|remaining\(\d+s\)`)
)

func TestEtcdctl(t *testing.T) {
	t.Parallel()
	etcd, subject := &etcdctl{t: t, system: startReference(t)}, &etcdctl{t: t, system: startSubject(t)}
	for member, line := range etcdctlLines {
		if want, got := etcd.run(member, line), subject.run(member, line); want != got {
			t.Errorf("etcdctl %s\netcd: %s\nkith: %s", line, want, got)
		}
	}
	const watch = "watch a --rev 6 --prev-kv"
	if want, got := etcd.firstLines(0, watch, 10), subject.firstLines(members-1, watch, 10); !slices.Equal(want, got) {
		t.Errorf("etcdctl %s\netcd: %q\nkith: %q", watch, want, got)
	}
	if got := subject.firstLines(1, "elect name me", 2); got[1] != "me" {
		t.Errorf("etcdctl elect printed %q", got)
	}

	// These print the cluster's own names. With --cluster they go to every address that the member list gives.
	for line, want := range map[string]string{
		"member list": "started", "endpoint health": "is healthy", "endpoint health --cluster": "is healthy",
		"endpoint status": subject.endpoint(1), "endpoint status --cluster -w table": subject.endpoint(1),
	} {
		if got := subject.run(1, line); !strings.Contains(got, want) || !strings.HasSuffix(got, "exit code 0") {
			t.Errorf("etcdctl %s: %s", line, got)
		}
	}
}

type etcdctl struct {
	*system
	t     *testing.T
	lease string
}

func (e *etcdctl) command(member int, line string) *exec.Cmd {
	ctx := limited(e.t)
	_, err := e.catchUp(ctx, member)
	check(e.t, err)
	words, input, _ := strings.Cut(strings.ReplaceAll(line, "LEASE", e.lease), "<")
	flags := []string{"--endpoints", e.endpoint(member), "--dial-timeout", patience.String(), "--command-timeout", patience.String()}
	cmd := peerproc.Command(ctx, "etcdctl", append(flags, strings.Fields(words)...)...)
	cmd.Stdin = strings.NewReader(input)
	return cmd
}

// run returns what a command printed, and its exit code.
func (e *etcdctl) run(member int, line string) string {
	cmd := e.command(member, line)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		e.t.Fatal(err)
	}
	text := incidental.ReplaceAllString(string(out), "")
	if granted := leaseID.FindStringSubmatch(text); granted != nil {
		e.lease = granted[1]
	}
	if e.lease != "" {
		text = strings.ReplaceAll(text, e.lease, "LEASE")
	}
	return fmt.Sprintf("%sexit code %d", text, cmd.ProcessState.ExitCode())
}

// firstLines is for the commands that do not end.
func (e *etcdctl) firstLines(member int, line string, count int) (lines []string) {
	cmd := e.command(member, line)
	out, err := cmd.StdoutPipe()
	check(e.t, err)
	check(e.t, cmd.Start())
	for scanner := bufio.NewScanner(out); len(lines) < count && scanner.Scan(); {
		lines = append(lines, scanner.Text())
	}
	_ = cmd.Process.Kill() // it may have ended, which the count shows
	_ = cmd.Wait()
	if len(lines) < count {
		e.t.Fatalf("etcdctl %s printed only %q", line, lines)
	}
	return lines
}
