package external

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"example.com/kith/internal/child"
)

const (
	runLabel      = "kith-run"
	containerName = "task"
	mountPath     = "/kith"
	// keepEnded is how long the cluster keeps a Job whose peer has died.
	keepEnded = time.Hour
)

type kubernetes struct{ Config }

func (c kubernetes) kubectl(args ...string) []string {
	if len(c.Kubectl) == 0 {
		return append([]string{"kubectl"}, args...)
	}
	return slices.Concat(c.Kubectl, args)
}

var shellName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

type object = map[string]any

// literal keeps Kubernetes from expanding $(NAME).
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

func (c kubernetes) submit(ctx context.Context, s *submission) error {
	for _, variable := range s.Env {
		if name, _, _ := strings.Cut(variable, "="); !shellName.MatchString(name) {
			return fmt.Errorf("the pod's shell may drop the variable %.64q; use only letters, digits and _ in its name", name)
		}
	}
	labels := object{runLabel: s.name}
	manifest, err := json.Marshal(object{
		"apiVersion": "batch/v1", "kind": "Job", "metadata": object{"name": s.name, "labels": labels},
		"spec": object{
			"backoffLimit": 0, "ttlSecondsAfterFinished": int(keepEnded.Seconds()),
			"template": object{"metadata": object{"labels": labels}, "spec": c.pod(s)},
		},
	})
	if err == nil {
		_, err = ask(ctx, child.Spec{Command: c.kubectl("create", "--validate=false", "--filename=-"), Stdin: manifest})
	}
	return err
}

func (c kubernetes) pod(s *submission) object {
	container := c.container(s)
	pod := object{
		"restartPolicy": "Never", "containers": []object{container}, "nodeSelector": c.NodeSelector,
		"serviceAccountName": c.ServiceAccount, "automountServiceAccountToken": c.ServiceAccount != "",
	}
	if s.Timeout > 0 { // for the case that this peer dies; it also counts the pull of the image
		pod["activeDeadlineSeconds"] = int64((s.Timeout + time.Hour).Seconds())
	}
	if c.Claim != "" {
		container["volumeMounts"] = []object{{"name": "files", "mountPath": mountPath, "subPath": s.name}}
		pod["volumes"] = []object{{"name": "files", "persistentVolumeClaim": object{"claimName": c.Claim}}}
		if user := os.Getuid(); user >= 0 { // so that each can read what the other writes
			pod["securityContext"] = object{"runAsUser": user, "runAsGroup": os.Getgid()}
		}
	}
	return pod
}

func (c kubernetes) container(s *submission) object {
	variables := slices.Clone(s.Env)
	if c.Claim != "" {
		variables = append(variables, "PEER_INPUT="+mountPath+"/input", "PEER_OUTPUT="+mountPath+"/output")
	}
	var env []object
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		env = append(env, object{"name": name, "value": literal(value)})
	}
	// With one pipe for both streams, nothing that the command prints can overtake the mark.
	shell := []string{"/bin/sh", "-c", "echo" + quote(startMark(s.name)) + `; exec "$@" 2>&1`, "sh"}
	var command []string
	for _, word := range slices.Concat(shell, s.Command) {
		command = append(command, literal(word))
	}
	limits := map[string]string{}
	if s.MaxMemory > 0 {
		limits["memory"] = fmt.Sprint(s.MaxMemory>>20, "Mi")
	}
	maps.Copy(limits, c.Limits)
	return object{"name": containerName, "image": c.Image, "command": command, "env": env, "workingDir": s.Dir, "resources": object{"limits": limits}}
}

// kubeItem is a Job or a Pod.
type kubeItem struct {
	Kind     string
	Metadata struct{ DeletionTimestamp string }
	Status   struct {
		Phase, Reason, Message string
		Conditions             []kubeCondition
		ContainerStatuses      []struct {
			Name  string
			State containerState
		}
	}
}

type kubeCondition struct{ Type, Status, Reason, Message string }

type containerState struct {
	Waiting    struct{ Reason, Message string }
	Running    *struct{}
	Terminated *struct {
		ExitCode        int
		Reason, Message string
	}
}

