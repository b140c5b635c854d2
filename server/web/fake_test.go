package web

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	"example.com/kith/api/client"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/access"
	"example.com/kith/replication/compute"
	"example.com/kith/replication/groups"
	"example.com/kith/tasks"
	"example.com/kith/tasks/allot"
)

const (
	// markup is a name that must stay text.
	markup = "<img src=x onerror=\"document.title='ran'\"><b>\x1b[2J\u202eevil"
	// secret is in every place that the dashboard must not show.
	secret = "s3cr3t"
)

// madeUp is a network that exists only as answers.
type madeUp struct {
	members  []client.Member
	noQuorum atomic.Bool
	joining  atomic.Bool
}

func makeUp(size int) *madeUp {
	random, n := rand.New(rand.NewPCG(1, 2)), &madeUp{}
	for i := range size {
		zone := []string{"attic", "cloud", "lab", "shed"}[i*4/size]
		m := client.Member{
			ID: fmt.Sprintf("12D3KooW%044d", i), Name: fmt.Sprintf("%s-%03d", zone, i), State: client.Alive, Local: i == 0,
			Labels: map[string]string{"zone": zone}, Since: time.Now().Add(-time.Hour), Updated: time.Now().Add(-time.Duration(i%9) * time.Second),
			ARP: client.ARP{Availability: random.Float64(), Reliability: 1 - random.Float64()/5, Performance: random.Float64(), Score: random.Float64()},
		}
		switch {
		case i%41 == 5:
			m.State = client.Dead
		case i%97 == 6:
			m.State = client.Transit
		case i%50 == 3:
			m.Path, m.Relay.ID, m.RTT = client.PathRelayed, n.members[1].ID, 84*time.Millisecond
		case i%8 == 1 || i == 2:
			m.Path, m.RTT = client.PathDirect, time.Duration(i)*700*time.Microsecond
		}
		if i == 4 {
			m.Name, m.Labels = markup, map[string]string{markup: markup, "long": strings.Repeat("é", 8000)}
		}
		n.members = append(n.members, m)
	}
	return n
}

func (n *madeUp) Status(context.Context) (client.Status, error) {
	return client.Status{Role: client.RoleAdmin, NetworkLoad: 0.42}, nil
}

func (n *madeUp) Members(context.Context) ([]client.Member, error) { return n.members, nil }

func (n *madeUp) Events(ctx context.Context, _ bool) iter.Seq2[client.Event, error] {
	return func(yield func(client.Event, error) bool) {
		for _, m := range slices.Backward(n.members) {
			yield(client.Event{Time: time.Now(), Kind: client.MemberEvent, Member: &m}, nil)
		}
		sent := &client.Broadcast{Name: "deploy", Payload: []byte(secret), Text: secret, PeerName: markup}
		yield(client.Event{Time: time.Now(), Kind: client.BroadcastEvent, Broadcast: sent}, nil)
		<-ctx.Done()
	}
}

func (n *madeUp) Resources(context.Context) ([]client.HeldResource, error) {
	return []client.HeldResource{{Healthy: true}, {Problem: "refused"}}, nil
}

func (n *madeUp) Findings(context.Context) ([]client.Finding, error) {
	return []client.Finding{
		{Severity: "problem", Text: "The service " + markup + " fails its check.", Advice: "Run `peer resource rm " + markup + "`.", Since: time.Now().Add(-time.Hour)},
		{Severity: "note", Text: "attic-003 is relayed.", Advice: "Everything works this way."},
	}, nil
}

func (n *madeUp) AllResources(context.Context) (all []client.HeldResource, unheard []string, _ error) {
	for i := range 100 {
		all = append(all, client.HeldResource{Resource: client.Resource{Name: fmt.Sprint("disk-", i), PeerName: "lab-002"}, Healthy: true})
	}
	return append(all,
		client.HeldResource{Resource: client.Resource{Name: "wiki", PeerName: "attic-001", Port: 8080, Attrs: map[string]string{"lang": "en"}}, Healthy: true, Since: time.Now()},
		client.HeldResource{Resource: client.Resource{Name: markup, PeerName: markup, Attrs: map[string]string{markup: markup}}, Problem: markup, Since: time.Now()},
	), nil, nil
}

