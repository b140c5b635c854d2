package plugins

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/ledger"
	"example.com/kith/plugins/internal/wasm"
	pb "example.com/kith/plugins/pluginpb"
)

const (
	defaultMemoryMiB, maxMemoryMiB = 64, 1024
	// defaultTime lets a caller with the usual timeout hear why a call was stopped.
	defaultTime, minTime, maxTime = 5 * time.Second, 100 * time.Millisecond, 24 * time.Hour
	// maxCatalogueBytes keeps small what travels with every thread.
	maxCatalogueBytes = 64 << 10
	maxWordBytes      = 64
)

func checkLimits(plugin *kithv1.Plugin) error {
	if plugin.MaxMemoryMib < 1 || plugin.MaxMemoryMib > maxMemoryMiB {
		return api.Errorf(api.ErrInvalid, "a memory limit of %d MiB is out of range; give 1 to %d", plugin.MaxMemoryMib, maxMemoryMiB)
	}
	if limit := plugin.MaxTime.AsDuration(); limit < minTime || limit > maxTime {
		return api.Errorf(api.ErrInvalid, "a time limit of %v is out of range; give 100ms to 24h", limit)
	}
	return nil
}

func (l *Library) requireAdmin() error {
	if !l.cfg.IsAdmin() {
		return api.Errorf(api.ErrDenied, "only an admin may change the plugins, and this peer is not one; run this on an admin (`peer access show` lists them)")
	}
	return nil
}

// Add tries a module here, stores it, and makes it the code of its types.
func (l *Library) Add(ctx context.Context, req *kithv1.AddPluginRequest) (*kithv1.AddPluginResponse, error) {
	code := req.GetModule()
	if len(code) > api.MaxPluginBytes {
		return nil, api.Errorf(api.ErrInvalid, "the module is larger than the limit of 32 MiB")
	}
	if !bytes.HasPrefix(code, []byte("\x00asm")) {
		return nil, api.Errorf(api.ErrInvalid, "this is not a WebAssembly module; build one with GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared")
	}
	common := &kithv1.Plugin{
		Hash: hashOf(code), Size: uint64(len(code)), Added: timestamppb.Now(),
		MaxMemoryMib: cmp.Or(req.MaxMemoryMib, defaultMemoryMiB), MaxTime: durationpb.New(cmp.Or(req.MaxTime.AsDuration(), defaultTime)),
	}
	if err := cmp.Or(l.requireAdmin(), checkLimits(common)); err != nil {
		return nil, err
	}
	added, err := l.examine(ctx, common, code)
	if err != nil {
		return nil, err
	}
	if err := l.upload(ctx, common.Hash, code); api.Code(err) == api.Code(api.ErrUnknown) {
		return nil, api.Errorf(api.ErrUnavailable, "the module could not be stored: %v", err)
	} else if err != nil {
		return nil, err
	}
	res := &kithv1.AddPluginResponse{Plugins: added, Replaced: map[string]string{}}
	var names []string
	for _, plugin := range added {
		names = append(names, plugin.Name)
	}
	act := ledger.Act{Action: "plugin add", Subject: strings.Join(names, ","), Detail: "sha256 " + common.Hash}
	return res, l.edit(ctx, act, func(byName map[string]*kithv1.Plugin) error {
		for _, plugin := range added {
			if old := byName[plugin.Name]; old != nil && old.Hash != plugin.Hash {
				res.Replaced[plugin.Name] = old.Hash
			}
			byName[plugin.Name] = plugin
		}
		return nil
	})
}

