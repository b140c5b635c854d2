package integration

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

// The task "train" holds a GPU, which it marks as in use by a file. From the 60th on, each leaves half a
// result and waits for the file "go". Every 50th then fails once. Every 40th has a large result.
const sweepSettings = `
task_slots: 3
task_resources: {gpu: [a, b]}
tasks:
  train:
    dir: %q
    needs: {gpu: 1}
    command:
      - /bin/sh
      - -c
      - |
        n=${0#rate-} gpu=gpu.$PEER_NAME.$PEER_GPU
        [ -s "$gpu" ] && echo "$0 shares $gpu" >> clashes
        echo "$0" > "$gpu"
        echo "$PEER_NAME" > "$PEER_OUTPUT/by-$PEER_TASK_RUN"
        if [ $n -ge 60 ] && [ ! -e go ]; then
          : > "waits.$PEER_NAME.$PEER_GPU"
          for _ in $(seq 600); do [ -e go ] && break; sleep 0.2; done
        fi
        if [ $((n %% 50)) = 0 ] && [ ! -e "failed.$n" ]; then : > "failed.$n"; : > "$gpu"; exit 3; fi
        [ $((n %% 40)) = 0 ] && cp "$PEER_INPUT/data/set" "$PEER_OUTPUT/model"
        cd "$PEER_INPUT" && data/score "$0.cfg" > "$PEER_OUTPUT/score" && echo "$0 is done"
        status=$?; cd "$OLDPWD"; : > "$gpu"; exit $status
`

func randomText(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it cannot fail
	return string(data)
}

func namesIn(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // one that is absent has none
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestASweepSurvivesAWorkerAndItsSubmitter(t *testing.T) {
	t.Parallel()
	const size = 200
	w := workshop{network: newNetwork(t)}
	config := w.write("peer.yaml", fmt.Sprintf(sweepSettings, w.dir))
	founder := w.add()
	founder.cli("init").ok()
	founder.start("--config", config, "--http", "127.0.0.1:0")
	token := founder.invite("--uses", "3")
	w.add().launch("--token", token, "--config", config)
	w.add().launch("--token", token, "--config", config)
	w.awaitReady()
	w.awaitReplicas(3)
	w.add().start("--token", token)
	eventually(t, w.whole)
	other, worker, submitter := w.peers[1], w.peers[2], w.peers[3]

	set, results := randomText(1<<20+5), filepath.Join(w.dir, "results")
	noErrors(t, os.Mkdir(filepath.Join(w.dir, "data"), 0o700))
	w.write("data/set", set)
	noErrors(t, os.Chmod(w.write("data/score", "#!/bin/sh\nread -r own < \"$1\"; echo \"$own\"; exec wc -c < data/set\n"), 0o700))
	var lines, printed strings.Builder
	for n := 1; n <= size; n++ {
		w.write(fmt.Sprintf("rate-%d.cfg", n), fmt.Sprintln(n*n))
		fmt.Fprintf(&lines, "rate-%d\n", n)
		fmt.Fprintf(&printed, "rate-%d is done\n", n)
	}
	sweep := []string{
		"task", "run", "train", "--each", w.write("rates", lines.String()), "--id", "sweep", "--retries", "2",
		"--input", filepath.Join(w.dir, "data"), "--input", filepath.Join(w.dir, "{}.cfg"), "--output", results,
	}

	command := peerproc.Command(t.Context(), binary(t), sweep...)
	command.Env, command.Stderr = append(command.Env, "PEER_DATA_DIR="+submitter.Dir), t.Output()
	noErrors(t, command.Start())
	kill := func() { _, _ = command.Process.Kill(), command.Wait() }
	defer kill()
	within(t, 3*patience, func(context.Context) error {
		if waiting, _ := filepath.Glob(filepath.Join(w.dir, "waits.*")); len(waiting) < 6 || len(namesIn(results)) < 20 {
			return fmt.Errorf("%v wait, and there are the results %v", waiting, namesIn(results))
		}
		return nil
	})
	kill()
	submitter.Kill()
	worker.Kill()
	w.write("go", "")

	var tasks []client.Task
	eventually(t, func(ctx context.Context) (err error) {
		tasks, err = other.Client.Tasks(ctx, "")
		return err
	})
	batch, _, _ := strings.Cut(tasks[0].ID, "-")
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	defer cancel()
	for _, err := range other.Client.WatchTasks(ctx, batch) {
		noErrors(t, err)
	}
	tasks, err := other.Client.Tasks(ctx, "")
	noErrors(t, err)
	other.cli(sweep...).prints(printed.String())

	if names := namesIn(results); len(names) != size || len(tasks) != size {
		t.Fatalf("there are %d tasks, and the results %v", len(tasks), names)
	}
	outcomes := map[string]int{}
	for i, task := range tasks {
		n, dir := i+1, filepath.Join(results, strconv.Itoa(i+1))
		names, want := namesIn(dir), []string{"score"}
		if n%40 == 0 {
			want = []string{"model", "score"}
			if got := fileText(filepath.Join(dir, "model")); got != set {
				t.Errorf("model %d has %d bytes, with the hash %x", n, len(got), sha256.Sum256([]byte(got)))
			}
		}
		if len(names) == 0 || !slices.Equal(names[1:], want) || fileText(filepath.Join(dir, names[0])) != task.Workers[0]+"\n" {
			t.Errorf("result %d has %v, and is to be of one run on %v", n, names, task.Workers)
		}
		if got := strings.Fields(fileText(filepath.Join(dir, "score"))); !slices.Equal(got, []string{fmt.Sprint(n * n), fmt.Sprint(len(set))}) {
			t.Errorf("score %d is %q", n, got)
		}
		for _, attempt := range task.Attempts {
			outcomes[attempt.Outcome]++
		}
	}
	if outcomes["succeeded"] != size || outcomes["failed"] < 1 || outcomes["failed"] > size/50 || outcomes["lost"] < 2 {
		t.Errorf("the attempts ended as %v", outcomes)
	}
	if clashes := fileText(filepath.Join(w.dir, "clashes")); clashes != "" {
		t.Errorf("runs held the same GPU:\n%s", clashes)
	}
	const metric = `kith_task_input_bytes_total (\S+)\n`
	fetched, err := strconv.ParseFloat(regexp.MustCompile(`\n` + metric).FindStringSubmatch(dashboardOf(t, founder).await("/metrics", 200, `\n`+metric))[1], 64)
	if err != nil || int(fetched) < len(set) || int(fetched) >= 2*len(set) {
		t.Errorf("a worker fetched %v bytes, with a shared input of %d: %v", fetched, len(set), err)
	}
}