func (n *madeUp) AllAccess(context.Context) ([]client.Access, error) {
	return []client.Access{{PeerRef: client.PeerRef{Name: markup}, Role: client.RoleGuest, Grants: []string{"read:app/*"}, Admitted: time.Now()}}, nil
}

func (n *madeUp) Locks(context.Context, ...client.Option) ([]client.LockState, bool, error) {
	claim := client.LockClaim{Peer: client.PeerRef{Name: "lab-002"}, Since: time.Now().Add(-time.Minute)}
	return []client.LockState{{Lock: markup, Group: "main", Holder: &claim, Waiters: []client.LockClaim{claim}}}, false, nil
}

func (n *madeUp) StandingTasks(context.Context, string) ([]client.StandingTask, error) {
	spec := client.TaskSpec{Name: "render", Args: []string{secret}}
	return []client.StandingTask{
		{Name: markup, TaskSpec: spec, Schedule: &client.Schedule{Cron: "0 3 * * *"}, Next: time.Now().Add(time.Hour)},
		{Name: "web", TaskSpec: spec, Copies: 2, Open: []client.OpenTask{{State: "running", Workers: []string{"lab-002"}}}},
	}, nil
}

func (n *madeUp) Find(_ context.Context, expression string, _ int) (client.Found, error) {
	if expression != `attrs.kind == "gpu"` {
		return client.Found{}, api.Errorf(api.ErrInvalid, "cannot read the expression\n%s", expression)
	}
	gpu := client.Resource{Name: "a100", PeerName: "lab-002", Attrs: map[string]string{"kind": "gpu", "vram_gb": "80"}}
	return client.Found{Matches: []client.Match{{Resource: gpu}}, Unheard: []string{"shed-009"}}, nil
}

func (n *madeUp) Query(_ context.Context, name string, _ []byte, to client.Audience, each func(client.Reply)) (client.QueryResult, error) {
	if name == StateQuery {
		data, _ := json.Marshal(peerState{
			Worker:   client.Worker{Slots: 8, Runs: make([]client.WorkerRun, 3), Resources: []client.WorkerItems{{Kind: "gpu", Total: 4, Held: 3}}},
			Forwards: []client.LastingForward{{Name: "db", Service: markup, ForwardEvent: client.ForwardEvent{Listen: "127.0.0.1:5432", Problem: "nobody offers it"}}},
		})
		each(client.Reply{PeerName: markup, Data: data})
		return client.QueryResult{}, nil
	}
	for i, m := range n.members {
		if m.State != client.Alive || to.Where != "" && !strings.Contains(to.Where, m.ID) {
			continue
		}
		var links []Link
		for _, step := range []int{1, 3} {
			links = append(links, Link{PeerID: n.members[(i+step)%len(n.members)].ID, Path: client.PathLAN})
		}
		data, _ := json.Marshal(links)
		each(client.Reply{PeerID: m.ID, Data: data})
	}
	return client.QueryResult{}, nil
}

func (n *madeUp) Health(_ context.Context, name string) groups.Health {
	group := &kithv1.Group{Name: name, Available: true, Consistency: "strict", Quorum: &kithv1.QuorumSystem{Form: "majority"}}
	h := groups.Health{Group: group, Up: 3, Margin: 1}
	h.Figures.Commits[commit.Vouched], h.Figures.Aborts[commit.Locked], h.Figures.Syncs[1], h.Figures.Syncs[3] = 7, 2, 4, 5
	h.Figures.QuorumRTT, h.Figures.HasQuorum = 20*time.Millisecond, name == api.MainGroup
	first := 0
	if name != api.MainGroup {
		first, h.Up, h.Margin = 3, 2, 0
	}
	for _, m := range n.members[first : first+3] {
		group.Members = append(group.Members, &kithv1.GroupMember{Name: m.Name, State: string(m.State)})
	}
	if n.noQuorum.Load() {
		h.Margin = -1
	}
	return h
}

func (n *madeUp) HeldHealth() []groups.Health {
	return []groups.Health{n.Health(context.Background(), api.MainGroup), n.Health(context.Background(), markup)}
}

func (n *madeUp) Survey(context.Context) []groups.Health {
	return n.HeldHealth()
}

