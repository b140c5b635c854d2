package objects

import (
	"context"
	"strings"

	"example.com/kith/internal/access"
	pb "example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/types"
)

var builtins = types.Builtins()

// GrantFor returns what a guest or token needs on an object to run an operation on it.
func GrantFor(op string) access.Kind {
	if builtins[op].ReadOnly {
		return access.Read
	}
	return access.Write
}

// checkChanges refuses changes that ctx's caller may not make now. A run that resumed
// from a checkpoint has some that were allowed only when that was saved.
func checkChanges(ctx context.Context, effects *pb.Effects) error {
	caller := access.CallerOf(ctx)
	if caller == nil {
		return nil
	}
	for _, part := range effects.GetParts() {
		for _, change := range part.Changes {
			if name, isUsers := strings.CutPrefix(string(change.Key), UserPrefix); isUsers {
				if err := caller.Check(access.Write, part.Group, name); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