// examine returns the types that a module defines.
func (l *Library) examine(ctx context.Context, common *kithv1.Plugin, code []byte) (defined []*kithv1.Plugin, err error) {
	module, release, err := l.modules.acquire(ctx, common, code)
	if err != nil {
		return nil, err
	}
	defer release()
	ops, err := module.Describe(ctx)
	if err != nil {
		return nil, err
	}
	if len(ops) == 0 || len(ops) > maxCatalogueBytes {
		return nil, api.Errorf(api.ErrInvalid, "the module defines %d operations; in Go, call sdk.Define from an init function, because main does not run", len(ops))
	}
	slices.SortFunc(ops, func(a, b wasm.Operation) int { return cmp.Compare(a.Name, b.Name) })
	for _, op := range slices.CompactFunc(ops, func(a, b wasm.Operation) bool { return a.Name == b.Name }) {
		kind, verb, _ := strings.Cut(op.Name, ".")
		if !isWord(kind) || !isWord(verb) {
			return nil, api.Errorf(api.ErrInvalid, "the module defines %.150q; name it TYPE.OP, each of up to %d letters, digits, _ and -", op.Name, maxWordBytes)
		}
		if definesType(l.cfg.Reserved, kind) {
			return nil, api.Errorf(api.ErrInvalid, "the module defines %s, but the type %s is built in; choose another name", op.Name, kind)
		}
		if len(defined) == 0 || defined[len(defined)-1].Name != kind {
			defined = append(defined, proto.CloneOf(common))
		}
		plugin := defined[len(defined)-1]
		plugin.Name, plugin.Operations = kind, append(plugin.Operations, verb)
		if op.Job {
			plugin.Jobs = append(plugin.Jobs, verb)
		}
	}
	return defined, nil
}

func definesType(ops []string, kind string) bool {
	return slices.ContainsFunc(ops, func(op string) bool { return strings.HasPrefix(op, kind+".") })
}

func inWord(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '_' || r == '-'
}

func isWord(text string) bool {
	return text != "" && text[0] != '-' && len(text) <= maxWordBytes && strings.TrimFunc(text, inWord) == ""
}

// List returns the network's types, by name.
func (l *Library) List(ctx context.Context) ([]*kithv1.Plugin, error) {
	raw, err := l.cfg.Read(ctx, catalogueName)
	if err != nil {
		return nil, err
	}
	catalogue, err := decodeCatalogue(raw)
	return catalogue.GetPlugins(), err
}

// Remove removes a type. Computations under way finish with it.
func (l *Library) Remove(ctx context.Context, name string) error {
	if err := l.requireAdmin(); err != nil {
		return err
	}
	return l.edit(ctx, ledger.Act{Action: "plugin remove", Subject: name}, func(byName map[string]*kithv1.Plugin) error {
		if byName[name] == nil {
			return api.Errorf(api.ErrNotFound, "no plugin defines the type %.80q; `peer plugin list` shows the types", name)
		}
		delete(byName, name)
		return nil
	})
}

// edit changes the catalogue, and then deletes modules that are long unused.
func (l *Library) edit(ctx context.Context, act ledger.Act, change func(byName map[string]*kithv1.Plugin) error) error {
	err := l.cfg.Ledger.Update(ctx, func(tx ledger.Tx) error {
		before, err := catalogueIn(tx)
		if err != nil {
			return err
		}
		byName, after := map[string]*kithv1.Plugin{}, &pb.Catalogue{Format: catalogueFormat}
		for _, plugin := range before.Plugins {
			byName[plugin.Name] = plugin
		}
		if err := change(byName); err != nil {
			return err
		}
		for _, plugin := range byName {
			after.Plugins = append(after.Plugins, plugin)
		}
		slices.SortFunc(after.Plugins, func(a, b *kithv1.Plugin) int { return cmp.Compare(a.Name, b.Name) })
		if proto.Size(after) > maxCatalogueBytes {
			return api.Errorf(api.ErrInvalid, "the list of types and operations would pass its limit of 64 KiB; remove some plugins")
		}
		for _, plugin := range before.Plugins {
			if !uses(after, plugin.Hash) {
				err = cmp.Or(err, touch(tx, plugin.Hash, 0))
			}
		}
		return cmp.Or(err, put(tx, catalogueName, after), tx.Audit(act))
	})
	if err == nil {
		l.sweep(ctx)
	}
	return err
}

func catalogueIn(tx ledger.Tx) (*pb.Catalogue, error) {
	raw, _, err := tx.Get(catalogueName)
	if err != nil {
		return nil, err
	}
	return decodeCatalogue(raw)
}

func uses(catalogue *pb.Catalogue, hash string) bool {
	return slices.ContainsFunc(catalogue.Plugins, func(plugin *kithv1.Plugin) bool { return plugin.Hash == hash })
}

func put(tx ledger.Tx, name string, record proto.Message) error {
	raw, err := proto.Marshal(record)
	if err != nil {
		return err
	}
	return tx.Put(name, raw)
}