func (i kubeItem) condition(name string) (c kubeCondition, holds bool) {
	for _, c := range i.Status.Conditions {
		if c.Type == name {
			return c, c.Status == "True"
		}
	}
	return c, false
}

func (c kubernetes) status(ctx context.Context, name string) (status, error) {
	answer, err := ask(ctx, child.Spec{Command: c.kubectl("get", "jobs,pods", "--selector="+runLabel+"="+name, "--output=json")})
	if err != nil {
		return status{}, err
	}
	st, err := parseJob(answer)
	st.text = "Kubernetes Job " + name + ": " + st.text
	return st, err
}

func parseJob(answer []byte) (status, error) {
	var list struct {
		Kind  string
		Items []kubeItem
	}
	if json.Unmarshal(answer, &list) != nil || list.Kind != "List" {
		return status{}, fmt.Errorf("kubectl printed %.100q, which is no list of Jobs and pods", answer)
	}
	find := func(kind string) int {
		return slices.IndexFunc(list.Items, func(i kubeItem) bool { return i.Kind == kind })
	}
	job, pod := find("Job"), find("Pod")
	if job < 0 || list.Items[job].Metadata.DeletionTimestamp != "" {
		return status{text: "deleted", absent: true, ended: true, failure: errors.New("its Job was deleted in Kubernetes")}, nil
	}
	if pod >= 0 {
		return list.Items[pod].podStatus(), nil
	}
	if _, complete := list.Items[job].condition("Complete"); complete { // its work is done, and must not be done again
		return status{text: "completed", ended: true, failure: fmt.Errorf("%w: its pod was deleted", errUnread)}, nil
	}
	if _, failed := list.Items[job].condition("Failed"); failed {
		return status{text: "its pod is gone", ended: true, failure: lost("its pod was deleted")}, nil
	}
	return status{text: "pending (it has no pod yet)"}, nil
}

func (i kubeItem) podStatus() status {
	var state containerState
	for _, c := range i.Status.ContainerStatuses {
		if c.Name == containerName {
			state = c.State
		}
	}
	exit := state.Terminated
	st := status{text: "failed", started: state.Running != nil || exit != nil, ended: true}
	disruption, disrupted := i.condition("DisruptionTarget")
	disrupted = disrupted || i.Metadata.DeletionTimestamp != ""
	switch {
	case exit != nil && exit.ExitCode == 0 && !disrupted: // one that was told to stop may have left its work half done
		st.text = "completed"
	case i.Status.Reason == "DeadlineExceeded":
		st.failure = errLimit("it ran out of time in Kubernetes")
	case exit != nil && exit.Reason == "OOMKilled":
		st.failure = errLimit("it ran out of memory in Kubernetes")
	case i.Metadata.DeletionTimestamp != "" || exit != nil && disrupted || i.Status.Phase == "Failed" && (exit == nil || i.Status.Reason != ""):
		st.failure = lost("its pod was lost: %s", cmp.Or(i.Status.Message, disruption.Message, i.Status.Reason, "it was deleted"))
	case exit != nil && (exit.Reason == "StartError" || exit.Reason == "ContainerCannotRun"):
		st.started, st.failure = false, fmt.Errorf("it cannot start: %s", exit.Message)
	case exit != nil:
		st.failure = &child.ExitError{Code: exit.ExitCode}
	case state.Waiting.Reason == "InvalidImageName" || state.Waiting.Reason == "ErrImageNeverPull":
		st.failure = fmt.Errorf("it cannot start: %s", state.Waiting.Message)
	case st.started:
		st.text, st.ended = "running", false
	default:
		unplaced, _ := i.condition("PodScheduled")
		st.text, st.ended = "pending", false
		if reason := cmp.Or(state.Waiting.Reason, unplaced.Message); reason != "" {
			st.text += " (" + reason + ")"
		}
	}
	return st
}

func (c kubernetes) remove(ctx context.Context, name string) error {
	_, err := ask(ctx, child.Spec{Command: c.kubectl("delete", "job", name, "--ignore-not-found", "--cascade=background", "--wait=false")})
	return err
}
