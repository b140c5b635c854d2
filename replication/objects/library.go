package objects

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	pb "example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/types"
)

// Library holds the operations that are added while the network runs.
type Library interface {
	// Pin returns a description, never empty, of the present version of each.
	Pin(ctx context.Context) ([]byte, error)
	// Open returns the operations that a pin from any peer describes, by TYPE.OP.
	Open(pin []byte) (map[string]Operation, error)
}

// Operation is one version of an operation.
type Operation struct {
	Op types.Op
	// Version is empty unless it comes from the Library.
	Version string
	// Job says that it saves checkpoints.
	Job bool
}

// SetLibrary names what finds any other operations.
func (ops Operations) SetLibrary(library Library) { ops.library.Store(&library) }

type computationKey struct{}

// WithComputation makes the runs under a context belong to c, so that they use
// one version of each operation. A nil c means the one that ctx has, or else a
// new one. Runs that share it must not be concurrent.
func WithComputation(ctx context.Context, c *pb.Computation) context.Context {
	if c == nil && ComputationOf(ctx) != nil {
		return ctx
	}
	return context.WithValue(ctx, computationKey{}, cmp.Or(c, &pb.Computation{}))
}

// ComputationOf returns what WithComputation set, or nil.
func ComputationOf(ctx context.Context) *pb.Computation {
	c, _ := ctx.Value(computationKey{}).(*pb.Computation)
	return c
}

// Find returns the version of an operation that ctx's computation uses. It
// fails with api.ErrInvalid if there is none.
func (ops Operations) Find(ctx context.Context, op string) (Operation, error) {
	if builtin, known := ops.known[op]; known {
		return Operation{Op: builtin.Op}, nil
	}
	added, err := ops.added(ctx)
	if err != nil {
		return Operation{}, api.Errorf(api.ErrUnavailable, "cannot look for %.80q among the plugins: %v", op, err)
	}
	if found, known := added[op]; known {
		return found, nil
	}
	if access.CallerOf(ctx) != nil { // the list of plugins is for members
		return Operation{}, api.Errorf(api.ErrInvalid, "there is no operation %.80q", op)
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(ops.known)), maps.Keys(added))
	slices.Sort(names)
	kind, _, _ := strings.Cut(op, ".")
	if same := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, kind+".") }); len(same) > 0 {
		names = same
	}
	return Operation{}, api.Errorf(api.ErrInvalid, "there is no operation %.80q; choose from %.2000s", op, strings.Join(names, ", "))
}

func (ops Operations) added(ctx context.Context) (_ map[string]Operation, err error) {
	library, c := ops.library.Load(), cmp.Or(ComputationOf(ctx), &pb.Computation{})
	if library == nil {
		return nil, nil
	}
	if len(c.Pin) == 0 {
		if c.Pin, err = (*library).Pin(ctx); err != nil {
			return nil, err
		}
	}
	return (*library).Open(c.Pin)
}

// find is Find for a run, which is discarded if the library cannot be read.
func (e *evaluation) find(op string) (Operation, error) {
	found, err := e.ops.Find(e.ctx, op)
	if api.Code(err) == api.Code(api.ErrUnavailable) {
		e.copy.Err = cmp.Or(e.copy.Err, err)
	}
	if found.Version != "" {
		if e.versions == nil {
			e.versions = map[string]string{}
		}
		e.versions[op] = found.Version
	}
	return found, err
}
