package tasks

import (
	"context"
	"errors"
	"slices"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
)

// maxOpenPerOwner bounds the tasks that one guest or token has open at one scheduler.
const maxOpenPerOwner = 1000

// visibleTo reports whether a caller may know of the task. A member may know of
// all, and a guest or token of its own while it has their grant.
func (r record) visibleTo(caller *access.Caller) bool {
	return caller == nil || r.Owner == caller.Owner() && caller.Allows(access.Task, "", r.Task.Spec.Name)
}

// whileVisible runs use if ctx's caller may know of the task or batch, and stops it when
// that ends. To the caller, a task that it may not know of does not exist.
func (s *Service) whileVisible(ctx context.Context, id string, use func(context.Context) error) error {
	caller := access.CallerOf(ctx)
	if err := checkID(id); err != nil {
		return err
	}
	if caller == nil {
		return use(ctx)
	}
	objects, _, err := s.store.groups.Scan(ctx, key(recordPrefix+id), "", 1) // the tasks of a batch have one owner and name
	if err != nil {
		return err
	}
	records, err := decodeRecords(objects)
	if err != nil || len(records) == 0 || !records[0].visibleTo(caller) {
		return errNoTask(id)
	}
	ctx, release, err := caller.While(ctx, access.Task, "", records[0].Task.Spec.Name)
	defer release()
	if err == nil {
		err = use(ctx)
	}
	if cause := context.Cause(ctx); err != nil && !errors.Is(err, api.ErrUnknown) && errors.Is(cause, api.ErrDenied) {
		return cause
	}
	return err
}

// listVisible is List for a guest or token. It reads on past others' tasks, so
// that neither a short page nor next tells of them.
func (s *Service) listVisible(ctx context.Context, caller *access.Caller, id, from string) (page []*kithv1.Task, next string, err error) {
	const pageTasks, pageBytes = 1000, 4 << 20
	var visible []record
	defer func() { s.explainer.explain(ctx, visible) }()
	first, size := from == "", 0
	for more := true; more; more = from != "" {
		var records []record
		if records, from, err = s.store.page(ctx, id, from); err != nil {
			return nil, "", err
		}
		for _, r := range slices.DeleteFunc(named(id, records), func(r record) bool { return !r.visibleTo(caller) }) {
			if len(page) == pageTasks || size > pageBytes {
				return page, recordPrefix + r.Task.Id, nil
			}
			visible, page, size = append(visible, r), append(page, r.shown()), size+len(encode(r.Task))
		}
	}
	if id != "" && first && len(page) == 0 {
		return nil, "", errNoTask(id)
	}
	return page, "", nil
}

// checkRoomFor refuses more tasks to a guest or token that has many open.
func (k *scheduler) checkRoomFor(owner string, tasks int) error {
	if owner == "" {
		return nil
	}
	if tasks > maxOpenPerOwner {
		return api.Errorf(api.ErrInvalid, "a batch of a guest or token may have at most 1,000 tasks, not %d", tasks)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, j := range k.jobs {
		if j.owner == owner {
			tasks++
		}
	}
	if tasks > maxOpenPerOwner {
		return api.Errorf(api.ErrUnavailable, "this caller would have more than its limit of 1,000 tasks open; wait for some to end")
	}
	return nil
}
