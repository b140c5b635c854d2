package external

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/kith/internal/child"
)

type slurm struct{ Config }

// misleading are the variables that would hide a job from squeue or scancel, so that it
// ran again or ran on, or that would have sbatch submit many, elsewhere, or wait.
var misleading = regexp.MustCompile(`^(SQUEUE_.*|SCANCEL_.*|SBATCH_(ARRAY_INX|CLUSTERS|WAIT))$`)

func (c slurm) ask(ctx context.Context, stdin, program string, args ...string) ([]byte, error) {
	spec := child.Spec{Command: append([]string{filepath.Join(c.BinDir, program)}, args...), Stdin: []byte(stdin), Unmarked: true, Without: misleading}
	if token, set := os.LookupEnv(child.SlurmToken); set {
		spec.Env = []string{child.SlurmToken + "=" + token}
	}
	return ask(ctx, spec)
}

func quote(words ...string) string {
	var line strings.Builder
	for _, word := range words {
		line.WriteString(" '" + strings.ReplaceAll(word, "'", `'\''`) + "'")
	}
	return line.String()
}

// submit keeps the caller's arguments out of what sbatch reads, where a line of them could pass for options.
func (c slurm) submit(ctx context.Context, s *submission) error {
	in := func(name string) string { return filepath.Join(s.dir, name) }
	env := slices.Concat(s.Env, []string{"PEER_INPUT=" + in("input"), "PEER_OUTPUT=" + in("output")})
	dir := cmp.Or(s.Dir, s.dir)
	// Slurm would run a job in /tmp if its directory were missing. env(1) would take a program with "=" in its path for a variable.
	script := "unset " + child.SlurmToken + "\ncd" + quote(dir) + " || exit 1\nexport" + quote(env...) + " || exit 1\nexec" + quote(s.Command...) + "\n"
	err := os.WriteFile(in("run"), []byte(script), 0o600)
	for _, name := range streamNames { // NFS may go on denying a file that it has once found missing
		err = errors.Join(err, os.WriteFile(in(name), []byte(startMark(s.name)+"\n"), 0o600))
	}
	if err != nil {
		return err
	}
	var limits []string
	if s.Timeout > 0 { // for the case that this peer dies
		limits = append(limits, fmt.Sprint("--time=", int64((s.Timeout+time.Minute-1)/time.Minute)))
	}
	if s.MaxMemory > 0 {
		limits = append(limits, fmt.Sprintf("--mem=%dM", s.MaxMemory>>20))
	}
	fixed := []string{"--job-name=" + s.name, "--no-requeue", "--open-mode=append", "--chdir=" + s.dir, "--output=" + in(streamNames[stdout]), "--error=" + in(streamNames[stderr])}
	_, err = c.ask(ctx, "#!/bin/sh\nexec /bin/sh"+quote(in("run"))+"\n", "sbatch", slices.Concat(limits, c.Options, fixed)...)
	return err
}

func (c slurm) status(ctx context.Context, name string) (status, error) {
	answer, err := c.ask(ctx, "", "squeue", "--noheader", "--me", "--all", "--states=all", "--name="+name, "--Format=JobID:40,State:40,exit_code:40,Reason:200")
	if err != nil {
		return status{}, err
	}
	return parseSqueue(name, string(answer))
}

func parseSqueue(name, answer string) (status, error) {
	fields := strings.Fields(answer)
	if len(fields) == 0 {
		return status{text: name + ": unknown to Slurm", absent: true, ended: true, failure: lost("Slurm no longer knows its job")}, nil
	}
	code, ok := 0, len(fields) >= 3
	if ok {
		code, ok = exitCodeOf(fields[2])
	}
	if !ok {
		return status{}, fmt.Errorf("squeue printed %.100q, which is not in the format that it was asked for", answer)
	}
	job, state := "Slurm job "+fields[0], fields[1]
	st := status{text: job + ": " + strings.ToLower(state), started: true, ended: true}
	switch state {
	case "COMPLETED":
	case "FAILED":
		st.failure = &child.ExitError{Code: code}
		if code == 0 {
			st.failure = fmt.Errorf("%s failed: %s", job, strings.Join(fields[3:], " "))
		}
	case "TIMEOUT", "DEADLINE":
		st.failure = errLimit("it ran out of time in Slurm")
	case "OUT_OF_MEMORY":
		st.failure = errLimit("it ran out of memory in Slurm")
	case "CANCELLED":
		st.failure = fmt.Errorf("%s was cancelled there", job)
	case "NODE_FAIL", "BOOT_FAIL", "PREEMPTED":
		st.failure = lost("%s ended as %s", job, state)
	case "PENDING", "CONFIGURING":
		st.started, st.ended = false, false
		if reason := strings.Join(fields[3:], " "); reason != "" && reason != "None" {
			st.text += " (" + reason + ")"
		}
	default:
		st.ended = false
	}
	return st, nil
}

// exitCodeOf reads CODE:SIGNAL, or the status of wait(2).
func exitCodeOf(text string) (code int, ok bool) {
	first, second, split := strings.Cut(text, ":")
	code, err := strconv.Atoi(first)
	signal, _ := strconv.Atoi(second)
	if !split {
		code, signal = code>>8&0xff, code&0x7f
	}
	if signal != 0 {
		code = 128 + signal
	}
	return code, err == nil
}

func (c slurm) remove(ctx context.Context, name string) error {
	_, err := c.ask(ctx, "", "scancel", "--quiet", "--name="+name)
	return err
}
