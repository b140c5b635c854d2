package client

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Plugin is an object type whose code is a WebAssembly module.
type Plugin struct {
	// Name is the TYPE of TYPE.OP, and Operations are the OPs.
	Name       string   `json:"name"`
	Operations []string `json:"operations"`
	// Jobs are the operations that save checkpoints.
	Jobs []string `json:"jobs"`
	// Hash is the module's SHA-256, in hexadecimal.
	Hash           string    `json:"hash"`
	Size           int       `json:"size"`
	MaxMemoryMiB   int       `json:"max_memory_mib"`
	MaxTimeSeconds float64   `json:"max_time_seconds"`
	Added          time.Time `json:"added"`
	// Replaced, from AddPlugin, is the hash of the type's former module.
	Replaced string `json:"replaced,omitempty"`
}

// PluginLimits bound each call of a plugin.
type PluginLimits struct {
	// MemoryMiB is 64 if it is 0.
	MemoryMiB uint32
	// Time is how long a call may run without a checkpoint: 5 s if it is 0.
	Time time.Duration
}

// LocalPlugin is how one of a peer's own plugins has fared since it started.
type LocalPlugin struct {
	// Kind is probe, connector, handler or responder.
	Kind     string    `json:"kind"`
	Name     string    `json:"name"`
	Runs     uint64    `json:"runs"`
	Failures uint64    `json:"failures"`
	LastRun  time.Time `json:"last_run,omitzero"`
	// Error is why the last run failed, if it did.
	Error string `json:"error,omitempty"`
	// Resources counts what a probe or connector has published now.
	Resources int `json:"resources"`
}

func (c *Client) plugins() kithv1connect.PluginServiceClient {
	return kithv1connect.NewPluginServiceClient(c.rpc)
}

// AddPlugin stores a WebAssembly module in the network, and makes it the code of
// each type that it defines. The peer must be an admin. It compiles the module,
// which takes seconds. The call is safe to repeat.
func (c *Client) AddPlugin(ctx context.Context, module []byte, limits PluginLimits) ([]Plugin, error) {
	if len(module) > api.MaxPluginBytes {
		return nil, api.Errorf(api.ErrInvalid, "the module is larger than the limit of 32 MiB")
	}
	res, err := write(ctx, c.plugins().AddPlugin,
		&kithv1.AddPluginRequest{Module: module, MaxMemoryMib: limits.MemoryMiB, MaxTime: durationpb.New(limits.Time)})
	if err != nil {
		return nil, err
	}
	added := convertAll(res.GetPlugins(), toPlugin)
	for i := range added {
		added[i].Replaced = res.GetReplaced()[added[i].Name]
	}
	return added, nil
}

// Plugins returns the network's WebAssembly types, by name.
func (c *Client) Plugins(ctx context.Context) ([]Plugin, error) {
	res, err := read(ctx, c.plugins().ListPlugins, &kithv1.ListPluginsRequest{})
	return convertAll(res.GetPlugins(), toPlugin), err
}

// RemovePlugin removes a type and leaves its objects, or fails with
// api.ErrNotFound. The peer must be an admin.
func (c *Client) RemovePlugin(ctx context.Context, name string) error {
	_, err := write(ctx, c.plugins().RemovePlugin, &kithv1.RemovePluginRequest{Name: name})
	return err
}

// LocalPlugins returns the probes, connectors, handlers and responders of the
// client's peer.
func (c *Client) LocalPlugins(ctx context.Context) ([]LocalPlugin, error) {
	res, err := read(ctx, kithv1connect.NewLocalPluginServiceClient(c.rpc).ListLocalPlugins, &kithv1.ListLocalPluginsRequest{})
	return convertAll(res.GetPlugins(), func(p *kithv1.LocalPlugin) LocalPlugin {
		local := LocalPlugin{Kind: p.GetKind(), Name: p.GetName(), Runs: p.GetRuns(), Failures: p.GetFailures(), Error: p.GetError(), Resources: int(p.GetResources())}
		if p.GetLastRun() != nil {
			local.LastRun = p.GetLastRun().AsTime()
		}
		return local
	}), err
}

func toPlugin(p *kithv1.Plugin) Plugin {
	return Plugin{
		Name: p.GetName(), Operations: p.GetOperations(), Jobs: append([]string{}, p.GetJobs()...), Hash: p.GetHash(), Size: int(p.GetSize()),
		MaxMemoryMiB: int(p.GetMaxMemoryMib()), MaxTimeSeconds: p.GetMaxTime().AsDuration().Seconds(), Added: p.GetAdded().AsTime(),
	}
}
