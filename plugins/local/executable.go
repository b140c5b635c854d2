package local

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"example.com/kith/api/client"
	"example.com/kith/internal/child"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/plaintext"
	"example.com/kith/internal/strictjson"
	"example.com/kith/overlay/fleet"
)

// Executable is a program that serves as a Probe, a Handler or a responder. It is
// started for each run, and reads one line of JSON from its standard input.
type Executable struct {
	// Command is the program and its arguments. No shell reads them.
	Command []string
	// Env is added to the peer's environment.
	Env []string
	// MaxMemoryMiB bounds all its processes together, on Linux. The default is 512.
	MaxMemoryMiB int
}

const defaultMemoryMiB, maxOutputBytes = 512, 1 << 20

func (e Executable) run(ctx context.Context, input any) ([]byte, error) {
	line, err := json.Marshal(input)
	if err != nil {
		return nil, err
	}
	release, err := descriptors.Process.Await(ctx, descriptors.Plugin)
	if err != nil {
		return nil, err
	}
	defer release()
	return child.Output(ctx, child.Spec{
		Command: e.Command, Env: e.Env, Stdin: append(line, '\n'),
		MaxOutput: maxOutputBytes, MaxMemory: int64(cmp.Or(e.MaxMemoryMiB, defaultMemoryMiB)) << 20,
	})
}

// HandleEvent gives the program the event, and ignores what it prints.
func (e Executable) HandleEvent(ctx context.Context, event client.Event) error {
	_, err := e.run(ctx, event)
	return err
}

// Respond gives the program the query, and returns what it prints.
func (e Executable) Respond(ctx context.Context, q fleet.Query) ([]byte, error) {
	return e.run(ctx, map[string]any{
		"kind": "query", "name": q.Name, "args": string(q.Args), "args_base64": append([]byte{}, q.Args...), "from": q.From,
	})
}

// Probe returns the report that the program prints.
func (e Executable) Probe(ctx context.Context) (Report, error) {
	output, err := e.run(ctx, map[string]string{"kind": "probe"})
	if err != nil {
		return Report{}, err
	}
	report, err := parseReport(output)
	if err != nil {
		return Report{}, fmt.Errorf(`its output is not a report such as {"metrics": {"load": 1}, "resources": [{"name": "x"}]}: %.200s`,
			err.Error())
	}
	return report, nil
}

func parseReport(output []byte) (report Report, err error) {
	output = bytes.TrimSpace(plaintext.Bytes(output))
	if !bytes.HasPrefix(output, []byte("{")) {
		return report, fmt.Errorf("it printed %.40q", output)
	}
	var doc struct {
		Metrics   map[string]*float64
		Resources []struct {
			Name  string
			Attrs map[string]any
			Port  int
		}
	}
	if err := strictjson.Decode(output, &doc); err != nil {
		return report, err
	}
	if doc.Metrics != nil {
		report.Metrics = map[string]float64{}
	}
	for name, value := range doc.Metrics {
		if value == nil {
			return report, fmt.Errorf("the metric %q is null; leave out one that is not known", name)
		}
		report.Metrics[name] = *value
	}
	for _, r := range doc.Resources {
		attrs := map[string]string{}
		for key, value := range r.Attrs {
			switch value.(type) {
			case string, json.Number, bool:
				attrs[key] = fmt.Sprint(value)
			default:
				return report, fmt.Errorf("the attribute %q is not text, a number or a boolean", key)
			}
		}
		report.Resources = append(report.Resources, Resource{r.Name, attrs, r.Port})
	}
	return report, nil
}
