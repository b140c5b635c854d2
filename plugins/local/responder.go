package local

import (
	"context"

	"golang.org/x/sync/semaphore"

	"example.com/kith/api"
	"example.com/kith/overlay/fleet"
)

// maxAnswering bounds the runs of one responder at a time. Other queries wait.
const maxAnswering = 8

// AddResponder makes respond answer the queries of that name.
func (h *Host) AddResponder(name string, respond fleet.Responder, opts Options) (remove func(), err error) {
	return h.add("responder", name, opts, func(p *plugin) error {
		slots := semaphore.NewWeighted(maxAnswering)
		unregister, err := h.cfg.Responders.Add(name, func(ctx context.Context, q fleet.Query) (reply []byte, err error) {
			if !p.runs.Enter() {
				return nil, api.Errorf(api.ErrUnavailable, "the responder has just been removed")
			}
			defer p.runs.Leave()
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(p.ctx, cancel)()
			if slots.Acquire(ctx, 1) != nil {
				return nil, api.Errorf(api.ErrUnavailable, "the responder is busy with other queries")
			}
			defer slots.Release(1)
			err = p.run(ctx, func(ctx context.Context) (err error) {
				reply, err = respond(ctx, q)
				return err
			})
			return reply, err
		})
		if err != nil {
			return err
		}
		p.runs.Go(func() {
			<-p.ctx.Done()
			unregister()
		})
		return nil
	})
}