func (n *madeUp) Traces() []compute.Trace {
	threads := []compute.ThreadTrace{{Home: "attic-000", State: "committed"}, {Home: "attic-001", State: "cancelled"}, {Home: markup, State: "failed"}}
	return []compute.Trace{{Group: "main", Object: "hits", Op: "counter.add", Began: time.Now().Add(-4 * time.Millisecond), Ended: time.Now(), Threads: threads}}
}

// List has three pages of 100. The first is a batch, and the oldest task, on the last page, still runs.
func (n *madeUp) List(_ context.Context, _, from string) (tasks []*kithv1.Task, next string, err error) {
	page := len(from)
	for i := 100 * page; i < 100*(page+1); i++ {
		began := time.Now().Add(-time.Duration(i+1) * time.Minute)
		task := &kithv1.Task{
			Id: fmt.Sprint("t", i), Spec: &kithv1.TaskSpec{Name: "render", Args: []string{secret}}, Runs: 1,
			State: kithv1.TaskState_TASK_STATE_SUCCEEDED, Workers: []string{"lab-002"},
			Submitted: timestamppb.New(began), Ended: timestamppb.New(began.Add(12 * time.Second)),
		}
		task.Attempts = []*kithv1.TaskAttempt{{Number: 1, Started: timestamppb.New(began.Add(10 * time.Second)), Ended: task.Ended, LastLines: secret}}
		if page == 0 {
			task.Id = fmt.Sprintf("b-%03d", i+1)
		}
		switch i {
		case 7, 250:
			task.State, task.ExitCode, task.Error = kithv1.TaskState_TASK_STATE_FAILED, 1, markup
		case 260:
			task.State, task.Spec.Object, task.Error = kithv1.TaskState_TASK_STATE_FAILED, "hits", secret
		}
		if i == 299 {
			task.State, task.Ended, task.Workers = kithv1.TaskState_TASK_STATE_RUNNING, nil, []string{"lab-002", "attic-001"}
		}
		tasks = append(tasks, task)
	}
	return tasks, []string{".", "..", ""}[page], nil
}

func (n *madeUp) Usage() allot.Usage {
	return allot.Usage{Slots: 4, Running: 1, Items: allot.Needs{"gpu": 2}, Held: allot.Needs{"gpu": 1}}
}

func (n *madeUp) Totals() tasks.Totals { return tasks.Totals{InputBytes: 1 << 20} }

func (n *madeUp) Waiting() int { return 3 }

func (n *madeUp) Draining() bool     { return false }
func (n *madeUp) FreeBytes() uint64  { return 1 << 34 }
func (n *madeUp) TableBytes() uint64 { return 1 << 20 }

func (n *madeUp) ready() error {
	if n.joining.Load() {
		return api.Errorf(api.ErrUnavailable, "not joined")
	}
	return nil
}

// serve starts a dashboard of n on loopback.
func (n *madeUp) serve(t testing.TB, who Access) *Server {
	who.Addr = "127.0.0.1:0"
	s, err := Start(Config{
		Access: who, Client: n, Groups: n, Tasks: n, Disk: n, Ready: n.ready, Standing: drivenTasks,
		Meter: NewMeter(), Refusals: access.NewRefusals(nil), Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func drivenTasks() []tasks.StandingFigures {
	return []tasks.StandingFigures{
		{StandingTask: &kithv1.StandingTask{Spec: &kithv1.StandingSpec{Name: "nightly", Schedule: &kithv1.Schedule{}}}},
		{StandingTask: &kithv1.StandingTask{Spec: &kithv1.StandingSpec{Name: "wiki", Copies: 2}}, Running: 1},
	}
}

// fetch sends a request such as "GET /", with headers such as "Host: x".
func fetch(t testing.TB, s *Server, line string, headers ...string) (status int, body string) {
	t.Helper()
	method, path, _ := strings.Cut(line, " /")
	req, err := http.NewRequestWithContext(t.Context(), method, s.URL()+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	req.Host = req.Header.Get("Host")
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	if res.StatusCode == http.StatusAccepted { // each try waits a while, and the test's deadline ends them
		return fetch(t, s, line, headers...)
	}
	data, err := io.ReadAll(res.Body)
	if err != nil {
		t.Fatal(err)
	}
	return res.StatusCode, string(data)
}
