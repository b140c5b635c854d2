package kith

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/plugins/connectors"
)

// thermostat is a Probe and an EventHandler.
type thermostat struct {
	probed chan struct{}
	events chan client.Event
}

func (th thermostat) Probe(ctx context.Context) (Report, error) {
	select {
	case th.probed <- struct{}{}:
	case <-ctx.Done():
	}
	return Report{Metrics: map[string]float64{"celsius": 21.5}}, nil
}

func (th thermostat) HandleEvent(_ context.Context, e client.Event) error {
	th.events <- e
	return nil
}

func TestGoPlugins(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cfg, th := testConfig(t), thermostat{make(chan struct{}), make(chan client.Event, 2)}
	_, err := Init(cfg.DataDir)
	check(err)
	node, err := Start(t.Context(), cfg)
	check(err)
	defer node.Close()

	remove, err := node.AddProbe("hall", th, PluginOptions{Interval: 100 * time.Millisecond})
	check(err)
	<-th.probed
	<-th.probed // the first report is published by now
	if held, err := node.Client().Resources(t.Context()); err != nil || len(held) != 1 || held[0].Attrs["celsius"] != "21.5" {
		t.Errorf("the node holds %+v, %v", held, err)
	}
	remove()
	if held, err := node.Client().Resources(t.Context()); err != nil || len(held) != 0 {
		t.Errorf("without the probe the node holds %+v, %v", held, err)
	}

	_, err = node.AddEventHandler("hall", th, PluginOptions{Events: []string{"broadcast:heat"}})
	check(err)
	for _, name := range []string{"cool", "heat"} {
		_, err = node.Client().Broadcast(t.Context(), name, []byte("now"), client.Audience{})
		check(err)
	}
	if e := (<-th.events).Broadcast; e.Name != "heat" || e.Text != "now" || e.PeerName != "test" {
		t.Errorf("the handler got %+v", e)
	}
}

func TestMistakesInPlugins(t *testing.T) {
	type programs = map[string]ExecutableConfig
	command := []string{"true"}
	for want, plugins := range map[string]PluginsConfig{
		"needs a command":    {Probes: programs{"x": {}}},
		"give 100ms or more": {Probes: programs{"x": {Command: command, Interval: 5}}},
		"only a handler":     {Probes: programs{"x": {Command: command, Events: []string{"member"}}}},
		"only a probe":       {Handlers: programs{"x": {Command: command, Interval: time.Second}}},
		`"dead" is no event`: {Handlers: programs{"x": {Command: command, Events: []string{"dead"}}}},
		"built in":           {Responders: programs{"ping": {Command: command}}},
		"max_memory_mib":     {Responders: programs{"x": {Command: command, MaxMemoryMiB: -1}}},
		"choose slurm":       {Connectors: map[string]connectors.Config{"x": {}}},
		"a positive time":    {Connectors: map[string]connectors.Config{"x": {Kind: "slurm", Timeout: -1}}},
	} {
		if err := (Config{Plugins: plugins}).Validate(); !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
