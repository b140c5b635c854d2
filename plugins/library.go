// Package plugins keeps the network's WebAssembly object types: it stores
// modules by hash in the main group, and fetches, verifies, caches and runs them
// on any peer. Package local runs a peer's own plugins, and package sdk is for
// writing modules in Go.
package plugins

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/ledger"
	"example.com/kith/plugins/internal/wasm"
	pb "example.com/kith/plugins/pluginpb"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/types"
)

// Config names what a Library is built on.
type Config struct {
	// Ledger keeps the catalogue and the modules, and Read returns one of its
	// records, or nil.
	Ledger ledger.Ledger
	Read   func(ctx context.Context, name string) ([]byte, error)
	// IsAdmin reports whether this peer may write to the Ledger.
	IsAdmin func() bool
	// Reserved holds the operations, by TYPE.OP, whose types no module may define.
	Reserved []string
	// CacheDir keeps modules and their machine code. It is made when first needed.
	CacheDir string
	Logger   *slog.Logger
}

// Library is a peer's access to the network's types. It implements
// objects.Library. Its calls need a deadline.
type Library struct {
	cfg     Config
	opened  atomic.Pointer[opened]
	modules *moduleCache
}

// opened is the pin that was last decoded.
type opened struct {
	pin []byte
	ops map[string]objects.Operation
}

const (
	catalogueName   = ledger.PluginPrefix + "catalogue"
	catalogueFormat = 1
	// totalMemory bounds the memory of all the calls that run on one peer.
	totalMemory = 2 << 30
)

// New returns a library, which costs nothing until a plugin is called.
func New(cfg Config) *Library {
	l := &Library{cfg: cfg}
	l.modules = newModuleCache(cfg.CacheDir, l.download, cfg.Logger)
	return l
}

// Close frees the modules: at once, or as the calls that use them end.
func (l *Library) Close() error {
	l.modules.close()
	return nil
}

// WithOutput sends the lines that guests print under a context to w, not to the
// log. It applies to the guests that run on this peer, as those of a Txn do.
func WithOutput(ctx context.Context, w io.Writer) context.Context { return wasm.WithOutput(ctx, w) }

// Pin returns the catalogue as it is now.
func (l *Library) Pin(ctx context.Context) ([]byte, error) {
	pin, err := l.cfg.Read(ctx, catalogueName)
	if err == nil && len(pin) == 0 {
		return proto.Marshal(&pb.Catalogue{Format: catalogueFormat})
	}
	return pin, err
}

// Open returns the operations of a catalogue. Each loads its module when it runs.
func (l *Library) Open(pin []byte) (map[string]objects.Operation, error) {
	if last := l.opened.Load(); last != nil && bytes.Equal(last.pin, pin) {
		return last.ops, nil
	}
	catalogue, err := decodeCatalogue(pin)
	if err != nil {
		return nil, err
	}
	ops := map[string]objects.Operation{}
	for _, plugin := range catalogue.Plugins {
		for _, name := range plugin.Operations {
			op := wasm.Operation{Name: plugin.Name + "." + name, Job: slices.Contains(plugin.Jobs, name)}
			ops[op.Name] = objects.Operation{Op: l.operation(plugin, op), Version: plugin.Hash, Job: op.Job}
		}
	}
	l.opened.Store(&opened{pin, ops})
	return ops, nil
}

func (l *Library) operation(plugin *kithv1.Plugin, op wasm.Operation) types.Op {
	return func(o types.Object, args []byte) ([]byte, error) {
		module, release, err := l.modules.acquire(o.Context(), plugin, nil)
		if err != nil {
			return nil, fmt.Errorf("%w: it cannot load the plugin %s: %s", types.ErrAbandoned, plugin.Name, err.Error())
		}
		defer release()
		return module.Call(o, op, args)
	}
}

// decodeCatalogue takes nothing for an empty catalogue.
func decodeCatalogue(raw []byte) (*pb.Catalogue, error) {
	catalogue := &pb.Catalogue{}
	if err := proto.Unmarshal(raw, catalogue); err != nil {
		return nil, fmt.Errorf("the list of plugins is unreadable: %w", err)
	}
	if catalogue.Format > catalogueFormat {
		return nil, fmt.Errorf("the list of plugins has format %d; upgrade this peer", catalogue.Format)
	}
	catalogue.Format = catalogueFormat
	for _, plugin := range catalogue.Plugins {
		if !isHash(plugin.Hash) || checkLimits(plugin) != nil {
			return nil, fmt.Errorf("the entry of the plugin %.64q is malformed", plugin.Name)
		}
	}
	return catalogue, nil
}
