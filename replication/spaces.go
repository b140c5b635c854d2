package replication

import (
	"cmp"
	"context"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

// Key names an object for the features that are built on objects.
type Key struct {
	// Group is the main group if empty.
	Group string
	// Space is a feature's own namespace, such as "lock", which users' requests
	// cannot reach and any member may write. It has no slash. Empty means the
	// users' objects.
	Space string
	Name  string
}

// Object is the state of a Key. One that does not exist has version 0.
type Object struct {
	Name    string
	Version uint64
	Value   []byte
}

// stored returns the group, and the key within it. The name may be empty.
func (k Key) stored() (group, key string, err error) {
	group, err = objects.GroupName(k.Group)
	if strings.Contains(k.Space, "/") {
		err = api.Errorf(api.ErrInvalid, "the space %q has a slash", k.Space)
	}
	key = objects.UserPrefix + k.Name
	if k.Space != "" {
		key = objects.SpacePrefix + k.Space + "/" + k.Name
	}
	return group, key, cmp.Or(err, objects.CheckPrefix(k.Name))
}

// storedObject is like stored, for a Key that is not a prefix.
func (k Key) storedObject() (group, key string, err error) {
	group, key, err = k.stored()
	return group, key, cmp.Or(err, api.CheckName("object", k.Name))
}

// nameWithin strips the space from what objects.NameOfKey returns.
func (k Key) nameWithin(name string) string {
	if k.Space == "" {
		return name
	}
	return strings.TrimPrefix(name, k.Space+"/")
}

func (k Key) object(entry *objectpb.Entry, err error) (Object, error) {
	return Object{k.Name, entry.GetVersion(), entry.GetValue()}, cmp.Or(err, objects.RefuseLarge(k.Name, entry))
}

// bounded gives a deadline to a context that has none.
func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, has := ctx.Deadline(); has {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, 10*time.Second)
}

// Read returns an object's latest state.
func (s *Service) Read(ctx context.Context, k Key) (Object, error) {
	group, key, err := k.storedObject()
	if err != nil {
		return Object{}, err
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	return k.object(s.Client.Reader(ctx)(group, key))
}

// Scan returns one snapshot of up to limit objects (0: 1,000) whose names begin
// with the prefix and are not before from, in order. next is the from of the
// following page, or empty after the last. A page may be short and not the last.
func (s *Service) Scan(ctx context.Context, prefix Key, from string, limit uint32) (page []Object, next string, err error) {
	group, key, err := prefix.stored()
	if err != nil {
		return nil, "", err
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	result, err := s.Client.Once(ctx, group, objects.ListCommand(key, strings.TrimSuffix(key, prefix.Name)+from, limit, true))
	if err != nil {
		return nil, "", err
	}
	for _, entry := range result.Entries {
		page = append(page, Object{prefix.nameWithin(objects.NameOfKey(entry.Key)), entry.Version, entry.Value})
	}
	return page, prefix.nameWithin(objects.NameOfKey(result.Next)), nil
}

// Follow is Watch for a Key: it calls fn with the objects under the prefix, and
// then with their changes, in which a deleted object has version 0. current is
// set once, when those that existed have all been passed. fn is also called
// every few seconds with nothing, as a sign of life. Follow returns fn's error,
// or api.ErrUnavailable when it is cut off or ctx ends.
func (s *Service) Follow(ctx context.Context, prefix Key, fn func(changed []Object, current bool) error) error {
	group, key, err := prefix.stored()
	if err != nil {
		return err
	}
	return watchKeys(ctx, s.Router, s.replies, group, key, func(res *kithv1.WatchResponse) error {
		changed := make([]Object, len(res.Events))
		for i, event := range res.Events {
			changed[i] = Object{prefix.nameWithin(event.Name), event.Version, event.Value}
		}
		return fn(changed, res.Current)
	})
}
